"""Refuses a Keras file that would run code or read other files. Keras 2 has no safe mode for most of this."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import h5py

from tfgraft.errors import ModelError

CUSTOM_ADVICE = "Pass it in Python as tfgraft.convert(..., custom_objects={...}), or export a SavedModel."
_TRUST = "If you trust the file, pass --trust-code."
_LOADS_CODE = ("__lambda__", "TFSMLayer", "TorchModuleWrapper", "KerasLayer")
# The arguments by which Keras's own layers read a file.
_FILE_ARGUMENTS = ("vocabulary", "idf_weights", "filepath")
_KERAS = re.compile(r"(tf_)?keras(\.|$)")
_KERAS_MATH = re.compile(r"(tf_)?keras(\.src)?\.(activations|ops|initializers|backend)(\.|$)")
_TENSORFLOW_MATH = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|image|signal|strings|bitwise|sparse|ragged|random|quantization|dtypes"
    r"|__operators__|keras\.backend|experimental\.numpy)\.)?[a-z]\w*"
)
_REACHES_OUT = re.compile("file|load|save|^print|func|import|library|device|config|session|eval")


def require_self_contained(path: Path, file: Any) -> None:
    def reaches_out(name: str, link: Any) -> str | None:
        if isinstance(link, h5py.ExternalLink):
            return name
        item = file[name] if isinstance(link, h5py.HardLink) else None
        return name if isinstance(item, h5py.Dataset) and (item.external or item.is_virtual) else None

    if name := file.visititems_links(reaches_out):
        raise ModelError(f"{path} takes {name} from another file, which is never read. Save the model whole.")


def require_no_code(path: Path, config: Any, known: Collection[str]) -> None:
    """`known` names the objects that the caller supplied or registered."""
    for item in _objects(config):
        kind, options = str(item["class_name"]), item.get("config")
        called = str(options) if kind == "function" else kind
        if called in known or item.get("registered_name") in known:
            continue
        options = options if isinstance(options, dict) else {}
        module = str(item.get("module") or "keras")
        if not _KERAS.match(module):
            raise ModelError(f"{path} needs {called} from the Python module {module}. {CUSTOM_ADVICE}")
        is_plain = (
            _KERAS_MATH.match(module) and not _REACHES_OUT.search(called)
            if kind == "function"
            else not kind[:1].islower()
        )
        if reason := _danger(kind, options, known) if is_plain else f"calls the Python function {called}":
            raise ModelError(f"Layer {options.get('name', called)} in {path} {reason}. {_TRUST}")


def _danger(kind: str, options: dict[str, Any], known: Collection[str]) -> str | None:
    function = options.get("function")
    if kind == "Lambda":
        # A function that is stored by name is checked as an object of its own.
        is_named = (
            function.get("class_name") == "function" if isinstance(function, dict) else str(function) in known
        )
        if not is_named or options.get("output_shape_type", "raw") != "raw":
            return "is a Lambda, which runs stored Python code"
    if kind in _LOADS_CODE:
        return "loads or runs outside code"
    if kind.endswith("OpLambda") and (
        not _TENSORFLOW_MATH.fullmatch(str(function)) or _REACHES_OUT.search(str(function))
    ):
        return f"calls tf.{function}, which may reach outside"
    if options.get("cls_symbol", "RaggedTensor") not in ("RaggedTensor", "SparseTensor") or any(
        str(options.get(key, "")).startswith("_") for key in ("attr_name", "method_name")
    ):
        return "calls a Python method"
    if any(isinstance(options.get(key), str) for key in _FILE_ARGUMENTS):
        return "reads a file from outside the model"
    return None


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    """Each serialised object but those of the optimiser and the losses, which are never loaded."""
    stack = [{key: value for key, value in config.items() if key != "compile_config"}]
    while stack:
        item: Any = stack.pop()
        if isinstance(item, dict):
            if "class_name" in item:
                yield item
            stack.extend(item.values())
        elif isinstance(item, list):
            stack.extend(item)
