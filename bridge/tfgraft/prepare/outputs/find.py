"""Puts the outputs together, and asks where the graph holds models with different inputs."""

from dataclasses import dataclass, field
from itertools import islice

from tfgraft.errors import Choice, ModelError, RequestError, each, some
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, node_of, port_of, short
from tfgraft.graph.signature import output_dtypes
from tfgraft.prepare.evidence import training_steps
from tfgraft.prepare.inputs import declared_shape, final_states, is_state
from tfgraft.prepare.outputs import kept
from tfgraft.prepare.outputs.flow import Flow
from tfgraft.prepare.outputs.heads import find_heads
from tfgraft.prepare.outputs.objectives import ends_in_a_rating, find_objectives
from tfgraft.prepare.outputs.trained import MOST_OUTPUTS, Model, Trained
from tfgraft.request.notation import format_shape
from tfgraft.runtimes.contrib_ops import DETECTION
from tfgraft.sources.source import Source
from tfgraft_passes.records import Skip

_ACTIVATIONS = {"Sigmoid", "Softmax", "Tanh", "Relu"}


@dataclass
class Found:
    """`inputs` are tensors that the graph makes itself. `left` names what else the user might have wanted."""

    outputs: list[str]
    inputs: list[str] = field(default_factory=list)
    left: list[Skip] = field(default_factory=list)


def find_outputs(source: Source, graph: Graph, given_inputs: list[str]) -> Found:
    flow = Flow(graph, given_inputs)
    if not flow.fetchable:
        raise ModelError(
            "The file holds no forward graph: nothing in it is computed from an input. Build the model in Python, "
            "restore these values, and pass it to tfgraft.convert. `tfgraft get` reads the stored values."
        )
    objectives = find_objectives(source, flow)
    heads = {objective: find_heads(flow, objective) for objective in objectives}
    left: list[Skip] = []
    others: list[Choice] = []
    if any(heads.values()):
        trained = Trained(source, flow, heads)
        models, left = trained.models(), trained.left
        models += [flow.loose_ends] if ends_in_a_rating(flow) else []
        others = _uses_of_a_latent(flow, models[0], {head.layer for head in trained.heads})
    elif training_steps(flow) and (ends := [x for x in flow.loose_ends if x in flow.per_sample]):
        models = _networks_apart(flow, ends) or [ends]
    elif training_steps(flow):  # with no loss to go by, any layer may be the last
        models = [[x] for x in flow.fetchable if flow.nodes[x].op in _ACTIVATIONS]
        models += [[x] for x in reversed(flow.fetchable) if x in flow.layers]
        others = [_choice(flow, model) for model in models[:1]]
    else:
        ends = flow.loose_ends or list(flow.fetchable)[-1:]
        models = [ends] if len(ends) <= MOST_OUTPUTS else [[x] for x in kept.without_repeats(flow, ends)]
        if flow.nodes_of(kinds.VARIABLES):  # whoever froze a graph chose its ends
            models = [*_networks_apart(flow, ends), *models]
    models = list({tuple(model): model for model in models}.values())
    if len(models) == 1 and not others and any(heads.values()):
        _ask_about_labels(flow, models[0])
    if others or len(models) != 1 or len(models[0]) > MOST_OUTPUTS:
        choices = [*others, *(_choice(flow, model) for model in models[: MOST_OUTPUTS + 1])]
        advice = "Name them; the likely ones are:" if choices else "Name them with --output."
        raise RequestError(
            f"The graph does not make clear which tensors are its outputs. {advice}",
            choices=dict.fromkeys(choices),
        )
    # All four results of Lite's detection op belong together.
    ports = {name: 4 if flow.nodes[name].op == DETECTION else 1 for name in models[0]}
    outputs = [f"{name}:{port}" for name, count in ports.items() for port in range(count)]
    _ask_about_state(flow, outputs)
    outputs += [x for x in final_states(graph, outputs) if x not in outputs]
    return Found(outputs, [x for x in flow.made if x in flow.needs(models[0])], left)


def _networks_apart(flow: Flow, ends: list[str]) -> list[Model]:
    """The ends of each network that shares no input with another, as an agent and its target network do."""
    groups: list[Model] = []
    for name in filter(flow.per_sample.__contains__, ends):
        joined = [group for group in groups if flow.needs(group) & flow.needs([name])]
        groups = [x for x in groups if x not in joined] + [[*(x for group in joined for x in group), name]]
    return [group for group in groups if len(group) <= MOST_OUTPUTS] if len(groups) > 1 else []


def _uses_of_a_latent(flow: Flow, model: Model, judged: set[str]) -> list[Choice]:
    """A variational autoencoder is trained whole, but mostly used by halves: to generate, or to encode.

    Its loss reads the latent's own layer, as one of the `judged`. Under mere noise, it does not.
    """
    for latent in flow.part(f"{name}:0" for name in model).nodes_of(("Add", "AddV2")):
        means = [
            x for x in map(node_of, latent.inputs) if x in flow.per_sample and not kept.is_drawn(flow, x)
        ]
        decoded = (
            [x for x in model if latent.name in flow.upstream(flow.last_layers(x))] if len(means) == 1 else []
        )
        is_inner = set(map(node_of, latent.inputs)) <= flow.per_sample & flow.fetchable.keys()
        if decoded and is_inner and flow.last_layers(means[0]) & judged:
            return [_choice(flow, decoded, latent.output), _choice(flow, means)]
    return []


def _choice(flow: Flow, model: Model, cut: str | None = None) -> Choice:
    """`cut` is an inner tensor that becomes an input."""

    def described(tensor: str) -> str:
        shape = declared_shape(flow, tensor)
        return "any shape" if shape is None else format_shape(shape)

    read = set(
        flow.read_by(flow.upstream(model, stop=lambda x: x.output == cut).keys() - {node_of(cut or "")})
    )
    inputs = [*filter(None, [cut]), *sorted(flow.needs(model) & read)]
    shapes = some([described(f"{name}:0") for name in model])
    needed = some([f"{short(x)} {described(x)}" for x in inputs])
    flags = each("--input", (short(x) for x in inputs if x in (cut, *flow.made))) + each("--output", model)
    return Choice(flags, f"{shapes}, from {needed}")


def _ask_about_labels(flow: Flow, model: Model) -> None:
    """A decoder that was only built for training reads the right answer, where in use it would read its own.

    A language model learns from its own input too, but has no other that it could answer, only a state.
    """
    lookups = (x for x in flow.nodes_of(kinds.GATHERS) if x.name in flow.weighted)
    tokens = {flow.origin(x.inputs[1]).output for x in lookups}  # which may have one input for each step
    data = {x for x in flow.needs(model) if x in tokens or len(declared_shape(flow, x) or ()) > 1}
    losses = (x for x in map(flow.nodes.__getitem__, flow.data) if "CrossEntropy" in x.op)
    labels = data & {x for loss in losses for x in flow.raw_inputs(loss.inputs[1])}
    classes = sorted(x for x in labels if output_dtypes(flow.producer(x))[port_of(x)].is_integer)
    questions = [x for x in data - labels if flow.producer(x).op != "PlaceholderWithDefault"]
    if classes and questions and not final_states(flow, [f"{name}:0" for name in model]):
        raise RequestError(
            f"The graph predicts only as in training: it reads {some(list(map(short, classes)))}, the right answer, "
            "and would give nonsense for a dummy. Export the graph that is built for inference, and give it as the "
            "model, with --checkpoint. To take this one, and feed its predictions back step by step, add:",
            choices=[_choice(flow, model)],
        )


def _ask_about_state(flow: Flow, outputs: list[str]) -> None:
    """An optional input may be a state whose next value the author only named."""
    following: list[str] = []
    for state in flow.part(outputs).nodes_of({"PlaceholderWithDefault"}):
        if not is_state(flow, state, outputs):
            named = (x.output for x in reversed(flow.fetchable.values()) if kept.is_named(x))
            following += islice((x for x in named if is_state(flow, state, [x])), 1)
    if following:
        plain, stepwise = (
            each("--output", map(short, tensors)) for tensors in (outputs, outputs + following)
        )
        raise RequestError(
            f"The graph has an optional input whose next value seems to be {some(list(map(short, following)))}. "
            "Add one of:",
            choices=[
                Choice(stepwise, "to pass the state in and out"),
                Choice(plain, "to start afresh on each call"),
            ],
        )
