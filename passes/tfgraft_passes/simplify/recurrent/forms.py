"""What a loop body computes, as polynomials in its inputs, states and activations."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.tensors import Array, is_float32, operand, scalar_of, value_of

ACTIVATIONS = ("Sigmoid", "Tanh", "Relu", "Softsign")


@dataclass(eq=False)
class Atom:
    """A [batch, width] value that is not taken apart further."""

    kind: str
    """One of input, state and group (a sum in brackets), or the name of an activation."""
    width: int
    inner: "Form | None" = None
    source: Any = None
    """An input's sequence, or a state's position among the loop's variables."""
    place: int = -1
    """Where in the body it first appears, which orders atoms the same way on every run."""


Term: TypeAlias = frozenset[Atom]
"""An elementwise product of atoms; the empty one stands for the constant."""
CONSTANT: Term = frozenset()


@dataclass(eq=False)
class Form:
    """A sum of terms, each times a number or a matrix; the constant is a number or a vector."""

    terms: dict[Term, Array]
    width: int

    @classmethod
    def of(cls, atom: Atom) -> "Form":
        return cls({frozenset([atom]): np.ones((), np.float32)}, atom.width)

    @property
    def is_elementwise(self) -> bool:
        return all(factor.ndim == 0 for factor in self.terms.values())

    def scaled(self, by: float) -> "Form":
        return self if by == 1 else Form({t: f * np.float32(by) for t, f in self.terms.items()}, self.width)

    def only_atom(self) -> Atom | None:
        [(term, factor), *others] = self.terms.items()
        return next(iter(term)) if not others and len(term) == 1 and is_number(factor, 1) else None


def is_number(factor: Array, number: float) -> bool:
    return factor.ndim == 0 and abs(float(factor) - number) < 1e-6


@dataclass(frozen=True)
class Mask:
    """Whether a row takes part in a turn: by a [time, batch] tensor, or by [batch] lengths."""

    source: int
    """The id of the tensor, since tensors compare by value."""
    is_lengths: bool
    is_inverted: bool
    rank: int


@dataclass(eq=False)
class Masked:
    mask: Mask
    active: Form
    otherwise: Form


class Turn:
    """The loop's iteration number."""


Value: TypeAlias = Form | list[Form] | Mask | Masked | Turn | None
"""A list stands for forms side by side, and None for anything else."""


class Reading:
    """The value of each tensor of a body. `given` overrides what some tensors are taken for."""

    def __init__(
        self, body: gs.Graph, uniform: Callable[[gs.Tensor], float | None], given: dict[int, Form]
    ) -> None:
        self.masks: dict[int, gs.Tensor] = {}
        self.values: dict[int, Value] = {id(body.inputs[0]): Turn()}
        self._uniform = uniform
        self._inner = {id(y) for y in (*body.inputs, *(y for node in body.nodes for y in node.outputs))}
        for position, state in enumerate(body.inputs[2:]):
            if width := _width(state, 2):
                self.values[id(state)] = Form.of(Atom("state", width, source=position))
        for node in body.nodes:
            for tensor, value in zip(node.outputs, self._outputs(node), strict=False):
                self.values[id(tensor)] = given.get(id(tensor), value)
                for atom in (atom for term in getattr(value, "terms", ()) for atom in term if atom.place < 0):
                    atom.place = len(self.values)

    def __getitem__(self, tensor: gs.Tensor) -> Value:
        if id(tensor) in self._inner:
            return self.values.get(id(tensor))
        number, array = self._uniform(tensor), value_of(tensor)
        if number is not None:
            return Form({CONSTANT: np.asarray(number, np.float32)}, 0)
        if array is not None and array.dtype == np.float32 and array.shape[:-1] in ((), (1,)):
            return Form({CONSTANT: array.ravel()}, array.size)
        return None

    def _outputs(self, node: gs.Node) -> list[Value]:
        inputs = [self[tensor] for tensor in node.inputs]
        first = inputs[0] if inputs else None
        if node.op == "Identity" or (node.op == "Cast" and isinstance(first, Turn)):
            return [first]
        if node.op == "Expand" and isinstance(first, Form) and not first.width:
            return [first]
        if any(isinstance(value, Turn | Mask) for value in inputs):
            return [self._per_turn(node, inputs)]
        if node.op == "Split" and isinstance(first, Form) and node.attrs.get("axis") in (1, -1):
            ends = np.cumsum([_width(y, 2) for y in node.outputs]).tolist()
            return [_columns(first, slice(start, end)) for start, end in zip([0, *ends], ends, strict=False)]
        if node.op == "Slice" and isinstance(first, Form):
            bounds = [scalar_of(operand(node, i)) for i in range(1, 5)]
            if bounds[0] is not None and bounds[1] is not None and bounds[2] in (1, -1) and bounds[3] == 1:
                return [_columns(first, slice(int(bounds[0]), int(bounds[1])))]
        if node.op == "MatMul" and (weights := value_of(node.inputs[1])) is not None and weights.ndim == 2:
            return [_times_matrix([first] if isinstance(first, Form) else first, weights)]
        if node.op in ("Clip", "Max") and isinstance(first, Form):
            return [_clipped(first, [scalar_of(bound) for bound in node.inputs[1:]])]
        if node.op == "Min" and isinstance(first, Form) and scalar_of(node.inputs[1]) == 1:
            return [_activated("AtMostOne", first)]
        forms = [value for value in inputs if isinstance(value, Form)]
        return [_arithmetic(node, forms)] if forms and len(forms) == len(inputs) else []

    def _per_turn(self, node: gs.Node, inputs: list[Value]) -> Value:
        """Reading a sequence, making a mask, and using one."""
        first, source = inputs[0], node.inputs[0]
        if node.op == "Gather" and id(source) not in self._inner and not node.attrs.get("axis"):
            if width := _width(source, 3):
                return Form.of(Atom("input", width, source=source))
            if source.dtype == np.bool_ and source.shape is not None and source.shape[2:] in ([], [1]):
                self.masks[id(source)] = source
                return Mask(id(source), False, False, len(source.shape) - 1)
        if node.op in ("Less", "GreaterOrEqual") and isinstance(first, Turn):
            lengths = node.inputs[1]
            if id(lengths) not in self._inner and lengths.shape is not None and len(lengths.shape) == 1:
                self.masks[id(lengths)] = lengths
                return Mask(id(lengths), True, node.op != "Less", 1)
        if not isinstance(first, Mask):
            return None
        if node.op == "Unsqueeze" and first.rank == 1 and scalar_of(node.inputs[1]) in (1, -1):
            return Mask(first.source, first.is_lengths, first.is_inverted, 2)
        if node.op == "Tile" and first.rank == 2 and (repeats := value_of(node.inputs[1])) is not None:
            return first if repeats[0] == 1 else None
        if node.op == "Where" and first.rank == 2:
            active, otherwise = inputs[:0:-1] if first.is_inverted else inputs[1:]
            if isinstance(active, Form) and isinstance(otherwise, Form):
                return Masked(Mask(first.source, first.is_lengths, False, 2), active, otherwise)
        return None


def _width(tensor: gs.Tensor, rank: int) -> int:
    shape = tensor.shape
    is_known = is_float32(tensor) and shape is not None and len(shape) == rank and isinstance(shape[-1], int)
    return shape[-1] if is_known else 0


def _activated(kind: str, form: Form) -> Form:
    return Form.of(Atom(kind, form.width, form))


def _clipped(form: Form, bounds: list[float | None]) -> Form | None:
    """A clip from 0 is a scaled HardSigmoid with slope 1."""
    atom = form.only_atom()
    if bounds == [0] and atom is not None and atom.kind == "AtMostOne" and atom.inner is not None:
        return _activated("HardSigmoid", atom.inner)
    if len(bounds) == 2 and bounds[0] == 0 and bounds[1]:
        return _activated("HardSigmoid", form.scaled(1 / bounds[1])).scaled(bounds[1])
    return None


def _arithmetic(node: gs.Node, forms: list[Form]) -> Value:
    if node.op in ACTIVATIONS:
        return _activated(node.op, forms[0])
    if node.op == "Concat":
        return forms if node.attrs["axis"] in (1, -1) and all(form.width for form in forms) else None
    if len(forms) != 2 or len({form.width for form in forms} - {0}) > 1:
        return None
    x, y = forms
    if node.op in ("Add", "Sub"):
        return _sum([x, y if node.op == "Add" else y.scaled(-1)])
    if node.op in ("Mul", "Div") and not y.width and (number := float(y.terms[CONSTANT])):
        return x.scaled(number if node.op == "Mul" else 1 / number)
    if node.op == "Mul":
        return y.scaled(float(x.terms[CONSTANT])) if not x.width else _product(x, y)
    return None


def _sum(forms: list[Form]) -> Form | None:
    terms: dict[Term, Array] = {}
    for form in forms:
        for term, factor in form.terms.items():
            if term and term in terms and terms[term].shape != factor.shape:
                return None
            terms[term] = terms[term] + factor if term in terms else factor
    return Form(terms, max(form.width for form in forms))


def _product(x: Form, y: Form) -> Form | None:
    x, y = (form if form.is_elementwise else _activated("group", form) for form in (x, y))
    pairs = list(product(x.terms.items(), y.terms.items()))
    if len(pairs) > 4 or any(first & second for (first, _), (second, _) in pairs):
        return None
    return _sum([Form({first | second: m * n}, x.width) for (first, m), (second, n) in pairs])


def _times_matrix(parts: Value, weights: Array) -> Form | None:
    if not isinstance(parts, list) or not all(part.is_elementwise for part in parts):
        return None
    if any(CONSTANT in part.terms for part in parts) or sum(part.width for part in parts) != len(weights):
        return None
    blocks = np.split(weights, np.cumsum([part.width for part in parts])[:-1])
    return _sum(
        [
            Form({term: block if is_number(factor, 1) else block * factor}, weights.shape[1])
            for part, block in zip(parts, blocks, strict=True)
            for term, factor in part.terms.items()
        ]
    )


def _columns(form: Form, chosen: slice) -> Form | None:
    [(term, factor), *others] = form.terms.items()
    if not others and len(term) == 1 and factor.ndim == 0:  # an activation of several gates at once
        [atom] = term
        inner = atom.inner and _columns(atom.inner, chosen)
        return inner and _activated(atom.kind, inner).scaled(float(factor))
    if any(term and factor.ndim == 0 for term, factor in form.terms.items()):
        return None
    terms = {term: factor[..., chosen] if factor.ndim else factor for term, factor in form.terms.items()}
    return Form(terms, len(range(form.width)[chosen]))
