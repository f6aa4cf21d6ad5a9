"""Finds and loads the C library in TensorFlow's wheel."""

import ctypes
import os
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from tfgraft.errors import RequestError

_NAMES = ("libtensorflow_cc.so.2", "libtensorflow_cc.2.dylib", "python/_pywrap_tensorflow_common.dll")


@cache
def package_folder() -> Path:
    spec = find_spec("tensorflow")
    if spec is None or spec.origin is None:
        raise RequestError("This needs TensorFlow. Run: pip install tensorflow")
    return Path(spec.origin).parent


@cache
def library() -> ctypes.CDLL:
    found = [path for name in _NAMES if (path := package_folder() / name).is_file()]
    if not found:
        raise RequestError(f"TensorFlow's C library is not in {package_folder()}. Install TensorFlow again.")
    if sys.platform == "win32":
        return ctypes.CDLL(str(found[0]))
    # `CDLL` would bind every function at once, which doubles the time, and would hold up Python's other threads.
    dlopen = ctypes.CDLL(None).dlopen
    dlopen.restype = ctypes.c_void_p
    return ctypes.CDLL(str(found[0]), handle=dlopen(os.fsencode(found[0]), os.RTLD_LAZY | os.RTLD_LOCAL))


def load_ops() -> None:
    """Load the library, and have it register its ops, which it does for its first graph."""
    new_graph = ctypes.CFUNCTYPE(ctypes.c_void_p)(("TF_NewGraph", library()))
    library().TF_DeleteGraph(ctypes.c_void_p(new_graph()))
