"""Running a graph in a TensorFlow session of its own."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.config_pb2 import ConfigProto, OptimizerOptions, RunOptions
from tensorflow.python.client import session as client

from tfgraft.errors import LimitError, ModelError, gist
from tfgraft.graph import kinds
from tfgraft.graph.ir import Array, Graph
from tfgraft.graph.protos import is_large, to_graph_def
from tfgraft.request import limits


class RunError(ModelError):
    """TensorFlow rejected the graph or the values fed to it."""


@contextmanager
def tensorflow_errors(seconds: float | None = None) -> Iterator[None]:
    try:
        yield
    except tf.errors.DeadlineExceededError:
        raise LimitError(
            f"A loop in the model did not end within the limit of {seconds:g} s for one run. If it is only "
            "slow, raise --time-limit; if it needs particular inputs to end, give them with --data."
        ) from None
    except (tf.errors.OpError, ValueError, TypeError) as error:
        raise RunError(f"TensorFlow cannot run the model: {gist(error)}") from error


class Session:
    """A private session: the caller's default graph, mode and devices are left alone."""

    def __init__(
        self, graph_def: GraphDef, weights: Mapping[str, Array] | None = None, seconds: float | None = None
    ) -> None:
        self._weights, self._seconds = dict(weights or {}), seconds
        config = ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
        # Grappler is slow, runs ops while it folds, and its remapper has given wrong results.
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = OptimizerOptions.L0
        config.graph_options.place_pruned_graph = True
        imported = tf.Graph()
        with tensorflow_errors(), imported.as_default():
            tf.import_graph_def(graph_def, name="")
            self._session = client.Session(graph=imported, config=config)

    @classmethod
    def of(cls, graph: Graph, seconds: float = limits.RUN_SECONDS) -> "Session":
        weights: Any = {node.output: node.value for node in graph.nodes.values() if is_large(node)}
        return cls(to_graph_def(graph), weights, loop_seconds(graph, seconds))

    def run(
        self, tensors: Sequence[str], feeds: Mapping[str, Any] | None = None, targets: Sequence[str] = ()
    ) -> list[Array]:
        """Evaluate `tensors`, and run the nodes named in `targets` for their effects."""
        options = RunOptions(timeout_in_ms=int(1000 * (self._seconds or 0)))
        with tensorflow_errors(self._seconds):
            values, _ = self._session.run(
                (list(tensors), list(targets)), {**self._weights, **(feeds or {})}, options=options
            )
        return [np.asarray(value, object if isinstance(value, bytes) else None) for value in values]

    def close(self) -> None:
        self._session.close()


def loop_seconds(graph: Graph, seconds: float) -> float | None:
    """The time limit of one run. Without a loop, a run ends by itself."""
    return seconds if any(node.op in kinds.LOOPS for node in graph.walk()) else None
