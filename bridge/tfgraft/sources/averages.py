"""The moving averages of weights that a training checkpoint may hold beside the weights themselves."""

from tfgraft.errors import RequestError
from tfgraft.graph import kinds
from tfgraft.sources.checkpoint import add_assignment, add_restore
from tfgraft.sources.model import Source

# The key under which `tf.train.ExponentialMovingAverage` saves each one.
_SUFFIX = "/ExponentialMovingAverage"


def averaged_variables(source: Source) -> list[str]:
    """The variables whose average a training graph keeps in a variable of its own."""
    keys, graph = source.checkpoint.shapes if source.checkpoint and source.loaders else {}, source.graph
    return [name for name in source.loaders if name + _SUFFIX in keys and name + _SUFFIX in graph.nodes]


def load_averages(source: Source) -> None:
    """Restore each variable from its average, as an evaluation graph's Saver would."""
    graph, keys = source.graph, source.checkpoint.shapes if source.checkpoint else {}
    averaged = [x for x in graph.nodes.values() if x.op in kinds.VARIABLES and x.name + _SUFFIX in keys]
    if not averaged:
        raise RequestError(
            f"--averaged-weights: the model's checkpoint holds no key that ends in {_SUFFIX}. Drop the flag."
        )
    for variable in averaged:
        value = add_restore(
            graph, f"{variable.name}/average", variable.name + _SUFFIX, variable.attr("dtype")
        )
        source.loaders[variable.name] = graph.nodes[add_assignment(graph, variable, value)]
    source.open_untouched = None
