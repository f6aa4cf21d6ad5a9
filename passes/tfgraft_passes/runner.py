"""Run passes, and hold each of them to the same invariants."""

from collections.abc import Iterable

import onnx_graphsurgeon as gs

from tfgraft_passes.graphs import tidy
from tfgraft_passes.records import LOG, Edit, Pass, PassError, Skip
from tfgraft_passes.tensors import dtype_of


def run_passes(graph: gs.Graph, passes: Iterable[Pass]) -> list[Edit | Skip]:
    """Run each pass on `graph`, in place, and return their records.

    After each pass the graph is tidy, and has the inputs and outputs that it had before,
    unless the pass declares `changes_interface = True`.
    """
    records: list[Edit | Skip] = []
    done: list[str] = []
    tidy(graph)
    for step in passes:
        name = getattr(step, "__name__", type(step).__name__)
        history = f"passes already run: {', '.join(done) or 'none'}"
        before = _interface(graph)
        try:
            made = list(step(graph) or ())
        except PassError:
            raise
        except Exception as error:
            raise PassError(f"pass {name} crashed with {error!r} ({history})") from error
        try:
            tidy(graph)
            _check_records(made)
            if not getattr(step, "changes_interface", False):
                _check_interface(before, _interface(graph))
        except PassError as error:
            raise PassError(f"after pass {name}, {error} ({history})") from error
        LOG.debug("pass %s at %a", name, [record.node for record in made])
        records += made
        done.append(name)
    return records


def _interface(graph: gs.Graph) -> list[str]:
    """Output shapes and types are left out: they are inferred again later."""
    inputs = [f"input {t.name} {dtype_of(t)} {t.shape and list(t.shape)}" for t in graph.inputs]
    return inputs + [f"output {tensor.name}" for tensor in graph.outputs]


def _check_interface(before: list[str], after: list[str]) -> None:
    if before != after:
        raise PassError(
            f"the interface is {after} instead of {before}; "
            "a pass that means to change it sets changes_interface = True"
        )


def _check_records(records: Iterable[object]) -> None:
    for record in records:
        if not isinstance(record, Edit | Skip):
            raise PassError(f"the result holds {record!r}, which is neither an Edit nor a Skip")
