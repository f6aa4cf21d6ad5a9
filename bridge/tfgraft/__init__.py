"""Convert TensorFlow models to verified ONNX and OpenVINO files."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Both libraries read these once, while they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")


from tfgraft.api import convert, get, inspect, verify
from tfgraft.errors import (
    CannotTranslateError,
    LimitError,
    ModelError,
    ParityError,
    RequestError,
    TfgraftError,
    UnsupportedError,
)
from tfgraft.version import __version__

if TYPE_CHECKING:
    from tfgraft.request.recipe import Recipe
    from tfgraft.results import Inspection, Result

__all__ = ["Inspection", "Recipe", "Result", "__version__", "convert", "get", "inspect", "verify"]
__all__ += ["LimitError", "ModelError", "ParityError", "RequestError", "TfgraftError", "UnsupportedError"]
__all__ += ["CannotTranslateError"]

_LAZY = {"Recipe": "tfgraft.request.recipe", "Result": "tfgraft.results", "Inspection": "tfgraft.results"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'tfgraft' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
