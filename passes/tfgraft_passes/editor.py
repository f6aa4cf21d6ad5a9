"""A small engine for rewrite rules: one forward sweep, with constant-time edits."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.graphs import Names, scopes, subgraphs, tidy, walk
from tfgraft_passes.origins import helper, is_helper, origin_of, swap_names
from tfgraft_passes.records import LOG, PassError
from tfgraft_passes.shapes.infer import Inference
from tfgraft_passes.tensors import Array, is_standard, is_static

# An array becomes a constant, and None an omitted input.
Operand: TypeAlias = gs.Tensor | Array | np.generic | None
Step: TypeAlias = Callable[..., gs.Tensor]
_MOST_REWRITES = 10_000  # at one place in the graph; more means that two rules undo each other


@dataclass(frozen=True)
class Rule:
    """Looks at a node of one of `ops` (any, if empty) and says whether it changed the graph."""

    ops: frozenset[str]
    apply: Callable[[gs.Node, "Editor"], bool]


def rule(*ops: str) -> Callable[[Callable[[gs.Node, "Editor"], bool]], Rule]:
    return lambda function: Rule(frozenset(ops), function)


@contextmanager
def editing(graph: gs.Graph) -> Iterator["Editor"]:
    """Open `graph` for sweeps. Meanwhile, ask the editor and not a tensor for its neighbours."""
    tidy(graph)
    editor = Editor(graph)
    yield editor
    editor.shapes.finish()
    tidy(graph)


def rewrite(graph: gs.Graph, *rules: Rule) -> None:
    with editing(graph) as editor:
        editor.sweep(*rules)


class Editor:
    """Keeps shapes, names and uses up to date, and drops a node once nothing reads it."""

    def __init__(self, graph: gs.Graph) -> None:
        self.graph = graph
        self.opset: int = graph.opset
        self.shapes = Inference(graph)
        self.notes: dict[Any, Any] = {}  # for rules; emptied before each sweep
        self.changed = False
        self._scope = graph
        self._origin = ""  # of the node that the rules are looking at
        self._added: list[gs.Node] = []
        self._shapes_are_stale = False
        self._producers: dict[int, gs.Node] = {}
        self._readers: dict[int, dict[int, tuple[gs.Node, list[int]]]] = {}  # and at which inputs
        self._scopes: dict[int, gs.Graph] = {}  # of each living node
        self._results = {id(tensor) for scope in scopes(graph) for tensor in scope.outputs}
        nodes = list(walk(graph))
        tensors = [t for node in nodes for t in (*node.inputs, *node.outputs)] + graph.inputs
        self._tensor_names = Names(tensor.name for tensor in tensors)
        self._node_names = Names(node.name for node in nodes)
        for scope in scopes(graph):
            for node in scope.nodes:
                self._link(node, scope)

    def producer(self, tensor: gs.Tensor | None, *ops: str) -> gs.Node | None:
        """The node of the current body that makes `tensor`, if it is one of `ops`."""
        node = self._producers.get(id(tensor))
        if node is None or (ops and node.op not in ops) or not is_standard(node):
            return None
        return node if self.is_local(node) else None

    def private(self, tensor: gs.Tensor | None, *ops: str) -> gs.Node | None:
        """Like `producer`, if only one node needs `tensor`, so that it can be absorbed."""
        return self.producer(tensor, *ops) if self.is_private(tensor) else None

    def is_private(self, tensor: gs.Tensor | None) -> bool:
        return len(self._readers.get(id(tensor), ())) == 1 and not self.is_result(tensor)

    def is_result(self, tensor: gs.Tensor | None) -> bool:
        """Whether `tensor` is an output of the graph or of a body."""
        return id(tensor) in self._results

    def is_used(self, tensor: gs.Tensor) -> bool:
        return id(tensor) in self._readers or self.is_result(tensor)

    def is_local(self, node: gs.Node) -> bool:
        """Whether `node` is alive and in the body that is being swept."""
        return self._scopes.get(id(node)) is self._scope

    def readers(self, tensor: gs.Tensor) -> Iterable[gs.Node]:
        return (node for node, _ in self._readers.get(id(tensor), {}).values())

    def constant(self, name: str, value: Array) -> gs.Constant:
        return helper(gs.Constant(self._tensor_names.claim(name), value))

    def add(self, op: str, name: str, *inputs: Operand, **attrs: Any) -> gs.Variable:
        """Put a helper node before the current one, and return its output."""
        output: gs.Variable = self.add_node(op, name, inputs, attrs, [name]).outputs[0]
        return output

    def stepper(self, node: gs.Node) -> Step:
        """`step(op, *inputs, **attrs)` adds a helper named after `node`; a Python number is a float32."""

        def step(op: str, *inputs: Operand | float, **attrs: Any) -> gs.Tensor:
            operands = [np.float32(item) if isinstance(item, int | float) else item for item in inputs]
            return self.add(op, f"{node.name}__{op.lower()}", *operands, **attrs)

        return step

    def add_node(
        self, op: str, name: str, inputs: Sequence[Operand], attrs: dict[str, Any], outputs: Sequence[str]
    ) -> gs.Node:
        node = helper(gs.Node(op, self._node_names.claim(name), attrs), self._origin)
        list.extend(node.inputs, self._tensors(node, inputs))
        list.extend(node.outputs, [helper(gs.Variable(n and self._tensor_names.claim(n))) for n in outputs])
        self.adopt(node)
        return node

    def add_twin(
        self, node: gs.Node, inputs: Sequence[Operand], suffix: str, attrs: dict[str, Any] | None = None
    ) -> gs.Node:
        """A copy of `node` that takes its name and makes its values in another form; see `forward`."""
        names = [tensor.name and f"{tensor.name}__{suffix}" for tensor in node.outputs]
        twin = self.add_node(node.op, f"{node.name}__restore", inputs, dict(attrs or node.attrs), names)
        swap_names(twin, node)
        for old, new in zip(node.outputs, twin.outputs, strict=True):
            helper(new, origin_of(old))
        return twin

    def forward(self, node: gs.Node, twin: gs.Node, op: str, *inputs: Operand, **attrs: Any) -> bool:
        """Make each output of `node` by applying `op` to that of its twin."""
        if len(node.outputs) == 1:
            return self.become(node, op, twin.outputs[0], *inputs, **attrs)
        for old, new in zip(list(node.outputs), twin.outputs, strict=True):
            if old.name and self.is_used(old):
                self.replace(old, self.add(op, f"{old.name}__restore", new, *inputs, **attrs))
        return True

    def adopt(self, node: gs.Node) -> None:
        """Put an existing node before the current one."""
        self._link(node, self._scope)
        self.shapes.update(node)
        self._added.append(node)

    def become(self, node: gs.Node, op: str, *inputs: Operand, **attrs: Any) -> bool:
        """Compute the node's outputs another way."""
        node.op, node.attrs = op, attrs
        return self.set_inputs(node, *inputs)

    def set_inputs(self, node: gs.Node, *inputs: Operand) -> bool:
        before = list(node.inputs)
        self._unread(node)
        list.__setitem__(node.inputs, slice(None), self._tensors(node, inputs))
        self._link(node, self._scopes[id(node)])
        self._collect(before)
        return True

    def replace(self, old: gs.Tensor, new: gs.Tensor) -> bool:
        """Read `new` wherever `old`, which has the same value, was read."""
        if isinstance(new, gs.Constant) and not is_static(old.shape):
            self._shapes_are_stale = True
        node = self._producers[id(old)]
        maker = self.producer(new)
        movable = maker is not None and not self.is_result(new)
        if not self.is_result(old):
            if movable and is_helper(new) and not is_helper(old):
                swap_names(old, new)  # the user knows this one
            self._redirect(old, new)
            self._collect([old])
            return True
        if node.op == "Identity" and node.inputs[0] is new and not movable:
            return False
        # An output keeps its tensor. The node that made it gets a stand-in, and so dies.
        stand_in = gs.Variable(self._tensor_names.claim(f"{old.name}__unused"))
        self._swap_output(node, old, stand_in)
        if movable:
            self._swap_output(maker, new, old)
            self._redirect(new, old)
        else:
            copy = gs.Node("Identity", self._node_names.claim(f"{old.name}__output"))
            list.append(copy.inputs, new)
            list.append(copy.outputs, old)
            self.adopt(copy)
        self._collect([stand_in])
        return True

    def replace_with_value(self, old: gs.Tensor, value: Array) -> None:
        name = self._tensor_names.claim(f"{old.name}__value") if self.is_result(old) else old.name
        self.replace(old, gs.Constant(name, value))

    def inline(self, node: gs.Node, body: gs.Graph) -> bool:
        """Replace `node` by the nodes of one of its bodies, which takes no inputs."""
        results, inner = body.outputs, body.nodes
        body.outputs, body.nodes = [], []
        self._shapes_are_stale = True
        for moved in inner:
            self._unread(moved)
            self.adopt(moved)
        copies = [self.add("Identity", f"{tensor.name}__taken", tensor) for tensor in results]
        self._results -= {id(tensor) for tensor in results}
        for old, new in zip(list(node.outputs), copies, strict=True):
            if self.is_used(old):
                self.replace(old, new)
        self._collect(copies)
        return True

    def transpose(self, name: str, tensor: gs.Tensor, perm: Sequence[int]) -> gs.Tensor:
        if list(perm) == sorted(perm):
            return tensor
        return self.add("Transpose", name, tensor, perm=list(perm))

    def sweep(self, *rules: Rule) -> None:
        """Offer each node to the rules in order, and again after one of them changed it."""
        by_op: dict[str, list[Rule]] = {}
        self.notes = {}

        def visit(scope: gs.Graph) -> None:
            kept = []
            for start in list(scope.nodes):
                pending, rewrites = [start], 0
                while pending:
                    node, self._scope = pending.pop(), scope
                    if not self.is_local(node):
                        continue
                    self._origin = origin_of(node)
                    if self._shapes_are_stale:
                        self.shapes.update(node)
                    if node.op not in by_op:
                        by_op[node.op] = [r for r in rules if not r.ops or node.op in r.ops]
                    name, op = node.name, node.op
                    offered = by_op[op] if is_standard(node) else ()
                    if fired := next((rule for rule in offered if rule.apply(node, self)), None):
                        LOG.debug("rule %s at %a (%s)", fired.apply.__name__, name, op)
                        pending += [node, *reversed(self._added)]
                        self._added, self.changed = [], True
                        if (rewrites := rewrites + 1) > _MOST_REWRITES + len(self._scopes):
                            raise PassError(f"rewriting never settles at node {node.name!r}")
                        continue
                    kept.append(node)
                    for body in subgraphs(node):
                        visit(body)
            self._scope = scope
            scope.nodes = [node for node in kept if self.is_local(node)]

        visit(self.graph)
        self._shapes_are_stale = False

    def _tensors(self, node: gs.Node, inputs: Sequence[Operand]) -> list[gs.Tensor]:
        tensors = [
            self.constant(f"{node.name}__{index}", np.asarray(item))
            if isinstance(item, np.ndarray | np.generic)
            else item or gs.Variable.empty()
            for index, item in enumerate(inputs)
        ]
        while tensors and not tensors[-1].name:
            tensors.pop()
        return tensors

    def _link(self, node: gs.Node, scope: gs.Graph) -> None:
        self._scopes[id(node)] = scope
        for index, tensor in enumerate(node.inputs):
            self._read(node, index, tensor)
        for tensor in node.outputs:
            self._producers[id(tensor)] = node

    def _read(self, node: gs.Node, index: int, tensor: gs.Tensor) -> None:
        self._readers.setdefault(id(tensor), {}).setdefault(id(node), (node, []))[1].append(index)

    def _unread(self, node: gs.Node) -> None:
        for tensor in node.inputs:
            readers = self._readers.get(id(tensor))
            if readers is not None and id(node) in readers:
                del readers[id(node)]
            if readers == {}:
                del self._readers[id(tensor)]

    def _redirect(self, old: gs.Tensor, new: gs.Tensor) -> None:
        for reader, indices in self._readers.pop(id(old), {}).values():
            for index in indices:
                list.__setitem__(reader.inputs, index, new)
                self._read(reader, index, new)

    def _swap_output(self, node: gs.Node, old: gs.Tensor, new: gs.Tensor) -> None:
        outputs = [new if tensor is old else tensor for tensor in node.outputs]
        list.__setitem__(node.outputs, slice(None), outputs)
        del self._producers[id(old)]
        self._producers[id(new)] = node

    def _collect(self, tensors: list[gs.Tensor]) -> None:
        """Drop the nodes that only served `tensors`, if nothing reads those any more."""
        pending = list(tensors)
        while pending:
            node = self._producers.get(id(pending.pop()))
            if node is None or any(map(self.is_used, node.outputs)):
                continue
            for dead in [node, *(inner for body in subgraphs(node) for inner in walk(body))]:
                if self._scopes.pop(id(dead), None) is not None:
                    self._unread(dead)
                    pending += dead.inputs
                    list.clear(dead.inputs)  # frees the weights
                    for tensor in dead.outputs:
                        del self._producers[id(tensor)]
