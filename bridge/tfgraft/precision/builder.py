"""What the builders of reduced ONNX graphs share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_graphsurgeon as gs

from tfgraft.files.onnx_file import load_onnx
from tfgraft.request.progress import Progress
from tfgraft.runtimes.arrays import Values
from tfgraft_passes.graphs import walk
from tfgraft_passes.shapes.infer import Inference
from tfgraft_passes.targets.precision.layers import float_bytes, matrices_of, outermost


@dataclass(frozen=True)
class Setting:
    """Which layers do without what. The others are reduced as far as was asked."""

    float_arithmetic: tuple[str, ...] = ()
    float_weights: tuple[str, ...] = ()
    # Whether ranges give up rare large values for finer steps.
    clips: bool = True


class Builder(ABC):
    """Reduces the fp32 file at `path`. A layer is a node with a matrix of weights."""

    has_ranges = False

    def __init__(self, path: Path, is_generated: bool, progress: Progress) -> None:
        self._path, self._is_generated, self._progress = path, is_generated, progress
        self._graph, self.metadata = load_onnx(path)
        Inference(self._graph).finish()
        self._layers = {node.name: node for node in walk(self._graph) if matrices_of(node)}
        self.sizes = {
            x: sum(w.values.nbytes for w in matrices_of(y).values()) for x, y in self._layers.items()
        }
        self.float_bytes = float_bytes(self._graph)
        # With no data, nothing is known of the numbers that the first layers meet.
        self._blind = outermost(self._graph, is_from_inputs=True) if is_generated else set()
        # The layers whose arithmetic can be reduced; known after `calibrate`.
        self.computing: list[str] = []
        # The nodes that their range kept in float32, in the latest build.
        self.out_of_range: list[str] = []

    @abstractmethod
    def calibrate(self, feeds: Sequence[Values], probes: Sequence[Values]) -> None:
        """`probes` are so few that they can be run once for each layer."""

    @abstractmethod
    def harm(self, of_arithmetic: bool) -> dict[str, float]:
        """How much each layer's reduced arithmetic, or else its small weights, cost the results."""

    def build(self, setting: Setting) -> gs.Graph:
        graph, _ = load_onnx(self._path)
        stored = self._layers.keys() - {*setting.float_weights}
        self._reduce(graph, setting, stored & {*self.computing} - {*setting.float_arithmetic})
        return graph

    @abstractmethod
    def _reduce(self, graph: gs.Graph, setting: Setting, computing: set[str]) -> None: ...
