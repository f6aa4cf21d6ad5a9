"""Matches the new value of a loop's states against the equations of LSTM, GRU and RNN."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

import numpy as np

from tfgraft_passes.simplify.recurrent.forms import ACTIVATIONS, CONSTANT, Atom, Form, Term, is_number
from tfgraft_passes.tensors import Array

_KINDS = (*ACTIVATIONS, "HardSigmoid")


@dataclass
class Gate:
    """activation(x @ weights + bias + h @ recurrent + recurrent_bias)"""

    x: Atom
    weights: Array
    recurrent: Array
    bias: Array
    recurrent_bias: Array


@dataclass
class Cell:
    op: str
    states: list[int]
    """The positions of h, and of an LSTM's c, among the loop's variables."""
    gates: list[Gate]
    """In ONNX's order."""
    activations: list[str]
    attrs: dict[str, Any] = field(default_factory=dict)


def find_cell(state: Atom, updates: dict[Atom, Form]) -> Cell | None:
    """The cell whose output `state` holds, given each state's next value."""
    for cell in (*_lstm(state, updates), *_gru(state, updates[state]), *_rnn(state, updates[state])):
        if len({gate.x for gate in cell.gates}) == 1 and set(cell.activations) <= set(_KINDS):
            return cell
    return None


def _is(form: Form, *terms: tuple[float, set[Atom]]) -> bool:
    wanted = {frozenset(atoms): factor for factor, atoms in terms}
    return form.terms.keys() == wanted.keys() and all(is_number(form.terms[t], n) for t, n in wanted.items())


def _activations(form: Form) -> list[Atom]:
    found = {atom for term in form.terms for atom in term if atom.kind in _KINDS}
    return sorted(found, key=lambda atom: atom.place) if len(found) <= 3 else []


def _bias(form: Form) -> Array:
    return np.broadcast_to(form.terms.get(CONSTANT, np.float32(0)), form.width)


def _gate(form: Form | None, fed_back: Term) -> Gate | None:
    """`form` as a gate that is linear in one input and in the term `fed_back`."""
    if form is None or fed_back not in form.terms:
        return None
    others = [term for term in form.terms if term not in (fed_back, CONSTANT)]
    if len(others) != 1 or [atom.kind for atom in others[0]] != ["input"]:
        return None
    [x], weights, recurrent = others[0], form.terms[others[0]], form.terms[fed_back]
    if weights.ndim != 2 or recurrent.ndim != 2:
        return None
    return Gate(x, weights, recurrent, _bias(form), np.zeros(form.width, np.float32))


def _gates(h: Atom, *atoms: Atom) -> list[Gate]:
    gates = [gate for atom in atoms if (gate := _gate(atom.inner, frozenset([h])))]
    return gates if len(gates) == len(atoms) else []


def _rnn(h: Atom, new: Form) -> Iterator[Cell]:
    if (atom := new.only_atom()) and (gates := _gates(h, atom)):
        yield Cell("RNN", [h.source], gates, [atom.kind])


def _lstm(h: Atom, updates: dict[Atom, Form]) -> Iterator[Cell]:
    for show, squashed in permutations(_activations(updates[h]), 2):
        c = next((state for state, new in updates.items() if new is squashed.inner), None)
        if c is None or not _is(updates[h], (1, {show, squashed})):
            continue
        for keep, write, candidate in permutations(_activations(updates[c]), 3):
            fits = _is(updates[c], (1, {keep, c}), (1, {write, candidate}))
            is_uniform = fits and keep.kind == write.kind == show.kind
            if is_uniform and (gates := _gates(h, write, show, keep, candidate)):
                yield Cell("LSTM", [h.source, c.source], gates, [keep.kind, candidate.kind, squashed.kind])


def _gru(h: Atom, new: Form) -> Iterator[Cell]:
    for keep, candidate in permutations(_activations(new), 2):
        total = candidate.inner
        if total is None or not _is(new, (1, {keep, h}), (1, {candidate}), (-1, {keep, candidate})):
            continue
        for term in total.terms:
            for reset, rest in permutations(term, 2) if len(term) == 2 else ():
                gates = _gates(h, keep, reset) if reset.kind == keep.kind else []
                last = _gate(total, term) if rest is h else _reset_after(total, term, rest.inner, h)
                if gates and last and (rest is h or rest.kind == "group"):
                    attrs = {"linear_before_reset": int(rest is not h)}
                    yield Cell("GRU", [h.source], [*gates, last], [keep.kind, candidate.kind], attrs)


def _reset_after(total: Form, term: Term, group: Form | None, h: Atom) -> Gate | None:
    """The candidate's gate in x @ W + b + reset * (h @ R + c)."""
    own = frozenset([h])
    if group is None or group.terms.keys() - {CONSTANT} != {own} or not is_number(total.terms[term], 1):
        return None
    gate = _gate(Form({**total.terms, term: group.terms[own]}, total.width), term)
    if gate is not None:
        gate.recurrent_bias = _bias(group)
    return gate
