"""What the names in a Keras file resolve to, and which of those things only compute."""

import importlib
import re
import sys
from contextlib import suppress
from typing import Any

KERAS = re.compile(r"(tf_)?keras(\.|$)")
# Where Keras looks for a function, besides the module that the file names.
_FUNCTION_TABLES = ("activations", "constraints", "initializers", "losses", "metrics", "regularizers")
# The allow-lists, by the module that defines the class or the function.
_PLAIN_CLASSES = re.compile(
    r"(tf_)?keras\.src\.(layers|legacy\.layers|legacy_tf_layers|engine|models|premade_models|applications|ops"
    r"|initializers|regularizers|constraints|dtype_policies|mixed_precision|quantizers|feature_column"
    r"|utils\.feature_space|activations|optimizers|losses|metrics)\b"
)
_PLAIN_FUNCTIONS = re.compile(r"(tf_)?keras\.src\.(activations|ops|initializers|losses|metrics)\b")
_PLAIN_OPS = re.compile(
    r"(tf_)?keras\.src\.backend$|tensorflow\.python\.(framework\.tensor_conversion|ops\.(gen_)?(array|bincount"
    r"|bitwise|check|clip|cond|confusion|control_flow|ctc|data_flow|embedding|functional|histogram|image|linalg"
    r"|manip|math|nn|numerics|ragged|random|rnn|signal|sort|sparse|special|spectral|stateless|string|tensor))"
)
# These share a module with plain functions, but look up or run what they are given.
_INDIRECT = ("get", "serialize", "deserialize", "eval")


def home(thing: Any) -> str:
    return str(getattr(thing, "__module__", ""))


def is_plain(thing: Any) -> bool:
    if isinstance(thing, type):
        return bool(_PLAIN_CLASSES.match(home(thing)))
    # Keras 2 can record only an op that dispatches on tensors, which leaves out raw ops and settings.
    is_op = hasattr(thing, "_tf_fallback_dispatchers") and _PLAIN_OPS.match(home(thing))
    name = getattr(thing, "__name__", "")
    is_scaling = name == "preprocess_input" and re.match(r"(tf_)?keras\.src\.applications\.", home(thing))
    return bool(is_op or is_scaling or _PLAIN_FUNCTIONS.match(home(thing))) and name not in _INDIRECT


def keras_classes(keras: Any, name: str) -> list[type]:
    """Every loadable class of that name in Keras, since each loader has tables of its own."""
    modules = (module for path, module in sys.modules.copy().items() if path.startswith(keras.__name__ + "."))
    found = (vars(module).get(name) for module in modules)
    return [cls for cls in found if isinstance(cls, type) and hasattr(cls, "from_config")]


def keras_members(keras: Any, name: str, module: str) -> list[Any]:
    """What the name means in Keras's tables of functions, and in `module` if that is part of Keras."""
    places = [getattr(keras, table) for table in _FUNCTION_TABLES]
    if KERAS.match(module):
        with suppress(ImportError):
            places.append(importlib.import_module(KERAS.sub(rf"{keras.__name__}\2", module, count=1)))
    return [thing for place in places if callable(thing := vars(place).get(name))]


def plain_function(module: Any, name: Any) -> Any:
    """A function of TensorFlow or Keras that only computes, by the names that a file gives. Nothing is imported."""
    function = vars(sys.modules.get(str(module), sys)).get(str(name))
    return function if callable(function) and not isinstance(function, type) and is_plain(function) else None
