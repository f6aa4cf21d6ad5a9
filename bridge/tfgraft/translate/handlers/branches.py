"""Conditionals. Their arguments become references to the outer scope."""

from collections.abc import Callable
from typing import Any

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.composite import parts_of, rebuilt
from tfgraft.translate.control.lists import Recording, in_form_of
from tfgraft.translate.driver import Driver
from tfgraft.translate.inference import Type
from tfgraft.translate.registry import COMPLEX_HANDLERS, handles
from tfgraft.translate.tensor import Tensor
from tfgraft_passes.shapes.node import common_shape


def truth(x: Tensor) -> Tensor:
    """TensorFlow's reading of any tensor as a condition."""
    if x.shape is not None and x.rank:
        return x.apply("Size") > 0
    return (x if x.dtype.kind == "b" else ~x.equals(0)).scalar()


def _choose(b: Driver, condition: Tensor, *branches: Callable[[], list[Any]]) -> list[Any]:
    if condition.value is not None:
        return branches[0 if condition.value else 1]()
    scopes, results = [], []
    for branch in branches:
        with b.subgraph() as scope:
            results.append(branch())
        scopes.append(scope)
    for scope, own, other in zip(scopes, results, results[::-1], strict=True):
        with b.subgraph(scope):
            own[:] = map(in_form_of, own, other)
        b.close(scope, [part for value in own for part in parts_of(value)])
    if any(type(x) is not type(y) or isinstance(x, Recording) for x, y in zip(*results, strict=True)):
        raise CannotTranslateError("its branches return different kinds of list")
    pairs = zip(scopes[0].outputs, scopes[1].outputs, strict=True)
    types = [Type(x.dtype, common_shape(x.shape, y.shape)) for x, y in pairs]
    outputs = b.raw("If", [condition], types, {"then_branch": scopes[0], "else_branch": scopes[1]})
    b.main = b.scope.ops[-1]
    return rebuilt(results[0], outputs)


@handles("If StatelessIf")
@handles("If StatelessIf", COMPLEX_HANDLERS)
def conditional(b: Driver, condition: Tensor, *arguments: Any) -> list[Any]:
    yes, no = b.node.bodies["then_branch"], b.node.bodies["else_branch"]
    return _choose(b, truth(condition), lambda: b.run(yes, arguments), lambda: b.run(no, arguments))


@handles("Case StatelessCase")
@handles("Case StatelessCase", COMPLEX_HANDLERS)
def case(b: Driver, index: Tensor, *arguments: Any) -> list[Any]:
    bodies = [b.node.bodies[f"branches/{i}"] for i in range(len(b.node.bodies))]
    chosen = (index < 0).where(len(bodies), index)  # any index out of range runs the last branch

    def among(first: int, stop: int) -> list[Any]:
        if stop - first == 1:
            return b.run(bodies[first], arguments)
        middle = (first + stop) // 2
        return _choose(b, chosen < middle, lambda: among(first, middle), lambda: among(middle, stop))

    return among(0, len(bodies))
