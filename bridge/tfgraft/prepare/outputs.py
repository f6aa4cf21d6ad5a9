"""Finds the outputs of a graph that declares none."""

from tfgraft.errors import Choice, RequestError, each, some
from tfgraft.graph.ir import Graph, short
from tfgraft.prepare.evidence import objectives
from tfgraft.prepare.heads import finished, generator_layers, scaled, weights_of
from tfgraft.prepare.inputs import final_states
from tfgraft.prepare.output_search import MOST_CANDIDATES, Search, is_for_a_loss, is_named


def find_outputs(graph: Graph, given_inputs: list[str]) -> list[str]:
    search = Search(graph, given_inputs)
    found = _predictions(search)
    if following := search.next_states(found):
        plain, stepwise = (each("--output", map(short, tensors)) for tensors in (found, found + following))
        raise RequestError(
            f"The graph has an optional input whose next value seems to be {some(list(map(short, following)))}. "
            "Add one of:",
            choices=[
                Choice(stepwise, "to pass the state in and out"),
                Choice(plain, "to start afresh on each call"),
            ],
        )
    return found + [x for x in final_states(graph, found) if x not in found]


def _predictions(search: Search) -> list[str]:
    """The ends of the graph, leaving out losses, gradients, summaries and savers."""
    ends = search.ends()
    if not search.is_training and 0 < len(ends) <= MOST_CANDIDATES:
        return [node.output for node in ends]
    generator = generator_layers(search.graph, search.body) if len(objectives(search.graph)) > 1 else set()
    trained = generator or search.trained_layers()
    own = search.own_ends(ends, trained)
    covered = weights_of(search.graph, search.last_layers(node.name for node in own))
    rest = (
        set() if generator and own else {x for x in trained if not weights_of(search.graph, [x]) <= covered}
    )
    heads = search.heads(rest, bool(generator))
    models = search.by_inputs(own + heads) if heads or not rest else []
    if (
        len(models) == 1
        and len(models[0]) <= MOST_CANDIDATES
        and not (heads and search.has_rivals(heads, own, bool(generator)))
    ):
        return [node.output for node in dict.fromkeys((*models[0], *search.on_the_way(models[0])))]
    last = search.last_tensors()
    layers = trained or search.last_layers(node.name for node in (*ends, *last))
    last = last if search.meetings or not search.is_training else []
    done = [finished(search.graph, x, search.body) for x in search.model if x.name in layers]
    named = [x for x in search.model if is_named(x)][::-1]
    found = [*search.joins(), *(scaled(search.graph, x, search.body) for x in done), *done]
    found += [*(x for model in models for x in model), *ends, *named[:2], *last, *named[:4]]
    likely = [
        model for model in models[::-1] if len(models) + len(model) > 2 and len(model) <= MOST_CANDIDATES
    ]
    likely += [[node] for node in sorted(map(search.before_flattening, found), key=is_for_a_loss)]
    flags = dict.fromkeys(each("--output", (node.name for node in model)) for model in likely)
    advice = "Name them; the likely ones are:" if likely else "Name them with --output."
    raise RequestError(
        f"The graph does not make clear which tensors are its outputs. {advice}",
        choices=list(map(Choice, flags))[:MOST_CANDIDATES],
    )
