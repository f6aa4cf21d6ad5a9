"""Builds fp16 versions of an ONNX file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft.precision.builder import Builder, Setting
from tfgraft.precision.calibrate import traced
from tfgraft.request.progress import Progress
from tfgraft.runtimes.arrays import Array, Values
from tfgraft_passes.graphs import walk
from tfgraft_passes.op_kinds import WEIGHTED
from tfgraft_passes.targets.precision.balance import apply_gains, even_weights
from tfgraft_passes.targets.precision.half import compute_in_half, peak_of
from tfgraft_passes.targets.precision.layers import Linear, matrices_of, outermost, weights_of
from tfgraft_passes.targets.precision.weights import store_weights
from tfgraft_passes.tensors import is_float32, is_sequence

_ROOM_IF_GENERATED = 64  # generated samples are about 1 in size, where real inputs may be pixels


class HalfBuilder(Builder):
    def __init__(self, path: Path, is_generated: bool, progress: Progress, weights_only: bool) -> None:
        super().__init__(path, is_generated, progress)
        self._peaks: dict[str, float] = {}
        if not weights_only:
            known = self._layers.keys() - self._blind
            self.computing = [x.name for x in self._graph.nodes if x.op in WEIGHTED and x.name in known]

    def calibrate(self, feeds: Sequence[Values], probes: Sequence[Values]) -> None:
        tensors = [*self._graph.inputs, *(x for node in self._graph.nodes for x in node.outputs)]
        self._peaks = {x.name: 0.0 for x in tensors if x.name and is_float32(x) and not is_sequence(x)}
        for values in traced(self._path, self._peaks, feeds, self._progress) if self.computing else ():
            self._peaks = {name: max(peak, peak_of(values[name])) for name, peak in self._peaks.items()}

    def harm(self, of_arithmetic: bool) -> dict[str, float]:
        if of_arithmetic:  # large results leave the fewest digits for what they differ by
            return {x: self._peaks.get(self._layers[x].outputs[0].name, 0.0) for x in self.computing}
        return {
            x: max(_mean_error(w.values) for w in matrices_of(y).values()) for x, y in self._layers.items()
        }

    def _reduce(self, graph: gs.Graph, setting: Setting, computing: set[str]) -> None:
        first = outermost(self._graph, is_from_inputs=True) - {*setting.float_weights, *computing}
        layers = {name: Linear.of(self._layers[name]) for name in first}
        apply_gains(graph, {name: even_weights(x) for name, x in layers.items() if x and _fades(x)})
        if computing:
            allowed = {node.name for node in self._graph.nodes} - (self._layers.keys() - computing)
            room = _ROOM_IF_GENERATED if self._is_generated else 1
            self.out_of_range = compute_in_half(graph, allowed, self._peaks, room)
        else:
            self.out_of_range = []
        stored = {node.name for node in walk(graph) if weights_of(node)} - {*setting.float_weights}
        store_weights(graph, stored, as_half=True)


def _fades(layer: Linear) -> bool:
    """Whether some input meets only weights so small that float16 has few digits for them."""
    peaks = layer.input_peaks()
    return bool(np.any((peaks > 0) & (peaks < np.finfo(np.float16).smallest_normal)))


def _mean_error(value: Array) -> float:
    some = value.ravel()[:: 1 + value.size // 2**14]
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.abs(some.astype(np.float16) / some - 1), posinf=1).mean())
