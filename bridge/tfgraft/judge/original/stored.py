"""Opens the user's own bytes, and finds there how the model is set up."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any, assert_never

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, as_tensor, constant, node_of
from tfgraft.judge.original.unfold import unfold
from tfgraft.plan import Address, GraphFile, SavedModelFolder, TensorFlowOriginal, TracedFunction
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow_protos import AssetFileDef, GraphDef, MetaGraphDef, SavedModel


@dataclass
class Stored:
    """A model as its file or its function has it."""

    graph: Graph
    # Gives what TensorFlow's loader takes to open it whole: a serialised GraphDef, or a SavedModel's folder and tags.
    whole: Callable[[], object] | None = None
    # The tensors behind the names of the interface that it declares.
    declared: dict[str, set[str]] = field(default_factory=dict)
    checkpoint: str | None = None
    # The Saver's restore op and the tensor that gives it the prefix; then a SavedModel's main op.
    restore_op: str = ""
    prefix_tensor: str = ""
    main_op: str = ""
    # The folder that tables may be read from.
    assets: Path | None = None
    # A traced function's live variables, by the name of their node.
    variables: dict[str, Any] = field(default_factory=dict)


def open_stored(original: TensorFlowOriginal, names: Mapping[Address, str]) -> Stored:
    match original:
        case GraphFile(content, is_meta, checkpoint):
            data = _bytes(content)
            meta = MetaGraphDef.FromString(data) if is_meta else MetaGraphDef()
            graph_def = meta.graph_def if is_meta else GraphDef.FromString(data)
            whole = graph_def.SerializeToString if is_meta else lambda: _bytes(content)
            return _with_saver(Stored(unfold(graph_def, names), whole, checkpoint=checkpoint), meta)
        case SavedModelFolder():
            return _open_saved_model(original, names)
        case TracedFunction(function):
            from tfgraft.judge.original.traced import open_function

            return open_function(function, names)
    assert_never(original)


def _bytes(content: Path | bytes) -> bytes:
    return content.read_bytes() if isinstance(content, Path) else content


def _with_saver(stored: Stored, meta: Any) -> Stored:
    stored.restore_op = node_of(as_tensor(meta.saver_def.restore_op_name))
    stored.prefix_tensor = meta.saver_def.filename_tensor_name
    return stored


def _open_saved_model(original: SavedModelFolder, names: Mapping[Address, str]) -> Stored:
    metas = SavedModel.FromString(_bytes(original.content)).meta_graphs
    meta = next(meta for meta in metas if set(meta.meta_info_def.tags) == set(original.tags))
    signature, collections = meta.signature_def[original.signature or ""], meta.collection_def
    declared: dict[str, set[str]] = {}
    for name, info in (*signature.inputs.items(), *signature.outputs.items()):
        sparse = [value for _, value in info.coo_sparse.ListFields()]
        tensors = [info.name, *sparse, *(part.name for part in info.composite_tensor.components)]
        declared.setdefault(name, set()).update(map(as_tensor, filter(None, tensors)))
    main_ops = [info.name for info in meta.signature_def["__saved_model_init_op"].outputs.values()]
    main_ops += [
        x for key in ("saved_model_main_op", "legacy_init_op") for x in collections[key].node_list.value
    ]
    main_op = node_of(as_tensor(next(iter(main_ops), "")))

    roots = None
    if meta.HasField("object_graph_def"):  # the other signatures and the save function would triple the graph
        roots = [node_of(x) for tensors in declared.values() for x in tensors]
        roots += [main_op, node_of(as_tensor(meta.saver_def.restore_op_name))]
    graph, folder = unfold(meta.graph_def, names, roots), original.folder
    packed = collections["saved_model_assets"].any_list.value
    for asset in meta.asset_file_def or [AssetFileDef.FromString(item.value) for item in packed]:
        path = folder / "assets" / PureWindowsPath(asset.filename).name
        graph.add(constant(node_of(as_tensor(asset.tensor_info.name)), os.fsencode(path), DType.string))
    has_variables = any(node.op in kinds.VARIABLES for node in graph.nodes.values())
    is_own = original.checkpoint == str(folder / "variables" / "variables") or not has_variables
    whole = (lambda: (str(folder), original.tags)) if is_own else None
    stored = Stored(graph, whole, declared, original.checkpoint, main_op=main_op, assets=folder / "assets")
    return _with_saver(stored, meta)
