"""Works out what a path holds, by content, and has the right reader read it."""

from __future__ import annotations

import re
import tempfile
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from tfgraft.errors import ModelError, RequestError, some, suggestion
from tfgraft.request.job import Job, Located
from tfgraft.sources import archive
from tfgraft.sources.reader import MODEL_SUFFIXES, Reader, visible_entries

if TYPE_CHECKING:
    from tfgraft.sources.source import OnnxSource, Source

# The modules of this package that read a format. The first that recognises a path gets it.
READERS = (
    "tflite",
    "saved_model",
    "tfjs",
    "keras_model",
    "checkpoint",
    "onnx_model",
    "archive",
    "graph_file",
)

_HEAD_BYTES = 512
_EXPORT_AGAIN = "Give the TensorFlow model that it was made from, or export it to ONNX with its own tools."
_NOT_MODELS = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the model", "Fetch it with `git lfs pull`."),
    (rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype html|html|head)", "an HTML page", "Download the raw file again."),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as an old PyTorch model", _EXPORT_AGAIN),
    (rb"GGUF", "a GGUF model", _EXPORT_AGAIN),
    (rb'(?s).{4}\0{4}\{"', "a safetensors file, which holds weights but no graph", _EXPORT_AGAIN),
    (rb"\x93NUMPY", "a NumPy array", "Give samples with --data, and the model as MODEL."),
    (rb"<\?xml", "XML, such as an OpenVINO model", "Give the model that it was made from."),
)


def _reader(name: str) -> Reader:
    return import_module(name)  # type: ignore[return-value,unused-ignore]


def locate(path: Path, shown: Path | None = None) -> Located:
    """`shown` is the archive that `path` was unpacked from."""
    try:
        is_missing = not path.exists() and path.parent.is_dir()
        neighbours = [entry.name for entry in path.parent.iterdir()] if is_missing else []
        if path.exists() or any(name.startswith(path.name.partition("?")[0]) for name in neighbours):
            head = _head(path) if path.is_file() else b""
            for name in READERS:
                if found := _reader(f"{__package__}.{name}").recognise(path, head):
                    return found
        if path.is_dir():
            return _only_model_in(path, shown)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    raise ModelError(f"{path} does not exist.{suggestion(path.name, neighbours) or ' Check the path.'}")


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head:
        raise ModelError(f"{path} is empty. Copy or download it again.")
    # A checkpoint's values can start with any bytes.
    holds_values = re.search(r"\.(index|data-.*)$", path.name)
    for pattern, what, step in _NOT_MODELS[:1] if holds_values else _NOT_MODELS:
        if re.match(pattern, head):
            raise ModelError(f"{path} is {what}. {step}")
    return head


def _only_model_in(folder: Path, shown: Path | None) -> Located:
    entries = visible_entries(folder)
    models = [path for path in entries if path.suffix in MODEL_SUFFIXES or path.name == "saved_model"]
    models = models or [path for path in entries if path.is_dir() and not path.is_symlink()]
    if len(models) == 1:
        return locate(models[0], shown)
    if models:
        step, names = "Unpack it and name" if shown else "Name", [x.name if shown else str(x) for x in models]
        raise RequestError(f"{shown or folder} holds no single model. {step} one of: {some(names)}.")
    raise ModelError(
        f"{shown or folder} holds no model: no SavedModel, checkpoint, graph, Keras, Lite or TF.js file."
    )


def read_source(job: Job) -> Source | OnnxSource:
    job.progress("Reading the model")
    model, folder = job.model, None
    if isinstance(model, Located) and model.reader == archive.__name__:
        folder = Path(job.stack.enter_context(tempfile.TemporaryDirectory(prefix="tfgraft-")))
        archive.unpack(model.path, folder)
        if (model := locate(folder, shown=model.path)).reader == archive.__name__:
            raise ModelError(f"{job.name} holds another archive. Unpack it yourself, and give the model.")
    if not isinstance(model, Located):
        from tfgraft.sources.traced import read_live_model

        source: Source | OnnxSource = read_live_model(model, job)
    else:
        source = _reader(model.reader).read(model, job)
    for option in ("checkpoint", "averaged_weights", "signature", "tags", "bypass", "imports"):
        if getattr(job.recipe, option) and option not in source.options:
            flag = f"--{option.replace('_', '-').replace('tags', 'tag').replace('imports', 'import')}"
            raise RequestError(f"{flag} does not apply to {job.name} ({source.format}). Drop it.")
    if job.input_signature is not None and "input_signature" not in source.options:
        raise RequestError(f"input_signature does not apply to {job.name} ({source.format}). Use `inputs`.")
    if folder:
        source.chosen = {key: text.replace(str(folder), job.name) for key, text in source.chosen.items()}
    return source
