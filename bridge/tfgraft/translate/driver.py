"""Walks TensorFlow nodes, runs their handlers and names what they build."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx

from tfgraft.errors import CannotTranslateError
from tfgraft.graph.ir import Graph, Node, node_of, port_of
from tfgraft.runtimes.dtypes import DType
from tfgraft.translate.attributes import require_read
from tfgraft.translate.builder import Builder
from tfgraft.translate.composite import Complex, Composite, parts_of
from tfgraft.translate.constants import Constants, may_decide_a_shape, value_of
from tfgraft.translate.emit import OPAQUE_DOMAIN
from tfgraft.translate.fallback import has_tf2onnx_handler, run_tf2onnx
from tfgraft.translate.inference import TensorFlowTypes, Type
from tfgraft.translate.registry import COMPLEX_HANDLERS, HANDLERS, Handler
from tfgraft.translate.tensor import Array, Scope, Tensor

Tables = Mapping[str, tuple[Array, Array]]  # the keys and values of each lookup table
BFLOAT16 = DType.bfloat16.numpy
_KEEPS_BFLOAT16 = ("Cast", "Identity")
_ONNX_HAS_BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16) == BFLOAT16


def refusal_within(scope: Scope, otherwise: str) -> CannotTranslateError:
    """Why a body could not be translated."""
    for op in scope.ops:
        if op.domain == OPAQUE_DOMAIN:
            reason = f"{op.op} at {op.name} is in it, and {op.attrs['reason']}"
            return CannotTranslateError(reason, op.attrs["opset"], op.attrs["needs_extensions"])
    return CannotTranslateError(otherwise)


class Driver(Builder):
    """The builder, plus the translated value of every TensorFlow tensor so far."""

    def __init__(self, graph: Graph, opset: int, tables: Tables, handlers: Mapping[str, Handler]) -> None:
        super().__init__(opset)
        self.tables = tables
        self.values: dict[str, Any] = {}
        self.nodes = {node.name: node for node in graph.walk()}
        self.ragged: set[str] = set()
        """The nodes that write to lists whose elements may differ in length."""
        self.readers: dict[str, list[Node]] = defaultdict(list)
        """For each node, the nodes that read it."""
        for node in self.nodes.values():
            for name in node.inputs:
                self.readers[node_of(name)].append(node)
        self._handlers = handlers
        self._suffix = ""
        self._constants = Constants(self.values)
        self._tensorflow_types = TensorFlowTypes()
        self.ports: Counter[str] = Counter()
        """For each node, how many of its first outputs are needed."""
        bodies = [body for node in self.nodes.values() for body in node.bodies.values()]
        used = [name for node in self.nodes.values() for name in node.inputs]
        for name in used + [name for body in (graph, *bodies) for name in body.results]:
            self.ports[node_of(name)] = max(self.ports[node_of(name)], port_of(name) + 1)

    def run(self, graph: Graph, arguments: Sequence[Any] = (), suffix: str = "") -> list[Any]:
        """Translate a graph whose nodes are in running order.

        `suffix` keeps the names apart when the same nodes are translated more than once.
        """
        saved = self.node, self.prefix, self.result_types, self.main, self._suffix
        self._suffix += suffix
        self.values.update(zip(graph.args, arguments, strict=False))
        try:
            for node in graph.nodes.values():
                if node.op != "Placeholder" or f"{node.name}:0" not in self.values:
                    self._translate(node)
        finally:
            self.node, self.prefix, self.result_types, self.main, self._suffix = saved
        return [self.values[name] for name in graph.results]

    def claim(self, value: Any, tensor: str) -> None:
        """Give a tensor that was just made the name of the TensorFlow tensor that it carries."""
        if isinstance(value, Tensor):
            value.name, value.origin_name = tensor + self._suffix, None

    def _translate(self, node: Node) -> None:
        inputs = [self.values[name] for name in node.inputs]
        self.node, self.prefix, self.main = node, node.name + self._suffix, None
        self.result_types = []
        start = len(self.scope.ops)
        try:
            if node.op != "Const" and not node.bodies:
                self.result_types = self._tensorflow_types(node, inputs)
            self._constants.note(node, self.result_types)
            results = self._conform(self._handle_or_fold(node, inputs))
        except Exception as error:  # any failure is reported with the node, not raised
            del self.scope.ops[start:]
            results = self._opaque(node, inputs, error)
        # An inlined branch's tensors have their names already.
        made = {y for op in self.scope.ops[start:] for y in op.outputs if self.is_unnamed(y)}
        for port, result in enumerate(results):
            self.values[f"{node.name}:{port}"] = self._name(result, f"{node.name}:{port}", made)
        first = self.values.get(f"{node.name}:0")
        main = self.main or (first.producer if isinstance(first, Tensor) else None)
        if main is not None:
            main.name, main.origin = self.prefix, node.name if self._suffix else None

    def _handle_or_fold(self, node: Node, inputs: list[Any]) -> list[Any]:
        """Constants are left to the handler where it can, since it keeps weights compact and quantised."""
        outputs = [f"{node.name}:{port}" for port in range(len(self.result_types))]
        for name in outputs:
            self.values.pop(name, None)  # left by an earlier call of the same body
        is_constant = node.output in self._constants
        try:
            results = self._handle(node, inputs)
        except CannotTranslateError:
            wanted = [x for x in node.inputs if x in self._constants and value_of(self.values[x]) is None]
            if not (found := self._computed(outputs if is_constant else wanted)):
                raise
            self.main = None
            if is_constant:
                return list(found.values())
            return self._handle(node, [found.get(x, self.values[x]) for x in node.inputs])
        is_ours = node.op not in self._handlers
        if is_constant and is_ours and any(map(may_decide_a_shape, results)):
            return list(self._computed(outputs).values()) or results
        return results

    def _computed(self, tensors: list[str]) -> dict[str, Tensor | Complex]:
        values = self._constants.compute(tensors) if tensors else None
        return dict(zip(tensors, map(self.literal, values or ()), strict=False))

    def _handle(self, node: Node, inputs: list[Any]) -> list[Any]:
        if not _ONNX_HAS_BFLOAT16 and any(kind.dtype == BFLOAT16 for kind in self.result_types):
            raise CannotTranslateError(
                f"onnx {onnx.__version__} is too old for bfloat16; install 1.19.1 or later"
            )
        if node.op not in _KEEPS_BFLOAT16 and not node.bodies:
            inputs = [x.wide() if isinstance(x, Tensor) and x.dtype == BFLOAT16 else x for x in inputs]
        results = self._handler(node, inputs)(self, *inputs)
        if node.op not in self._handlers:
            require_read(node, self.attrs_read[node.name])
        results = list(results) if isinstance(results, Sequence) else [results]
        if len(results) < self.ports[node.name]:
            raise CannotTranslateError(f"its output {self.ports[node.name] - 1} is not supported")
        return results

    def _handler(self, node: Node, inputs: list[Any]) -> Handler:
        if node.op in self._handlers:
            return self._handlers[node.op]
        is_complex = any(isinstance(x, Complex) for x in inputs)
        is_complex |= any(kind.dtype.kind == "c" for kind in self.result_types)
        if is_complex:
            if node.op not in COMPLEX_HANDLERS:
                raise CannotTranslateError("it has no translation for complex numbers")
            return COMPLEX_HANDLERS[node.op]
        if node.op in HANDLERS:
            return HANDLERS[node.op]
        if has_tf2onnx_handler(node.op):
            return partial(run_tf2onnx, self.ports[node.name])
        raise CannotTranslateError("it has no ONNX translation")

    def _conform(self, results: list[Any]) -> list[Any]:
        """Give the results TensorFlow's element types and what it knows of their shapes."""
        for port, (result, kind) in enumerate(zip(results, self.result_types, strict=False)):
            if isinstance(result, Tensor):
                results[port] = result.cast(kind.dtype).hint(kind.shape)
            elif isinstance(result, Complex):
                real = np.finfo(kind.dtype).dtype
                results[port] = Complex(*(x.cast(real).hint(kind.shape) for x in result.parts()))
        return results

    def _name(self, result: Any, name: str, made: set[Tensor]) -> Any:
        if isinstance(result, Composite):
            return result
        if result.value is not None:
            # A constant that another node made keeps its name, so that weights stay shared.
            if self.is_unnamed(result):
                self.claim(result, name)
            return result
        if result in made:
            made.remove(result)
        else:
            result = result.apply("Identity")
        self.claim(result, name)
        return result

    def _opaque(self, node: Node, inputs: list[Any], error: Exception) -> list[Any]:
        """A stand-in with the right output types, so that the rest can still be translated."""
        reason = str(error)
        if not isinstance(error, CannotTranslateError):
            reason = f"its handler failed ({type(error).__name__}: {' '.join(reason.split())})"
        types = list(self.result_types)
        types += [Type(np.dtype("f4"), None)] * (self.ports[node.name] - len(types))
        tensors = [part for value in inputs for part in parts_of(value)]
        self.main = None
        attrs = {"reason": reason, "opset": getattr(error, "opset", 0)}
        attrs["needs_extensions"] = getattr(error, "needs_extensions", False)
        return self.raw(node.op, tensors, types, attrs, OPAQUE_DOMAIN)
