"""Writes plain TensorFlow ops and loops at a site, with their type attributes filled in."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tfgraft.graph.ir import Graph, Node, make_node, node_of, placeholder
from tfgraft.graph.signature import dtype_of
from tfgraft.judge.original.intended import Site
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import op_def


class Ops:
    """`tf.AddV2(x, 1)` adds a node and returns its first output.

    A number takes the type of the op's other operands, or else int32. A body may read the tensors round it.
    """

    def __init__(self, site: Site, outer: "Ops | None" = None) -> None:
        self.site, self._outer = site, outer
        self._captured: dict[str, str] = {}

    def __getattr__(self, op: str) -> Callable[..., str]:
        return partial(self._add, op)

    def _add(self, op: str, *given: Any, **attrs: Any) -> str:
        ports = list(zip(op_def(op).input_arg, given, strict=True))
        groups = [(port, list(x) if port.number_attr else [x]) for port, x in ports]
        for port, group in groups:
            if port.number_attr:
                attrs[port.number_attr] = len(group)
            if port.type_attr and (tensors := [x for x in group if isinstance(x, str)]):
                attrs[port.type_attr] = self.dtype(tensors[0])
        inputs = []
        for port, group in groups:
            dtype = attrs.setdefault(port.type_attr, DType.int32) if port.type_attr else DType(port.type)
            inputs += [self._own(x) if isinstance(x, str) else self.site.constant(x, dtype) for x in group]
        return self.site.add(op, *inputs, **attrs)

    def _own(self, tensor: str) -> str:
        if self._outer is None or node_of(tensor) in self.site.scope.nodes:
            return tensor
        if tensor not in self._captured:
            self._captured[tensor] = self._argument(self._outer.dtype(tensor))
        return self._captured[tensor]

    def _argument(self, dtype: DType) -> str:
        self.site.scope.args.append(self.site.keep(placeholder("", dtype, None)))
        return self.site.scope.args[-1]

    def dtype(self, tensor: str) -> DType:
        return dtype_of(self.site.scope, self._own(tensor))

    def at(self, x: str, index: Any, axis: int = 0) -> str:
        return self.GatherV2(x, index, axis)

    def sizes(self, x: str, rank: int) -> list[str]:
        return [self.at(self.Shape(x), axis) for axis in range(rank)]

    def loop(self, count: str, state: Sequence[str], step: Callable[..., Sequence[str]]) -> list[str]:
        """`state = step(ops, i, *state)` for each `i` below `count`. Shapes may change."""
        name = node_of(start := self.site.constant(0))
        body, test = (Ops(Site(Graph(), f"{name}/{part}:0"), self) for part in ("body", "test"))
        index, limit, *carried = (body._argument(self.dtype(x)) for x in (start, count, *state))
        results = [body.AddV2(index, 1), limit, *step(body, index, *carried), *body._captured.values()]
        body.site.scope.results = list(map(body.Identity, results))
        inputs = list(map(self._own, (start, count, *state, *body._captured)))
        dtypes = list(map(self.dtype, inputs))
        test.site.scope.results = [test.Less(*[test._argument(dtype) for dtype in dtypes][:2])]
        loop: Node = make_node("", "While", *inputs, T=dtypes, output_shapes=[None] * len(dtypes))
        loop.bodies = {"cond": test.site.scope, "body": body.site.scope}
        name = node_of(self.site.keep(loop))
        return [f"{name}:{2 + port}" for port in range(len(state))]

    def scan(self, count: str, state: Sequence[str], step: Callable[..., Sequence[str]]) -> list[str]:
        """As `loop`, but `step` gives one more result, of its first one's type. Those are returned stacked."""
        kind = {"element_dtype": self.dtype(state[0])}

        def collect(tf: Ops, index: str, rows: str, *carried: str) -> list[str]:
            *new, row = step(tf, index, *carried)
            return [tf.TensorListPushBack(rows, row), *new]

        rows, *final = self.loop(count, [self.EmptyTensorList(-1, -1, **kind), *state], collect)
        return [*final, self.TensorListStack(rows, -1, **kind)]
