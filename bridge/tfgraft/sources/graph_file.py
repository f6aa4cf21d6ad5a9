"""GraphDef and MetaGraphDef files, binary or text, frozen or with a checkpoint."""

import re
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfgraft.errors import ModelError, gist
from tfgraft.graph import kinds
from tfgraft.graph.inline import inline_calls
from tfgraft.graph.protos import from_graph_def
from tfgraft.graph.validate import validate
from tfgraft.sources.checkpoint import Checkpoint, find_restore_ops
from tfgraft.sources.model import Source

_TEXT = re.compile(rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*[a-z_]{4,}\s*[:{<][^\0-\x08]{0,64}")
_TABLE_LOADERS = re.compile("InitializeTable|LookupTableImport")


def parse(path: Path, *types: Any) -> Any:
    """The file as the first of the message `types` that it is."""
    data, errors = path.read_bytes(), []
    for message_type in types:
        message = message_type()
        try:
            if _TEXT.match(data):
                text_format.Parse(data.decode("utf-8-sig"), message)
            else:
                message.ParseFromString(data)
        except (DecodeError, text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
            errors.append(gist(error))
            continue
        if _has_graph(message):
            return message
    raise ModelError(
        f"{path} is not a whole TensorFlow model: {errors[0] if errors else 'it holds no nodes'}. It may be "
        "truncated or another framework's file; copy it again, or give a GraphDef, checkpoint, SavedModel, "
        "Keras or ONNX file."
    )


def _has_graph(message: Any) -> bool:
    if isinstance(message, GraphDef):
        return bool(message.node) and all(node.op.isidentifier() for node in message.node)
    if isinstance(message, MetaGraphDef):
        return _has_graph(message.graph_def)
    return any(map(_has_graph, message.meta_graphs))


def read_graph_file(path: Path, prefix: Path | None) -> Source:
    types = (MetaGraphDef, GraphDef) if path.suffix == ".meta" else (GraphDef, MetaGraphDef)
    message = parse(path, *types)
    is_meta = isinstance(message, MetaGraphDef)
    source = from_meta_graph(message, prefix) if is_meta else _from_graph(message, prefix, "", None)
    has_variables = any(node.op in kinds.VARIABLES for node in source.graph.nodes.values())
    source.format = (
        ("checkpoint" if prefix else "GraphDef, not frozen") if has_variables else "frozen GraphDef"
    )
    return source


def from_meta_graph(meta: Any, prefix: Path | None, roots: list[str] | None = None) -> Source:
    source = _from_graph(meta.graph_def, prefix, meta.saver_def.restore_op_name, roots)
    version = meta.meta_info_def.tensorflow_version
    source.written_by = f"TensorFlow {version}" if version else None
    return source


def _from_graph(graph_def: GraphDef, prefix: Path | None, restore_op: str, roots: list[str] | None) -> Source:
    graph = from_graph_def(graph_def, roots)
    validate(graph)
    inline_calls(graph)
    source = Source("", graph)
    source.table_ops = [
        node.name
        for node in graph.nodes.values()
        if _TABLE_LOADERS.match(node.op) and (prefix or graph.origin(node.inputs[1]).op not in kinds.RESTORES)
    ]
    if prefix is not None:
        source.checkpoint = Checkpoint(prefix)
        named = restore_op.removesuffix(":0")
        source.restore_ops = [named] if named in graph.nodes else find_restore_ops(graph, source.checkpoint)
    return source
