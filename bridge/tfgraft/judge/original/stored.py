"""Opens the user's own bytes, and finds there how the model is set up."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, assert_never

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, as_tensor, node_of
from tfgraft.judge.original.intended import Stored
from tfgraft.judge.original.unfold import unfold
from tfgraft.plan import Address, GraphFile, SavedModelFolder, TensorFlowOriginal, TfjsFiles, TracedFunction
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import CheckpointReader
from tfgraft.runtimes.tensorflow_protos import (
    AssetFileDef,
    GraphDef,
    MetaGraphDef,
    SavedModel,
    TrackableObjectGraph,
    VariableDef,
)

_OBJECTS = "_CHECKPOINTABLE_OBJECT_GRAPH"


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
        case TfjsFiles():
            from tfgraft.judge.original.tfjs import open_graph_model

            return open_graph_model(original, names)
    assert_never(original)


def _bytes(content: Path | bytes) -> bytes:
    return content.read_bytes() if isinstance(content, Path) else content


def _with_saver(stored: Stored, meta: Any) -> Stored:
    stored.restore_op = node_of(as_tensor(meta.saver_def.restore_op_name))
    stored.prefix_tensor = meta.saver_def.filename_tensor_name
    graph = stored.graph

    def initialisers(collection: str) -> list[str]:
        listed = map(VariableDef.FromString, meta.collection_def[collection].bytes_list.value)
        return [name for x in listed if (name := node_of(as_tensor(x.initializer_name))) in graph.nodes]

    stored.local_ops = initialisers("local_variables")
    if (
        stored.restore_op in graph.nodes
    ):  # a variable that neither it nor anything else writes keeps its first value
        targets = {x.name: graph.origin(x.inputs[0]).name for x in graph.nodes_of(kinds.WRITES)}
        writes = Counter(targets.values())
        stored.local_ops += [x for x in initialisers("variables") if writes[targets.get(x, "")] == 1]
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
    for name in signature.inputs:
        declared[name] |= _copied(graph, declared[name])
    packed = collections["saved_model_assets"].any_list.value
    for asset in meta.asset_file_def or [AssetFileDef.FromString(item.value) for item in packed]:
        path = folder / "assets" / PureWindowsPath(asset.filename).name
        graph.const(node_of(as_tensor(asset.tensor_info.name)), os.fsencode(path), DType.string)
    has_variables = any(node.op in kinds.VARIABLES for node in graph.nodes.values())
    is_own = original.checkpoint == str(folder / "variables" / "variables") or not has_variables
    captured = _captured_values(meta, graph, original.checkpoint) if roots and original.checkpoint else {}
    whole = (
        (lambda: (str(folder), original.tags))
        if is_own and not (captured or original.has_added_call)
        else None
    )
    stored = Stored(graph, whole, declared, original.checkpoint, main_op=main_op, assets=folder / "assets")
    stored.variables = captured
    return _with_saver(stored, meta)


def _copied(graph: Graph, tensors: set[str]) -> set[str]:
    """What these tensors are only other names for."""
    copies = graph.behind(tensors, until={node.op for node in graph.nodes.values()} - {"Identity"})
    return {node.inputs[0] for node in copies.values() if node.op == "Identity"}


def _captured_values(meta: Any, graph: Graph, checkpoint: str) -> dict[str, Array]:
    """The variables that a function reads and the restore op omits. An object has one number in both files."""
    calls = {node.name: node for node in meta.graph_def.node if node.op in kinds.CALLS}
    restore = calls.get(node_of(as_tensor(meta.saver_def.restore_op_name)))
    omitted = set(graph.names_of(kinds.VARIABLES)).difference(restore.input) if restore else set()
    numbers, traces = dict[str, int](), meta.object_graph_def.concrete_functions
    for call in calls.values() if omitted else ():
        if call.attr["f"].func.name in traces:
            bound = traces[call.attr["f"].func.name].bound_inputs
            captured = call.input[len(call.attr["Tin"].list.type) - len(bound) :]
            numbers |= {
                name: number for name, number in zip(captured, bound, strict=False) if name in omitted
            }
    reader = CheckpointReader(checkpoint) if numbers else None
    if reader is None or _OBJECTS not in reader.shapes:
        return {}
    objects = TrackableObjectGraph.FromString(reader.read(_OBJECTS).item()).nodes
    saved = {name: objects[number].attributes for name, number in numbers.items() if number < len(objects)}
    return {name: reader.read(parts[0].checkpoint_key) for name, parts in saved.items() if parts}
