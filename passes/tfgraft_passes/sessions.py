"""The one way in which a model is opened in onnxruntime."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

EXTENSIONS_DOMAIN = "ai.onnx.contrib"
_TEXT_OPS = ("String", "Trie")  # some builds of onnxruntime-extensions also have ops that read files
_FATAL_ONLY = 4  # errors arrive as exceptions, and need not be logged too


def open_session(model: Path | bytes, optimise: bool = True, threads: int = 0, **settings: str) -> Any:
    """On the CPU. `settings` are onnxruntime's own, without their "session." prefix."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, threads
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Threads that went on spinning after a run would take the cores from whatever runs next.
    for key, value in {"force_spinning_stop": "1", **settings}.items():
        options.add_session_config_entry(f"session.{key}", value)
    start = partial(onnxruntime.InferenceSession, model, options, providers=["CPUExecutionProvider"])
    try:
        return start()
    except Fail:  # looking first would cost every other model a second reading
        proto = (
            onnx.load_model(model, "protobuf", False)
            if isinstance(model, Path)
            else onnx.load_from_string(model)
        )
        ops = set(_extension_ops(proto.graph.node)).union(*(_extension_ops(x.node) for x in proto.functions))
        if not ops or not all(op.startswith(_TEXT_OPS) for op in ops):
            raise
    from onnxruntime_extensions import get_library_path

    options.register_custom_ops_library(get_library_path())
    return start()


def _extension_ops(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
    for node in nodes:
        if node.domain in (EXTENSIONS_DOMAIN, "com.microsoft.extensions"):
            yield node.op_type
        for attribute in node.attribute:
            yield from _extension_ops(attribute.g.node)
