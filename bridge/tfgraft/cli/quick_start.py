"""Imports only TensorFlow's core, and the rest when something asks for it.

The package's `__init__` builds its whole public API and imports Keras and SciPy, which is over half of a
typical run. This is for the command's own worker process; the Python API imports TensorFlow as usual.
"""

import os
import sys
import threading
from importlib import import_module, util
from types import ModuleType
from typing import Any

# The public names that a conversion uses, and the modules under `tensorflow.python` that define them.
_CORE = {
    "framework.dtypes": "DType as_dtype bfloat16 bool float16 float32 int32 int64 resource string variant",
    "framework.tensor_shape": "TensorShape",
    "framework.tensor_util": "make_tensor_proto",
    "framework.ops": "Graph",
    "framework.constant_op": "constant",
    "framework.importer": "import_graph_def",
    "framework.versions": "__version__",
    "ops.array_ops_stack": "stack",
}


def import_tensorflow_core() -> None:
    spec = util.find_spec("tensorflow") if "tensorflow" not in sys.modules else None
    if spec is None or spec.loader is None:
        return
    loader, package, lock = spec.loader, util.module_from_spec(spec), threading.RLock()
    names, is_started = vars(package), False

    def finish_import(name: str) -> Any:
        nonlocal is_started
        with lock:
            # The import system probes for `python`, `core` and dunder names, none of which is public API.
            if not is_started and not name.startswith("__") and name not in ("python", "core", "compiler"):
                is_started = True
                # It would import Keras 3, which a Keras 2 file has no use for.
                hidden = {} if "keras" in sys.modules else {"keras": None}
                sys.modules.update(hidden)  # type: ignore[arg-type]
                loader.exec_module(package)
                for hidden_name in hidden:
                    del sys.modules[hidden_name]
        if name not in names:
            raise AttributeError(f"module 'tensorflow' has no attribute {name!r}")
        return names[name]

    sys.modules["tensorflow"] = package
    os.environ["TF2_BEHAVIOR"] = "1"
    _core("pywrap_tensorflow")
    _core("tf2").enable()
    for module, defined in _CORE.items():
        names.update({name: getattr(_core(module), name) for name in defined.split()})
    _core("framework.tensor_shape").enable_v2_tensorshape()
    _core("framework.ops").enable_eager_execution()
    names.update(
        errors=_core("framework.errors_impl"), make_ndarray=_core("framework.tensor_util").MakeNdarray
    )
    names["__getattr__"] = finish_import


def _core(module: str) -> ModuleType:
    return import_module(f"tensorflow.python.{module}")
