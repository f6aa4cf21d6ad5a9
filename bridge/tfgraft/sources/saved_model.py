"""SavedModel folders, from TensorFlow 1 and 2."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from tfgraft.errors import Choice, ModelError, RequestError
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, as_tensor, node_of
from tfgraft.plan import SavedModelFolder
from tfgraft.request.job import Job, Located
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow_protos import AssetFileDef, SavedModel
from tfgraft.sources.graph_def import is_newer, read_graph_def
from tfgraft.sources.graph_file import checkpoint_for, parse, with_variables
from tfgraft.sources.initialise import apply_main_op
from tfgraft.sources.object_graph import add_signature, captures, keys_by_object, traced_functions
from tfgraft.sources.reader import choose_signature, visible_entries
from tfgraft.sources.source import Source
from tfgraft.sources.variables import load_by_key

_FILES = ("saved_model.pb", "saved_model.pbtxt")
_INIT = "__saved_model_init_op"


def recognise(path: Path, head: bytes) -> Located | None:
    if head and path.name in (*_FILES, "fingerprint.pb", "keras_metadata.pb"):
        return Located(__name__, path.parent)
    folder = path.parent.parent if path.name.partition(".")[0] == "variables" and not path.is_dir() else path
    if _holds_model(folder):
        return Located(__name__, folder)
    versions = (
        [x for x in visible_entries(path) if x.name.isdecimal() and x.is_dir()] if path.is_dir() else []
    )
    # As TF Serving does. If the newest is incomplete, that is an error, and no reason to take an older one.
    return (
        Located(__name__, max(versions, key=lambda x: int(x.name)))
        if any(map(_holds_model, versions))
        else None
    )


def _holds_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _FILES)


def read(model: Located, job: Job) -> Source:
    folder = model.path
    file = next((folder / name for name in _FILES if (folder / name).is_file()), None)
    if file is None:
        raise ModelError(f"{folder} lacks saved_model.pb. Copy the whole SavedModel folder again.")
    saved, content = parse(file, SavedModel)
    meta = _choose_graph(saved.meta_graphs, job.recipe.tags)
    main_op = _main_op(meta)
    keys = sorted(name for name in meta.signature_def if not name.startswith("__saved_model"))
    functions = {} if keys else traced_functions(meta)
    key = choose_signature(keys := keys or sorted(functions), job.recipe.signature, "SavedModel")
    if key in functions:
        add_signature(meta, key, functions[key])
        content = saved.SerializeToString()
    inputs, outputs = ({}, {}) if key is None else _interface(meta.signature_def[key])
    ops = {node.name: node.op for node in meta.graph_def.node}
    if missing := [tensor for tensor in (*inputs.values(), *outputs.values()) if node_of(tensor) not in ops]:
        raise ModelError(f"{file} is damaged: its signature names {missing[0]}, which the graph lacks.")

    roots = None
    if has_calls := any(ops[node_of(tensor)] in kinds.CALLS for tensor in outputs.values()):
        # The other signatures and the save function would triple the graph and take the layers' names.
        used = [*inputs.values(), *outputs.values(), main_op, meta.saver_def.restore_op_name]
        roots = [name for name in (node_of(as_tensor(name)) for name in used) if name in ops]
        roots += [name for name, op in ops.items() if op in kinds.VARIABLES]
    graph, names = read_graph_def(meta.graph_def, roots)
    _bind_assets(graph, meta, assets := folder.absolute() / "assets")
    own = folder / "variables" / "variables"
    checkpoint = checkpoint_for(job, own if own.with_suffix(".index").is_file() else None)
    tags = list(meta.meta_info_def.tags)
    prefix = checkpoint.pattern if checkpoint else None
    original = SavedModelFolder(
        folder.absolute(), content, tags, key, prefix, has_added_call=key in functions
    )
    source = Source(f"SavedModel (TensorFlow {2 if has_calls else 1})", graph, original, names, assets=assets)
    source.inputs, source.outputs, source.signatures = _as_read(graph, inputs, outputs), outputs, keys
    source.lacks_signature = key is None and meta.HasField("object_graph_def")
    source.is_newer = is_newer(meta.graph_def)
    source.options |= {"signature", "tags"}
    with_variables(source, meta, checkpoint, job)
    if not job.recipe.checkpoint:
        source.chosen.clear()
    _load_captured(source, meta)
    source.chosen |= (
        {"version": folder.name} if folder.name.isdecimal() and folder.parent == job.recipe.model else {}
    )
    source.chosen |= {"tags": ",".join(tags) or "none"} if len(saved.meta_graphs) > 1 else {}
    source.chosen |= (
        {"function" if functions else "signature": key} if key and (functions or len(keys) > 1) else {}
    )
    if main_op in graph.nodes:
        apply_main_op(source, main_op, job.recipe.time_limit)
    return source


def _load_captured(source: Source, meta: Any) -> None:
    """A function may read variables that the graph's own restore op leaves out, as those of Keras 3."""
    graph, checkpoint = source.graph, source.checkpoint
    variables = set(graph.names_of(kinds.VARIABLES)) - source.loaders.keys()
    captured = {name: x for name, x in captures(meta).items() if name in variables} if variables else {}
    keys = keys_by_object(meta, checkpoint) if captured and checkpoint else {}
    for name, object_id in captured.items():
        if object_id in keys:
            source.loaders[name] = load_by_key(graph, graph.nodes[name], keys[object_id])


def _choose_graph(metas: Sequence[Any], tags: Sequence[str] | None) -> Any:
    """As TensorFlow does, by the whole set of tags. A Hub module's graph for inference has none."""
    by_tags = {frozenset(meta.meta_info_def.tags): meta for meta in reversed(metas)}
    likely = sorted(
        by_tags, key=lambda x: (x != {"serve"}, bool(x), "serve" not in x, "train" in x, sorted(x))
    )
    serving = [x for x in likely if "serve" in x]
    if tags is not None:
        wanted = frozenset(tag for text in tags for tag in text.replace(",", " ").split())
        if wanted in by_tags:
            return by_tags[wanted]
    elif len(likely) == 1 or likely[0] in ({"serve"}, set()) or len(serving) == 1:
        return by_tags[likely[0]]
    problem = (
        "several graphs and no default" if tags is None else f"no graph with just the tags {','.join(tags)}"
    )
    choices = [Choice(("--tag", ",".join(sorted(x))), "" if x else "the untagged graph") for x in likely]
    raise RequestError(f"The SavedModel has {problem}. Choose:", choices=choices)


def _main_op(meta: Any) -> str:
    """The node that TensorFlow runs once it has restored the variables, or ""."""
    names = [info.name for info in meta.signature_def[_INIT].outputs.values()]
    for key in ("saved_model_main_op", "legacy_init_op"):
        names += meta.collection_def[key].node_list.value
    return node_of(as_tensor(next(iter(names), "")))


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


def _as_read(graph: Graph, inputs: dict[str, str], outputs: dict[str, str]) -> dict[str, str]:
    """An input may be a copy that was made only to give it a name, while the model reads the original."""
    read, found = graph.behind(outputs.values()), dict(inputs)
    for name, tensor in inputs.items():
        for _ in graph.nodes:
            if (node := graph.producer(tensor)).name in read or node.op != "Identity":
                break
            tensor = node.inputs[0]
        is_open = node.op == "Placeholder" or node.op in kinds.PIPELINES
        if is_open and node.name in read and tensor not in found.values():
            found[name] = tensor
    return found


def _bind_assets(graph: Graph, meta: Any, folder: Path) -> None:
    """Point each asset's tensor at its file in this folder, wherever the model was written."""
    packed = meta.collection_def["saved_model_assets"].any_list.value
    paths = {
        as_tensor(asset.tensor_info.name): bytes(folder / PureWindowsPath(asset.filename).name)
        for asset in meta.asset_file_def or [AssetFileDef.FromString(item.value) for item in packed]
    }
    for tensor, path in paths.items():
        graph.const(node_of(tensor), path, DType.string)
    # TensorFlow 2 hands the path on through a variable.
    holders = {
        graph.origin(node.inputs[0]).name: tensor
        for node in graph.nodes.values()
        if node.op == "AssignVariableOp" and (tensor := graph.origin(node.inputs[1]).output) in paths
    }
    for node in list(graph.nodes.values()) if holders else ():
        if node.op == "ReadVariableOp" and (holder := graph.origin(node.inputs[0]).name) in holders:
            graph.const(node.name, paths[holders[holder]], DType.string)
