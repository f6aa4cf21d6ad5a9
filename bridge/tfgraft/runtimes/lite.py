"""TensorFlow Lite's schema and interpreter, from TensorFlow's wheel but without importing it.

The interpreter trusts its file, and cannot be loaded twice in a process, so it only ever runs in a child.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

import numpy as np

from tfgraft.errors import ModelError, RequestError, gist
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array, as_bytes
from tfgraft.runtimes.child import Child
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow_library import package_folder

# The interpreter's sets of kernels. XNNPACK picks its arithmetic by the CPU, but alone has MediaPipe's ops.
_OWN_KERNELS, _WITH_XNNPACK = 3, 1


@cache
def _load(name: str) -> Any:
    folder = package_folder() / "lite" / "python"
    spec = PathFinder.find_spec(name, [str(folder), str(folder / "interpreter_wrapper")])
    if spec is None or spec.loader is None:
        raise RequestError(f"TensorFlow Lite's {name} is not in {folder}. Install TensorFlow again.")
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


def schema() -> Any:
    """The classes that flatc generated. Those whose names end in T are plain objects."""
    return _load("schema_py_generated")


@cache
def names_of(enum: str) -> dict[int, str]:
    return {code: name for name, code in vars(getattr(schema(), enum)).items() if name.isupper()}


def op_name(model: Any, operator: Any) -> str:
    """Old files have only the narrow code, and new ones cap it at 127."""
    entry = model.operatorCodes[operator.opcodeIndex]
    code = max(entry.builtinCode, entry.deprecatedBuiltinCode)
    name = names_of("BuiltinOperator").get(code, f"BUILTIN_{code}")
    return str(entry.customCode.decode(errors="replace")) if name == "CUSTOM" else name


def indices(vector: Sequence[int] | None) -> list[int]:
    """A flatbuffer leaves an empty vector out."""
    return [] if vector is None else list(map(int, vector))


def start_interpreters() -> Child:
    return Child("TensorFlow Lite", __name__)


def check(path: Path) -> None:
    """Raises if the interpreter finds fault with the file itself, and not only lacks one of its ops."""
    try:
        lite = (interpreter := Interpreter(path)).wrapped
        interpreter.run(
            {x: np.zeros(lite.TensorSize(x, 0), lite.TensorType(x, 0)) for x in lite.InputIndices()}, []
        )
    except ModelError as error:
        if not re.search("custom op|Select TensorFlow op|Didn't find op|out of range", str(error)):
            raise


class Interpreter:
    """The first subgraph of a file. Tensors go by their index."""

    def __init__(self, model: Path | bytes, kernels: int = _OWN_KERNELS) -> None:
        self._content = model.read_bytes() if isinstance(model, Path) else model
        self._shapes: dict[int, tuple[int, ...]] | None = None
        self._open(kernels)

    def _open(self, kernels: int) -> None:
        wrapper, self._kernels = _load("_pywrap_tensorflow_interpreter_wrapper"), kernels
        try:
            self.wrapped = wrapper.CreateWrapperFromBuffer(self._content, kernels, [], False, False)
        except ValueError as error:
            raise ModelError(f"TensorFlow Lite cannot load the model: {gist(error)}") from None

    def run(self, feeds: Mapping[int, Array], wanted: Sequence[int]) -> list[Array]:
        """A fused recurrent op starts from zeros, unless its state is fed."""
        try:
            return self._run(feeds, wanted)
        except (RuntimeError, ValueError) as error:
            self._shapes = None
            if "unresolved custom op" in str(error) and self._kernels == _OWN_KERNELS:
                self._open(_WITH_XNNPACK)
                return self.run(feeds, wanted)
            self._open(self._kernels)  # a failure leaves it half resized
            raise ModelError(f"TensorFlow Lite cannot run the model: {gist(error)}") from None

    def _run(self, feeds: Mapping[int, Array], wanted: Sequence[int]) -> list[Array]:
        lite = self.wrapped
        shapes = {index: feeds[index].shape for index in indices(lite.InputIndices())}
        if shapes != self._shapes:
            for index, shape in shapes.items():
                lite.ResizeInputTensor(index, np.array(shape, np.int32), False)
            lite.AllocateTensors()
            self._shapes = shapes
        lite.ResetVariableTensors()
        for index, value in feeds.items():
            lite.SetTensor(
                index, as_bytes(value) if value.dtype.kind in "OSU" else np.asarray(value, order="C")
            )
        lite.Invoke()
        return [self._tensor(index) for index in wanted]

    def _tensor(self, index: int) -> Array:
        lite = self.wrapped
        if 0 in (shape := lite.TensorSize(index, 0)):  # it has no memory to read
            return np.zeros(shape, lite.TensorType(index, 0))
        return np.asarray(lite.GetTensor(index))


class Served(Interpreter):
    """For `bench`: the file as an application runs it, with XNNPACK."""

    def __init__(self, path: Path, threads: int) -> None:
        super().__init__(path, _WITH_XNNPACK)
        self.runtime, lite = "TensorFlow Lite with XNNPACK", self.wrapped
        lite.SetNumThreads(threads or os.cpu_count() or 1)
        self.inputs, self._places = [], indices(lite.InputIndices())
        for x in self._places:
            sizes = indices(lite.TensorSizeSignature(x, 0))
            dtype, shape = (
                DType.of(np.dtype(lite.TensorType(x, 0))),
                tuple(n if n >= 0 else None for n in sizes),
            )
            self.inputs.append(Port(lite.TensorName(x, 0).removesuffix(":0"), dtype.name, shape))

    def bind(self, feeds: Mapping[str, Array]) -> Callable[[], object]:
        self.run({x: feeds[port.name] for x, port in zip(self._places, self.inputs, strict=True)}, [])
        return partial(self.wrapped.Invoke, 0)
