"""Take BatchNormalization out of training mode."""

from collections.abc import Iterator

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.claims import RunningStatistics
from tfgraft_passes.graphs import replace_uses, walk
from tfgraft_passes.records import Edit, Skip


def use_running_statistics(graph: gs.Graph) -> Iterator[Edit | Skip]:
    """BatchNormalization(training_mode=1) -> BatchNormalization, on the running mean and variance that it reads."""
    for node in walk(graph):
        if node.op != "BatchNormalization" or not node.attrs.get("training_mode"):
            continue
        initial = zip(node.inputs[3:], (0, 1), strict=True)
        if all(isinstance(x, gs.Constant) and np.all(x.values == value) for x, value in initial):
            yield Skip(
                node.name, "its moving statistics were never updated, so it keeps using the batch's own"
            )
        else:
            del node.attrs["training_mode"]
            updated = list(node.outputs[1:])
            node.outputs = [node.outputs[0]]
            for output, running in zip(updated, node.inputs[3:], strict=False):
                replace_uses(graph, output, running)
            stored = " and ".join(x.name for x in node.inputs[3:])
            claim = RunningStatistics(node.outputs[0].name)
            yield Edit("batch_norm", node.name, "batch statistics", stored, claim=claim)
