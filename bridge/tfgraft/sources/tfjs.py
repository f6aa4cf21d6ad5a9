"""TensorFlow.js graph and layers models, which `js/` reads."""

import json
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from tfgraft.errors import LimitError, ModelError, gist
from tfgraft.plan import TfjsFiles
from tfgraft.request.job import Job, Located
from tfgraft.sources.reader import MODEL_SUFFIXES, visible_entries
from tfgraft.sources.source import Source

_MAX_JSON_BYTES = 2**28
_HEAD = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')


def _document(path: Path) -> dict[str, Any] | None:
    """None for any file that is not such a model."""
    with path.open("rb") as file:
        if not _HEAD.match(content := file.read(512)):
            return None
        content += file.read(_MAX_JSON_BYTES)
        if b'"modelTopology"' not in content:
            return None
        if file.read(1):
            raise LimitError(f"{path} is past the limit of {_MAX_JSON_BYTES >> 20} MiB for a model's JSON.")
    try:
        document: dict[str, Any] = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is damaged: {gist(error)} Copy or save the model again.") from None
    return document if "modelTopology" in document else None


def recognise(path: Path, head: bytes) -> Located | None:
    """A folder that also holds a model of another format is not for this reader to choose from."""
    if path.is_dir() and not any(x.suffix in MODEL_SUFFIXES for x in visible_entries(path)):
        models = [x for x in visible_entries(path) if x.suffix == ".json" and x.is_file() and _document(x)]
        return recognise(models[0], b"{") if len(models) == 1 else None
    if not head or (document := _document(path)) is None:
        return None
    return Located(__name__, path, beside=tuple(x for group in _files(path, document).shards for x in group))


def _files(path: Path, document: dict[str, Any]) -> TfjsFiles:
    groups = document.get("weightsManifest") or []
    paths = (
        [x.get("paths") if isinstance(x, dict) else None for x in groups]
        if isinstance(groups, list)
        else [None]
    )
    if not all(isinstance(x, list) for x in paths):
        raise ModelError(
            f"{path} is damaged: its weightsManifest lists no files. Copy or save the model again."
        )
    return TfjsFiles(path, tuple(tuple(_shard(path, str(name)) for name in x["paths"]) for x in groups))


def _shard(model: Path, name: str) -> Path:
    # Browsers take a leading slash as part of the model's own address.
    shard = model.parent.joinpath(*PureWindowsPath(name.lstrip("/").replace("\0", "")).parts)
    # A cache of downloads may keep every file elsewhere, and link to it.
    homes = model.parent.resolve(), *([model.resolve().parent] if shard.parent == model.parent else [])
    if "://" in name or not (shard.resolve().is_relative_to(homes[0]) or shard.resolve().parent in homes):
        raise ModelError(
            f"{model} names the weights file {name}, which is outside its folder. Put the file beside it, and "
            "correct the path in its weightsManifest."
        )
    if not shard.is_file():
        raise ModelError(
            f"{model} needs the weights file {name}, which is missing. Put it beside the JSON file."
        )
    return shard


def read(model: Located, job: Job) -> Source:
    from tfgraft.sources.js.weights import read_weights

    document = _document(model.path) or {}
    files, topology = _files(model.path, document), document.get("modelTopology")
    if not isinstance(topology, dict):
        raise ModelError(
            f"{model.path} holds weights only, with no architecture. Convert the whole model to TF.js."
        )
    weights = read_weights(files, document.get("weightsManifest") or [])
    if "node" in topology:
        from tfgraft.sources.js.graph_model import read_graph_model

        source = read_graph_model(files, document, weights)
    else:
        from tfgraft.sources.keras_model import start_keras

        start_keras(job)
        from tfgraft.sources.js.layers_model import read_layers_model

        source = read_layers_model(files, topology, weights, job)
    source.written_by = str(document.get("convertedBy") or document.get("generatedBy") or "") or None
    return source
