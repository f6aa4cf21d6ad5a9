"""The order of the repairs, from a source's graph to a frozen inference graph."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import tensorflow as tf

from tfgraft import limits
from tfgraft.errors import ModelError, RequestError
from tfgraft.graph import kinds
from tfgraft.graph.edits import cut, drop_orphaned_updates, pin
from tfgraft.graph.effects import confine, require_safe
from tfgraft.graph.ir import Array, Graph, node_of, short
from tfgraft.graph.names import find_tensor
from tfgraft.graph.signature import dtype_of
from tfgraft.plan import Input, Plan
from tfgraft.prepare import inputs as find
from tfgraft.prepare.batch_norm import restore_statistics
from tfgraft.prepare.branches import prune_branches, trim_bundles
from tfgraft.prepare.bypass import bypass_layers
from tfgraft.prepare.coin_flips import flatten_coin_flips
from tfgraft.prepare.freeze import drop_control_edges, freeze, read_tables, require_values
from tfgraft.prepare.outputs import data_nodes, find_outputs
from tfgraft.prepare.shapes import apply_shapes
from tfgraft.prepare.state import expose_state, freeze_quantisation_ranges, reseeded_noise
from tfgraft.prepare.switches import pin_switches
from tfgraft.prepare.upsampling import raise_upsampling
from tfgraft.recipe import Recipe
from tfgraft.source.model import Source
from tfgraft.specs import Dim
from tfgraft_passes.records import Edit, Skip


@dataclass
class Prepared:
    """`inputs` and `outputs` name tensors of `graph`; `plan` names those of the source's graph."""

    graph: Graph
    plan: Plan
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    tables: dict[str, tuple[Array, Array]] = field(default_factory=dict)
    skipped: list[Skip] = field(default_factory=list)
    # The random ops whose seed is a variable, and so moves on with each call.
    reseeded: set[str] = field(default_factory=set)
    stored_shapes: dict[str, tuple[Dim, ...] | None] = field(default_factory=dict)

    def record(self, records: Iterable[Edit | Skip]) -> None:
        for item in records:
            self.skipped.append(item) if isinstance(item, Skip) else self.plan.edits.append(item)


def prepare(
    source: Source,
    recipe: Recipe,
    *,
    data_ranks: Mapping[str, int] | None = None,
    load_weights: bool = True,
) -> Prepared:
    """`data_ranks` are those of the user's samples, for inputs with no recorded shape."""
    if not source.graph.nodes:
        raise ModelError(
            "This checkpoint holds values but no graph. Give its .meta file or graph.pbtxt as MODEL, with "
            "--checkpoint; or build the model in Python, restore it, and pass it to tfgraft.convert."
        )
    graph = source.graph.copy()
    done = Prepared(graph, Plan())
    asked = _settle_interface(source, recipe, done)
    outputs = list(done.outputs.values())
    done.record(bypass_layers(graph, recipe.bypass, outputs))
    done.record(flatten_coin_flips(graph, outputs))
    piped = _cut_pipelines(source, done)
    if not recipe.keep_batch_stats:
        data = data_nodes(graph, [node_of(tensor) for tensor in done.inputs.values()])
        done.record(restore_statistics(source, graph, outputs, data))
    done.record(freeze_quantisation_ranges(graph, outputs))
    _keep_inference_path(source, done)
    done.reseeded = reseeded_noise(graph)
    if load_weights:
        require_values(source, graph)
        done.tables = read_tables(source, graph, recipe.time_limit)
    freeze(source, graph, load_weights)
    _settle_shapes(done, asked, piped, data_ranks or {})
    if recipe.resize:
        done.record(raise_upsampling(graph))
    graph.prune([*done.inputs.values(), *done.outputs.values()])
    return done


def _settle_interface(source: Source, recipe: Recipe, done: Prepared) -> dict[str, tuple[Dim, ...]]:
    """Apply --input, --set and --output, and pin the switches. Returns the shapes asked for."""
    graph, asked = done.graph, {}
    aliases = source.outputs | source.inputs
    names = {tensor: name for name, tensor in aliases.items()}
    specs = {find_tensor(graph, spec.name, aliases, "--input"): spec for spec in recipe.input_specs}
    settings = {find_tensor(graph, name, aliases, "--set"): value for name, value in recipe.set.items()}
    chosen = [
        (name, find_tensor(graph, name, source.inputs | source.outputs, "--output"))
        for name in recipe.outputs
    ]
    for tensor in settings.keys() & specs.keys():
        raise RequestError(f"{short(tensor)} is given to both --input and --set. Drop one.")
    for tensor, spec in specs.items():
        name = names.get(tensor) or short(spec.name)
        _add_input(source, done, name, tensor)
        if spec.shape is not None:
            asked[name] = spec.shape
    for tensor, value in settings.items():
        pin(graph, tensor, value)
        claim = {"tensor": tensor, "value": value}
        done.record([Edit("set", short(tensor), "as stored", f"set to {str(value).lower()}", claim=claim)])
    done.outputs = {names.get(tensor) or short(name.strip()): tensor for name, tensor in chosen} or dict(
        source.outputs
    )
    done.outputs = done.outputs or {short(x): x for x in find_outputs(graph, list(done.inputs.values()))}
    done.plan.outputs = dict(done.outputs)
    outputs, given = list(done.outputs.values()), set(done.inputs.values())

    done.record(pin_switches(graph, outputs, given | settings.keys(), recipe.keep_dropout))
    pinned = {edit.claim["tensor"] for edit in done.plan.edits_of("switch", "set")}
    is_whole = not specs or all(tensor in source.inputs.values() for tensor in specs)
    needed = graph.upstream(map(node_of, outputs))
    for name, tensor in source.inputs.items():
        is_example = (
            any(node.op in kinds.PIPELINES for node in needed.values())
            and dtype_of(source.graph, tensor) == tf.string
        )
        is_used = node_of(tensor) in needed or (is_whole and not chosen)
        if tensor not in specs and tensor not in pinned and is_used and not is_example:
            _add_input(source, done, name, tensor)
    done.record(find.use_defaults(graph, outputs, given))
    prune_branches(graph)
    for name, tensor in done.outputs.items():
        if node_of(tensor) not in graph.nodes:
            raise RequestError(f"Output {name} is computed only in training. Choose another, or use --set.")
    trim_bundles(graph, outputs)
    needed = graph.upstream(map(node_of, outputs))
    for tensor, spec in specs.items():
        name = names.get(tensor) or short(spec.name)
        if node_of(done.inputs[name]) not in needed and tensor not in source.inputs.values():
            raise RequestError(
                f"--input {spec.name}: no output depends on that tensor. Drop it, or add an --output."
            )
    return asked


def _add_input(source: Source, done: Prepared, name: str, tensor: str) -> None:
    stored = done.graph if done.graph.producer(tensor).op == "Placeholder" else source.graph
    dtype, shape = dtype_of(stored, tensor), find.declared_shape(stored, tensor)
    op = source.graph.producer(tensor).op
    done.inputs[name] = cut(done.graph, tensor, shape)
    done.plan.inputs[name] = Input(tensor, dtype.name, shape)
    if op not in kinds.PLACEHOLDERS and tensor not in source.inputs.values():
        done.record([Edit("input", short(tensor), op, "an input")])


def _cut_pipelines(source: Source, done: Prepared) -> list[str]:
    """Every placeholder and pipeline tensor still read becomes an input. Returns the latter's names."""
    for tensor in find.open_tensors(done.graph, list(done.outputs.values())):
        if tensor not in done.inputs.values():
            _add_input(source, done, short(tensor), tensor)
    stored = {name: source.graph.producer(port.tensor).op for name, port in done.plan.inputs.items()}
    return [name for name, op in stored.items() if op in kinds.PIPELINES and not op.startswith("Decode")]


def _keep_inference_path(source: Source, done: Prepared) -> None:
    """Drop summaries, asserts, savers, losses, gradients and updates."""
    graph, inputs = done.graph, list(done.inputs.values())
    drop_orphaned_updates(graph)
    repaired = {
        name for edit in done.plan.edits_of("batch_norm") for pair in edit.claim["pairs"] for name in pair[2]
    }
    confine(graph, [*inputs, *done.outputs.values()], lambda node: node.name in repaired)
    known_inputs, known_outputs = set(done.plan.inputs), set(done.plan.outputs)
    done.record(expose_state(source, graph, done.plan))
    done.inputs |= {name: port.tensor for name, port in done.plan.inputs.items() if name not in known_inputs}
    done.outputs |= {name: tensor for name, tensor in done.plan.outputs.items() if name not in known_outputs}
    drop_control_edges(graph, [*done.inputs.values(), *done.outputs.values()])
    require_safe(graph)


def _settle_shapes(
    done: Prepared, asked: dict[str, tuple[Dim, ...]], piped: list[str], data_ranks: Mapping[str, int]
) -> None:
    graph = done.graph
    working = Plan(
        {name: replace(port, tensor=done.inputs[name]) for name, port in done.plan.inputs.items()},
        done.outputs,
    )
    for name, port in working.inputs.items():
        shape = port.shape
        if name in asked:
            shape = (None,) * len(asked[name]) if shape is None else shape
        elif shape is not None:
            shape = find.with_channels(graph, port.tensor, shape) if None in shape[1:] else shape  # type: ignore[arg-type]
        elif port.dtype == "bool" or find.only_scales_noise(graph, port.tensor):
            shape = ()
        elif (rank := data_ranks.get(name, data_ranks.get(""))) is not None:
            shape = find.with_channels(graph, port.tensor, (None,) * rank)
        else:
            shape = find.discover_shape(graph, port.tensor, name, list(done.outputs.values()))
        working.inputs[name] = replace(port, shape=shape)
        graph.producer(port.tensor).set(shape=tf.TensorShape(shape))
    stored = {name: port.shape for name, port in working.inputs.items()}
    done.record(apply_shapes(graph, working, asked, piped))
    for name, port in working.inputs.items():
        limits.check_size(f"Input {name}", port.shape or (), limits.MAX_INPUT_ELEMENTS)
        done.plan.inputs[name] = replace(done.plan.inputs[name], shape=port.shape)
    done.stored_shapes = stored
