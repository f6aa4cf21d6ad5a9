"""Builds int8 versions of an ONNX file, and finds the layers that suffer most."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Literal

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft.precision.builder import Builder, Setting
from tfgraft.precision.calibrate import Noise, disturbed, traced
from tfgraft.precision.meters import MANY_COLUMNS
from tfgraft.request.progress import Progress
from tfgraft.runtimes.arrays import Array, Values
from tfgraft_passes.editor import rewrite
from tfgraft_passes.simplify.skip_connections import keep_skip_apart
from tfgraft_passes.targets.precision import balance, int8
from tfgraft_passes.targets.precision.activations import Grid, Seen, rounding_noise
from tfgraft_passes.targets.precision.layers import Linear, matrices_of, outermost
from tfgraft_passes.targets.precision.weights import steps_of, store_weights, summed_axes
from tfgraft_passes.tensors import is_float32

Arithmetic = Literal["float", "static", "dynamic", "static and symmetric"]
_GLANCE, _SMALL = 4, 2**16  # the moments of a larger tensor come from one run in so many


class Int8Builder(Builder):
    def __init__(
        self,
        path: Path,
        is_generated: bool,
        progress: Progress,
        arithmetic: Arithmetic,
        per_channel: bool = True,
    ) -> None:
        super().__init__(path, is_generated, progress)
        self._per_channel = per_channel
        self._arithmetic, self._is_symmetric = arithmetic, arithmetic == "static and symmetric"
        self.has_ranges = arithmetic not in ("float", "dynamic")
        self._linear = {name: x for name, node in self._layers.items() if (x := Linear.of(node))}
        self._glue = int8.glue_of(self._graph, self._linear) if self.has_ranges else {}
        # By tensor and channel axis; and by layer, for those whose input and result were both seen.
        self._seen: dict[tuple[str, int], Seen] = {}
        self._inputs: dict[str, Seen] = {}
        self._results: dict[str, Seen] = {}
        self._gains = cache(self._best_gains)

    def _rounding(self) -> list[gs.Node]:
        """The nodes whose results are rounded."""
        convolutions = [x for x in self._graph.nodes if x.op == "Conv" and x.name in self._linear]
        return (
            convolutions + [x for x in self._graph.nodes if x.name in self._glue] if self.has_ranges else []
        )

    def calibrate(self, feeds: Sequence[Values], probes: Sequence[Values]) -> None:
        self._probes, known = probes, self._linear.keys() - self._blind
        ends = {
            node.name: [
                (x.name, self._linear[node.name].channel_axis) for x in (node.inputs[0], *node.outputs)
            ]
            for node in self._graph.nodes
            if node.name in known
        }
        rounded = [
            (x.name, 1) for y in self._rounding() for x in (*y.inputs, int8.activated(y)) if _is_data(x)
        ]
        ranged = {*(x[0] for x in ends.values()), *rounded}
        seen = {key: Seen(key[1]) for key in (*ranged, *(x[1] for x in ends.values()))}
        runs = traced(self._path, sorted(x for x, _ in seen), feeds if seen else (), self._progress)
        for number, values in enumerate(runs):
            # Extremes need all the data. Moments need less, unless each run gives only a row or so.
            for key, each in seen.items():
                if not number % _GLANCE or values[key[0]].size <= _SMALL:
                    each.add(values[key[0]])
                elif key in ranged:
                    each.add(values[key[0]], with_moments=False)
        self._seen = {key: x for key, x in seen.items() if x.is_usable}
        for name, (first, last) in ends.items():
            if first in self._seen and last in self._seen:
                self._inputs[name], self._results[name] = self._seen[first], self._seen[last]
        if self.has_ranges:
            self.computing = list(self._inputs)
        elif self._arithmetic == "dynamic":
            self.computing = [x for x, y in self._layers.items() if x in known and y.op != "Conv"]

    def harm(self, of_arithmetic: bool) -> dict[str, float]:
        """Noise over signal at the last layers. A layer that was not seen, as in a loop, is judged by its weights."""
        names = self.computing if of_arithmetic else list(self._layers)
        noises = {name: self._noise(name, of_arithmetic) for name in names if name in self._inputs}
        last = outermost(self._graph, is_from_inputs=False) & self._inputs.keys()
        tensors = {name: self._layers[name].outputs[0].name for name in self._inputs}
        ends = {tensors[x]: partial(_harm_at, self._results[x], self._linear[x].channel_axis) for x in last}
        if ends and len(noises) > 1:
            by_tensor = {tensors[name]: noise for name, noise in noises.items()}
            found = disturbed(self._path, by_tensor, ends, self._probes, self._progress)
            known = {name: found[tensors[name]] / len(self._probes) for name in noises}
        else:
            known = {x: _worst(y.scattered + y.even, self._results[x]) for x, y in noises.items()}
        return {x: known[x] if x in known else _harm_of_weights(self._layers[x]) for x in names}

    def _noise(self, name: str, of_arithmetic: bool) -> Noise:
        layer = self._linear[name]
        scattered, even = balance.noise_of(
            layer, self._inputs[name], self._gains(name, of_arithmetic), of_arithmetic
        )
        for node in self._rounding() if of_arithmetic else ():
            result = self._seen.get((int8.activated(node).name, 1))
            if result and self._glue.get(node.name, node.name) == name:
                scattered = scattered + rounding_noise(result.grid(self._is_symmetric, True).scale)
        # Rounding leaves a dead channel dead, and the next layer may have huge weights for it.
        most = self._results[name].variance
        return Noise(np.minimum(scattered, most), np.minimum(even, most), layer.channel_axis)

    def _best_gains(self, name: str, rounds_input: bool) -> Array | None:
        layer = self._linear[name]
        if name in self._blind:
            return balance.even_weights(layer) if balance.is_uneven(layer) else None
        if len(self._layers[name].inputs[1].outputs) > 1:
            return None  # the steps of an unrolled cell would each need their own copy of its kernel
        # A Mul between two int8 convolutions would cost a trip through float.
        if name not in self._inputs or (rounds_input and layer.channel_axis == 1):
            return None
        return balance.best_gains(layer, self._inputs[name], rounds_input)

    def _reduce(self, graph: gs.Graph, setting: Setting, computing: set[str]) -> None:
        stored = self._layers.keys() - {*setting.float_weights}
        found = {x: self._gains(x, x in computing) for x in self._linear if x in stored}
        gains = {name: gain for name, gain in found.items() if gain is not None}
        balance.apply_gains(graph, gains)
        # The means of generated samples are not those of real ones.
        means = {x: y.mean * gains.get(x, 1) for x, y in self._inputs.items() if not self._is_generated}
        evened = {x.inputs[0].name: x.name for x in graph.nodes if x.name in gains.keys() & computing}
        axes = {x.inputs[0].name: -1 for x in graph.nodes if x.name in computing and x.op != "Conv"}

        def grid_of(tensor: gs.Tensor) -> Grid | None:
            if layer := evened.get(tensor.name):
                return self._inputs[layer].grid_after(gains[layer], self._is_symmetric)
            seen = self._seen.get((tensor.name, axes.get(tensor.name, 1)))
            return seen.grid(self._is_symmetric, setting.clips) if seen else None

        if computing and self.has_ranges:
            int8.compute_statically(graph, computing, means, grid_of, self._per_channel)
        elif computing:
            int8.compute_dynamically(graph, computing, means)
        int8.round_weights(graph, stored, means)
        store_weights(graph, stored, as_half=False)
        rewrite(graph, keep_skip_apart)


def _is_data(tensor: gs.Tensor) -> bool:
    return isinstance(tensor, gs.Variable) and is_float32(tensor)


def _worst(noise: Array, result: Seen) -> float:
    """Noise over signal: of the worst channel among a few, and on average among many."""
    variance = np.where(result.variance > 0, result.variance, result.variance.mean() or np.inf)
    shares = noise / variance
    return float(shares.max() if len(variance) <= MANY_COLUMNS else noise.mean() / variance.mean())


def _harm_at(result: Seen, axis: int, error: Array) -> float:
    squares = np.square(np.moveaxis(error, axis, -1)).reshape(-1, len(result.variance))
    return _worst(squares.mean(0), result) if squares.size else 0.0


def _harm_of_weights(node: gs.Node) -> float:
    found = ((x.values, summed_axes(node, index)) for index, x in matrices_of(node).items())
    shares = (
        rounding_noise(steps_of(x, axes)).mean() / np.square(x).mean()
        for x, axes in found
        if axes and x.any()
    )
    return float(max(shares, default=0))
