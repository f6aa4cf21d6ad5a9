"""GraphDef and MetaGraphDef files, binary or text, frozen or with a checkpoint."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from tfgraft.errors import ModelError, gist
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, as_tensor, node_of
from tfgraft.plan import GraphFile
from tfgraft.request.job import Job, Located
from tfgraft.runtimes.tensorflow_protos import GraphDef, MetaGraphDef, SavedModel, VariableDef
from tfgraft.sources.checkpoint import locate_checkpoint
from tfgraft.sources.graph_def import is_newer, read_graph_def
from tfgraft.sources.source import Source
from tfgraft.sources.variables import Checkpoint, find_loaders

_TEXT = re.compile(rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*[a-z_]{4,}\s*[:{<][^\0-\x08]{0,64}")


def recognise(path: Path, head: bytes) -> Located | None:
    """A protobuf has no mark of its own, so this takes any file that is left."""
    if re.match(rb'\s*\{\s*"[^\0-\x08]*$', head) and _is_json(path):
        raise ModelError(f"{path} is JSON, but no model's architecture. Give the model's own file.")
    return Located(__name__, path) if head else None


def _is_json(path: Path) -> bool:
    """A binary graph can start as JSON does, but it does not also end so."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 64))
        return re.search(rb"\A[^\0-\x08\x0e-\x1f]*\}\s*\Z", file.read()) is not None


def read(model: Located, job: Job) -> Source:
    types = (MetaGraphDef, GraphDef) if model.path.suffix == ".meta" else (GraphDef, MetaGraphDef)
    message, content = parse(model.path, *types)
    is_meta = isinstance(message, MetaGraphDef)
    checkpoint = checkpoint_for(job, model.checkpoint)
    graph, names = read_graph_def(message.graph_def if is_meta else message)
    has_variables = any(node.op in kinds.VARIABLES for node in graph.nodes.values())
    kind = ("checkpoint" if checkpoint else "GraphDef, not frozen") if has_variables else "frozen GraphDef"
    original = GraphFile(content, is_meta, checkpoint.pattern if checkpoint else None)
    source = Source(kind, graph, original, names, chosen={"graph": str(model.path)} if checkpoint else {})
    if checkpoint and not has_variables and not job.recipe.checkpoint:
        _require_frozen_from(graph, checkpoint, model.path)
    source.is_newer = is_newer(message.graph_def if is_meta else message)
    return with_variables(source, message if is_meta else MetaGraphDef(), checkpoint, job)


def _require_frozen_from(graph: Graph, checkpoint: Checkpoint, file: Path) -> None:
    """A graph that only lies beside a checkpoint may hold the weights of another."""
    shared = [x for x in graph.nodes_of({"Const"}) if x.name in checkpoint.shapes and x.value is not None]
    if not shared or not all(np.array_equal(x.value, checkpoint.read(x.name)) for x in shared):  # type: ignore[arg-type]
        raise ModelError(
            f"Checkpoint {checkpoint.prefix} has no graph of its own, and {file} was not frozen from it. Give its "
            "graph as MODEL, with --checkpoint; or give the frozen file itself."
        )


def checkpoint_for(job: Job, beside: Path | None) -> Checkpoint | None:
    prefix = locate_checkpoint(job.recipe.checkpoint) if job.recipe.checkpoint else beside
    return Checkpoint(prefix, job.stack) if prefix else None


def with_variables(source: Source, meta: Any, checkpoint: Checkpoint | None, job: Job) -> Source:
    graph, version = source.graph, meta.meta_info_def.tensorflow_version
    source.written_by, source.checkpoint = f"TensorFlow {version}" if version else None, checkpoint
    source.chosen |= {"checkpoint": str(checkpoint.prefix)} if checkpoint else {}
    source.options |= {"checkpoint", "averaged_weights"}
    source.collections = {key: [*map(as_tensor, x.node_list.value)] for key, x in meta.collection_def.items()}
    fills = graph.nodes_of(kinds.TABLE_FILLS)
    source.table_ops = [
        x.name for x in fills if checkpoint or graph.origin(x.inputs[1]).op not in kinds.RESTORES
    ]
    restore_op, averaged = meta.saver_def.restore_op_name, bool(job.recipe.averaged_weights)
    source.loaders = find_loaders(graph, checkpoint, restore_op, averaged)
    source.local_variables = _initialisers(graph, meta, "local_variables")
    if checkpoint and restore_op:
        source.local_variables |= _never_changed(graph, meta)
    return source


def _initialisers(graph: Graph, meta: Any, collection: str) -> dict[str, str]:
    """By variable, those that draw nothing at random."""
    listed = map(VariableDef.FromString, meta.collection_def[collection].bytes_list.value)
    pairs = ((node_of(as_tensor(x.variable_name)), node_of(as_tensor(x.initializer_name))) for x in listed)
    return {
        variable: initialiser
        for variable, initialiser in pairs
        if {variable, initialiser} <= graph.nodes.keys()
        and not Graph(graph.upstream([initialiser])).holds(kinds.RANDOM)
    }


def _never_changed(graph: Graph, meta: Any) -> dict[str, str]:
    """The initialisers of settings and statistics that are neither saved, trained nor assigned.

    A matrix does not count: a table that is too large to save is loaded by feeding its initialiser.
    """
    writes = Counter(graph.origin(x.inputs[0]).name for x in graph.nodes_of(kinds.WRITES))
    if 1 not in writes.values():
        return {}
    trained = _initialisers(graph, meta, "trainable_variables")
    return {
        name: initialiser
        for name, initialiser in _initialisers(graph, meta, "variables").items()
        if writes[name] == 1 and name not in trained and len(graph.nodes[name].attr("shape") or ()) < 2
    }


def parse(path: Path, *types: Any) -> tuple[Any, Path | bytes]:
    """The file as the first of the message `types` that it is, and where its binary form is."""
    data, errors = path.read_bytes(), []
    for message_type in types:
        try:
            is_text = _TEXT.match(data)
            text = is_text and data.decode("utf-8-sig")
            message = text_format.Parse(text, message_type()) if text else message_type.FromString(data)
        except (DecodeError, text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
            errors.append(gist(error))
            continue
        if _has_graph(message):
            return message, message.SerializeToString() if is_text else path
    raise ModelError(
        f"{path} is not a whole TensorFlow model: {errors[0] if errors else 'it holds no nodes'}. It may be "
        "truncated or another framework's file; copy it again, or give a GraphDef, checkpoint, SavedModel, "
        "Keras or ONNX file."
    )


def _has_graph(message: Any) -> bool:
    if isinstance(message, SavedModel):
        return any(map(_has_graph, message.meta_graphs))
    nodes = message.node if isinstance(message, GraphDef) else message.graph_def.node
    return bool(nodes) and all(node.op.replace(">", "_").isidentifier() for node in nodes)
