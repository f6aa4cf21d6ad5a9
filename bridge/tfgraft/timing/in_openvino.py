"""An OpenVINO model at the float32 precision that verification uses."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import openvino as ov

from tfgraft.runtimes.openvino import CORE, Compiled, check_device, describe
from tfgraft.timing.timed import Arrays, Timed


class Model(Timed):
    runtime = f"OpenVINO {ov.__version__.partition('-')[0]}"

    def load(self, path: Path, threads: int | None, device: str) -> None:
        check_device(device)
        model = CORE.read_model(path)
        self._compiled = Compiled(model, device, threads)
        self.inputs, self.files = list(map(describe, model.inputs)), [path, path.with_suffix(".bin")]

    def bind(self, feeds: Arrays) -> Callable[[], object]:
        return partial(self._compiled.request.infer, self._compiled.by_index(feeds), share_outputs=True)
