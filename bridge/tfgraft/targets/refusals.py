"""Why a target cannot have its file, by node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tfgraft.errors import Choice, UnsupportedError, each, some
from tfgraft.request.notation import Dim, format_shape

if TYPE_CHECKING:
    from tfgraft.targets.target import Target
    from tfgraft_passes.targets.obstacles import Obstacle


class NeedsFixedSizesError(UnsupportedError):
    """The runtime can run the model once the sizes of its inputs are fixed: the first axis, or else all."""

    is_batch_enough = False

    def offer(self, inputs: Mapping[str, tuple[Sequence[Dim] | None, Sequence[int]]]) -> None:
        """`inputs` holds each one's declared shape, and that of a sample."""
        texts = []
        for name, (declared, sample) in inputs.items():
            dims: list[Dim] = list(declared if declared and self.is_batch_enough else sample)
            if dims and not (declared and isinstance(declared[0], int)):
                dims[0] = 1 if len(dims) > 1 else sample[0]
            texts.append(name + format_shape(tuple(dims)) * bool(dims))
        means = "one sample at a time" if self.is_batch_enough else "the sizes of the first sample"
        self.choices = [Choice(each("--input", texts), means)]


def by_node(obstacles: Sequence[Obstacle]) -> list[str]:
    nodes: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for obstacle in obstacles:
        nodes[obstacle.op, obstacle.reason][obstacle.node] = None
    return [f"  {op} at {some(list(names))}: {reason}" for (op, reason), names in nodes.items()]


def refusal(obstacles: Sequence[Obstacle], target: Target, runtime: str = "") -> UnsupportedError:
    return no_form(obstacles, runtime or target.title, f"--target {target.name}")


def no_form(obstacles: Sequence[Obstacle], runtime: str, flag: str) -> UnsupportedError:
    return UnsupportedError(
        f"These nodes have no form for {runtime}:",
        *by_node(obstacles),
        f"Cut them off with --output or --input and do that part in your own code, or drop {flag}.",
    )


def opset_refusal(obstacles: Sequence[Obstacle], opset: int) -> UnsupportedError:
    needed = max(obstacle.opset for obstacle in obstacles)
    return UnsupportedError(
        f"These nodes have no form at opset {opset}:",
        *by_node(obstacles),
        "Cut them off with --output or --input, or add:",
        choices=[Choice(("--opset", str(needed)), "the oldest opset that has them")],
    )
