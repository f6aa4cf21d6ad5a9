"""Loads TensorFlow's library on another core, while this one imports the Python that a command needs.

It goes by the model's name alone, since reading the file would need those imports. A wrong guess only costs time.
"""

import os
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from tfgraft.errors import TfgraftError
from tfgraft.runtimes.plain_sessions import start_child
from tfgraft.runtimes.tensorflow_library import load_ops

# The system loads one library at a time, so a module with native code would wait for TensorFlow's if it came later.
_NATIVE = "numpy ml_dtypes google.protobuf.descriptor_pool hashlib json uuid zoneinfo socket mmap"
_NATIVE_FOR_ONNX = "onnx onnxruntime numpy.random statistics"


def head_start(command: str, model: Any, verifies: bool) -> None:
    if not isinstance(model, str | Path) or not os.path.exists(model) or Path(model).suffix == ".onnx":
        return
    makes_onnx = command in ("convert", "verify")
    if makes_onnx and verifies and Path(model).suffix not in (".keras", ".h5", ".tflite"):
        start_child()
    for name in [*_NATIVE.split(), *_NATIVE_FOR_ONNX.split() * makes_onnx]:
        import_module(name)
    # So would pydantic's, which looks up the system's functions when it is first used.
    import_module("pydantic_core").SchemaSerializer({"type": "any"})
    threading.Thread(target=_load).start()


def _load() -> None:
    with suppress(TfgraftError, OSError):  # it is raised again where the library is first used
        load_ops()
