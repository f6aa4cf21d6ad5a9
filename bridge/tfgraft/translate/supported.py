"""The table of supported ops in docs/ops.md."""

import sys
from collections import defaultdict

import tfgraft.translate.handlers  # noqa: F401 - fills the registry
from tfgraft.translate.control.frames import DATAFLOW_OPS
from tfgraft.translate.fallback import tf2onnx_ops
from tfgraft.translate.registry import COMPLEX_HANDLERS, HANDLERS

_INTERNAL = ("TensorArrayFlow",)


def ops_table() -> str:
    """A Markdown table with one row for each module of handlers, described by its docstring."""
    families = defaultdict(set)
    for op, handler in (COMPLEX_HANDLERS | HANDLERS).items():
        summary = (sys.modules[handler.__module__].__doc__ or "").splitlines()[0]
        families[summary.partition(". ")[0].rstrip(".")].add(op)
    families["TensorFlow 1's loops and conditionals"].update(DATAFLOW_OPS)
    families["Left to tf2onnx"].update(op for op in tf2onnx_ops() if op not in COMPLEX_HANDLERS | HANDLERS)
    rows = ["| Family | Ops |", "|---|---|"]
    for family, ops in sorted(families.items()):
        names = [op + "†" * (op in COMPLEX_HANDLERS) for op in sorted(ops) if op not in _INTERNAL]
        rows.append(f"| {family} | {', '.join(names)} |")
    return "\n".join(rows)
