"""Refuses a Keras architecture that would run code or read files. Keras 2 has no safe mode for most of this."""

import re
from collections.abc import Iterable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfgraft.errors import ModelError
from tfgraft.graph.effects import is_unsafe
from tfgraft.graph.ir import Node
from tfgraft.sources.keras.names import KERAS, home, is_plain, keras_classes, keras_members

CUSTOM_ADVICE = "Give the module or file that defines it with --import, or in Python with custom_objects."
TRUST_ADVICE = "If you trust the file, pass --trust-code."
# Values and feature columns, which the loaders build without looking up a class of Keras.
_DATA = re.compile(r"__(keras_tensor|tensor|numpy|bytes|slice|ellipsis|tuple)__|\w+Column")
_FILE_ARGUMENTS = ("vocabulary", "idf_weights", "vocabulary_file", "ckpt_to_load_from")
# The arguments that say whether a function is stored as a value, a name or bytecode.
_FUNCTION_FORMS = ("function_type", "output_shape_type", "mask_type", "residual_fn_type", "dropout_fn_type")
_TENSOR_MEMBERS = [name for name in dir(tf.RaggedTensor) if name[0] != "_"] + ["indices", "dense_shape"]
# An ordinary layer of the caller's gives its arguments what meaning it likes; heirs of these do not.
_GUARDED_BASES = {"Lambda", "IndexLookup", "TextVectorization"}


def require_no_code(
    path: Path, objects: Iterable[Any], keras: Any, custom_objects: Mapping[str, Any]
) -> None:
    """The loaders disagree on which of an object's names counts, so all that each resolves to must be allowed."""
    registered = partial(keras.utils.get_registered_object, custom_objects=custom_objects)
    classes, members = cache(partial(keras_classes, keras)), cache(partial(keras_members, keras))
    for item in objects:
        kind, options, module = (
            str(item["class_name"]),
            item.get("config"),
            str(item.get("module") or "keras"),
        )
        name = str(options) if kind == "function" else kind
        alias = str(item.get("registered_name", name))
        # Only this name is sure to be looked up before the module is imported.
        key = name if kind == "function" else alias
        if registered(key) is None and not KERAS.match(module):
            needed = key if item.get("registered_name") else name
            raise ModelError(f"{path} needs {needed} from the Python module {module}. {CUSTOM_ADVICE}")
        given = [thing for word in (name, alias) if (thing := registered(word)) is not None]
        found = [*classes(name), *classes(alias), *members(name, module), *members(alias, module)]
        if registered(name) is not None and registered(key) is not None:
            found = []  # every loader prefers what is registered
        options = options if isinstance(options, dict) else {}
        bases = {base.__name__ for thing in given + found for base in getattr(thing, "__mro__", ())}
        if kind == "__lambda__":
            reason: str | None = "runs stored Python code"
        elif not all(map(is_plain, found)) or (kind == "function" and found and "Layer" in bases):
            reason = f"calls the Python function or class {name}, which may load or run outside code"
        elif "config" in item and not (
            given or classes(name) or members(name, module) or _DATA.fullmatch(kind)
        ):
            raise ModelError(f"{path} needs code that is not in the file: {name}. {CUSTOM_ADVICE}")
        elif given and not bases & _GUARDED_BASES and not any(KERAS.match(home(x)) for x in given + found):
            continue
        else:
            reason = _stored_code(bases, options, registered) or _outside_call(bases, options, keras)
        if reason:
            raise ModelError(f"Layer {options.get('name', name)} in {path} {reason}. {TRUST_ADVICE}")


def _stored_code(bases: set[str], options: dict[str, Any], registered: Any) -> str | None:
    if any(options.get(key, "raw") not in ("raw", "function") for key in _FUNCTION_FORMS):
        return "holds a Lambda, which runs stored Python code"
    if "Lambda" in bases and (function := options.get("function")):
        # A function that is serialised by name is checked as an object of its own.
        is_named = isinstance(function, dict) and function.get("class_name") == "function"
        if not is_named and registered(str(function)) is None:
            return "is a Lambda, which runs stored Python code"
    return None


def _outside_call(bases: set[str], options: dict[str, Any], keras: Any) -> str | None:
    if "TFOpLambda" in bases:
        symbol = str(options.get("function"))
        function = keras.src.layers.core.tf_op_layer.get_symbol_from_name(symbol)
        if isinstance(function, type) or not is_plain(function):
            return f"calls tf.{symbol}, which may reach outside"
    if "TensorFlowOpLayer" in bases:
        node = options.get("node_def")
        if not isinstance(node, dict) or is_unsafe(Node("", str(node.get("op")))):
            return "runs an op that may reach outside"
    if options.get("cls_symbol", "RaggedTensor") not in ("RaggedTensor", "SparseTensor") or any(
        options[key] not in _TENSOR_MEMBERS for key in ("attr_name", "method_name") if key in options
    ):
        return "calls a Python method"
    for name in (str(value) for key, value in options.items() if key.endswith("activation")):
        if callable(function := vars(keras.src.activations).get(name)) and not is_plain(function):
            return f"calls the Python function {name}"
    if any(isinstance(options.get(key), str) for key in _FILE_ARGUMENTS):
        return "reads a file from outside the model"
    return None
