"""An ONNX file in onnxruntime, at its default optimisation level."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnxruntime

from tfgraft.files.onnx_file import data_path
from tfgraft.runtimes.arrays import as_text
from tfgraft.runtimes.onnxruntime import runtime_port
from tfgraft.timing.timed import Arrays, Timed


class Model(Timed):
    runtime = f"onnxruntime {onnxruntime.__version__}"

    def load(self, path: Path, threads: int | None, device: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        # Threads that went on spinning would take the cores from the next model.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.inputs, self.files = list(map(runtime_port, self._session.get_inputs())), [path, data_path(path)]

    def bind(self, feeds: Arrays) -> Callable[[], object]:
        return partial(self._session.run, None, {name: as_text(value) for name, value in feeds.items()})
