"""SavedModel folders, from TensorFlow 1 and 2."""

from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfgraft.errors import Choice, ModelError, RequestError, suggestion
from tfgraft.graph import kinds
from tfgraft.graph.effects import is_observer, is_unsafe
from tfgraft.graph.inline import CALLS
from tfgraft.graph.ir import Graph, as_tensor, constant, node_of
from tfgraft.graph.session import Session
from tfgraft.sources.graph_file import from_meta_graph, parse
from tfgraft.sources.locate import SAVED_MODEL_FILES
from tfgraft.sources.model import Source, Untouched

_DEFAULT, _INIT = "serving_default", "__saved_model_init_op"


class AmbiguousSignatureError(RequestError):
    def __init__(self, keys: list[str]) -> None:
        choices = [Choice(("--signature", key)) for key in keys]
        super().__init__("The SavedModel has several signatures and no default. Choose one:", choices=choices)
        self.keys = keys


def read_saved_model(folder: Path, key: str | None, prefix: Path | None) -> Source:
    file = next((folder / name for name in SAVED_MODEL_FILES if (folder / name).is_file()), None)
    if file is None:
        raise ModelError(f"{folder} lacks saved_model.pb. Copy the whole SavedModel folder again.")
    metas = parse(file, SavedModel).meta_graphs
    meta = next((meta for meta in metas if "serve" in meta.meta_info_def.tags), metas[0])
    keys = sorted(name for name in meta.signature_def if not name.startswith("__saved_model"))
    key = _choose(keys, key)
    inputs, outputs = ({}, {}) if key is None else _interface(meta.signature_def[key])
    if prefix is None and (folder / "variables" / "variables.index").is_file():
        prefix = folder / "variables" / "variables"

    ops = {node.name: node.op for node in meta.graph_def.node}
    if missing := [tensor for tensor in (*inputs.values(), *outputs.values()) if node_of(tensor) not in ops]:
        raise ModelError(f"{file} is damaged: its signature names {missing[0]}, which the graph lacks.")
    init_ops = [info.name for info in meta.signature_def[_INIT].outputs.values()]
    has_calls = any(ops[node_of(tensor)] in CALLS for tensor in outputs.values())
    roots = None
    if has_calls:
        # The other signatures and the save function would triple the graph and take the layers' names.
        used = [*inputs.values(), *outputs.values(), *init_ops, meta.saver_def.restore_op_name]
        roots = [name for name in (node_of(as_tensor(name)) for name in used) if name in ops]
        roots += [name for name, op in ops.items() if op in kinds.VARIABLES]
    source = from_meta_graph(meta, prefix, roots)
    source.format, source.signatures = f"SavedModel (TensorFlow {2 if has_calls else 1})", keys
    source.lacks_signature = key is None and meta.HasField("object_graph_def")
    source.inputs, source.outputs, source.assets = inputs, outputs, folder.absolute() / "assets"
    assets = _bind_assets(source, meta, source.assets)
    if has_calls and _is_harmless(source, init_ops, meta.saver_def.filename_tensor_name):
        source.open_untouched = partial(_open_untouched, meta, source, init_ops, assets)
    return source


def _choose(keys: list[str], key: str | None) -> str | None:
    if key is not None and key not in keys:
        raise RequestError(
            f"The SavedModel has no signature {key!r}.{suggestion(key, keys)} It has: {', '.join(keys) or 'none'}."
        )
    if key is None and _DEFAULT not in keys and len(keys) > 1:
        raise AmbiguousSignatureError(keys)
    return key or (_DEFAULT if _DEFAULT in keys else next(iter(keys), None))


def _interface(signature: Any) -> tuple[dict[str, str], dict[str, str]]:
    def tensors(infos: Any) -> dict[str, str]:
        found = {}
        for key, info in sorted(infos.items()):
            sparse = info.coo_sparse
            if info.name:
                found[key] = info.name
            elif info.HasField("coo_sparse"):
                for part in ("indices", "values", "dense_shape"):
                    found[f"{key}_{part}"] = getattr(sparse, f"{part}_tensor_name")
            else:
                found |= {f"{key}_{i}": part.name for i, part in enumerate(info.composite_tensor.components)}
        return {key: as_tensor(name) for key, name in found.items()}

    return tensors(signature.inputs), tensors(signature.outputs)


def _bind_assets(source: Source, meta: Any, folder: Path) -> dict[str, bytes]:
    """Point each asset's tensor at its file in this folder, wherever the model was written."""
    packed = meta.collection_def["saved_model_assets"].any_list.value
    paths = {
        as_tensor(asset.tensor_info.name): bytes(folder / PureWindowsPath(asset.filename).name)
        for asset in meta.asset_file_def or [AssetFileDef.FromString(item.value) for item in packed]
    }
    for tensor, path in paths.items():
        source.graph.add(constant(node_of(tensor), path, tf.string))
    graph = source.graph
    # TensorFlow 2 hands the path on through a variable.
    holders = {
        graph.origin(node.inputs[0]).name: tensor
        for node in graph.nodes.values()
        if node.op == "AssignVariableOp" and (tensor := graph.origin(node.inputs[1]).output) in paths
    }
    for node in list(graph.nodes.values()) if holders else ():
        if node.op == "ReadVariableOp" and (holder := graph.origin(node.inputs[0]).name) in holders:
            graph.add(constant(node.name, paths[holders[holder]], tf.string))
    return paths


def _is_harmless(source: Source, init_ops: list[str], filename: str) -> bool:
    """Whether loading and calling the model as it stands touches only its own checkpoint."""
    graph = source.graph
    roots = [node_of(as_tensor(name)) for name in (*source.outputs.values(), *init_ops)]
    called = graph.upstream([name for name in roots if name in graph.nodes], controls=True)
    restoring = graph.upstream(source.restore_ops, controls=True)
    others = {
        name: node
        for name, node in restoring.items()
        if node.op not in kinds.RESTORES or graph.origin(node.inputs[0]).output != filename
    }
    return not any(is_unsafe(node) or is_observer(node) for node in Graph(others | called).walk())


def _open_untouched(
    meta: Any, source: Source, init_ops: list[str], assets: dict[str, bytes], seconds: float | None
) -> Untouched:
    session = Session(meta.graph_def, seconds=seconds)
    if source.checkpoint is not None:
        feeds = {meta.saver_def.filename_tensor_name: source.checkpoint.readable_prefix}
        session.run([], feeds, source.restore_ops)
    session.run([], assets, init_ops)
    return session.run
