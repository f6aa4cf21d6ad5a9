"""Opens the user's own bytes, and finds there how the model is set up."""

import os
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, assert_never

from tfgraft.graph import kinds
from tfgraft.graph.ir import as_tensor, node_of
from tfgraft.judge.original.intended import Stored
from tfgraft.judge.original.unfold import unfold
from tfgraft.plan import Address, GraphFile, SavedModelFolder, TensorFlowOriginal, TracedFunction
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow_protos import AssetFileDef, GraphDef, MetaGraphDef, SavedModel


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
    for key in ("saved_model_main_op", "legacy_init_op"):
        main_ops += collections[key].node_list.value
    main_op = node_of(as_tensor(next(iter(main_ops), "")))

    roots = None
    if meta.HasField("object_graph_def"):  # the other signatures and the save function would triple the graph
        roots = [node_of(x) for tensors in declared.values() for x in tensors]
        roots += [main_op, node_of(as_tensor(meta.saver_def.restore_op_name))]
    graph, folder = unfold(meta.graph_def, names, roots), original.folder
    packed = collections["saved_model_assets"].any_list.value
    for asset in meta.asset_file_def or [AssetFileDef.FromString(item.value) for item in packed]:
        path = folder / "assets" / PureWindowsPath(asset.filename).name
        graph.const(node_of(as_tensor(asset.tensor_info.name)), os.fsencode(path), DType.string)
    has_variables = any(node.op in kinds.VARIABLES for node in graph.nodes.values())
    is_own = original.checkpoint == str(folder / "variables" / "variables") or not has_variables
    whole = (lambda: (str(folder), original.tags)) if is_own else None
    stored = Stored(graph, whole, declared, original.checkpoint, main_op=main_op, assets=folder / "assets")
    return _with_saver(stored, meta)
