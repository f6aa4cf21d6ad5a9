"""Which weights are meant, where training kept a moving average beside each."""

from collections.abc import Iterator

import numpy as np

from tfgraft.errors import Choice, RequestError, some
from tfgraft.graph import kinds
from tfgraft.sources.source import Source
from tfgraft_passes.records import Edit, Skip


def weights_used(source: Source, variables: list[str], is_averaged: bool | None) -> Iterator[Edit | Skip]:
    """A graph without the averages is one for evaluation, whose Saver settles it. So does a signature."""
    if (checkpoint := source.checkpoint) is None:
        return
    keys = checkpoint.shapes.keys() & source.graph.nodes.keys()
    names = sorted(name for name in variables if name + kinds.AVERAGE_SUFFIX in keys)

    def differs(name: str) -> bool:
        value = source.stored_value(name)
        return value is not None and not np.array_equal(value, checkpoint.read(name + kinds.AVERAGE_SUFFIX))

    if names and is_averaged:
        yield Edit("weights", some(names, 2), "last values", "moving averages")
    elif names and is_averaged is None and not source.outputs and any(map(differs, names)):
        raise RequestError(
            f"The checkpoint holds both the last values and the moving averages of {some(names, 2)}. Add one of:",
            choices=[
                Choice(("--averaged-weights",), "the averages, which evaluation scripts usually restore"),
                Choice(("--no-averaged-weights",), "the values at the last step of training"),
            ],
        )
    elif names:
        yield Skip(some(names, 2), "the checkpoint holds their averages too; --averaged-weights uses those")
