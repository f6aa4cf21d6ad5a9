"""The one way in which a model is opened in onnxruntime."""

from pathlib import Path
from typing import Any

import onnxruntime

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
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
