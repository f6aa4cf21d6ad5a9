"""Runs of the fp32 file that show what its tensors hold, and how far noise in each moves the results."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from tfgraft.errors import ParityError
from tfgraft.request.progress import Progress
from tfgraft.runtimes.arrays import Array, Values
from tfgraft.runtimes.onnxruntime import OnnxRunner


class Noise(NamedTuple):
    """What rounding adds to a tensor, as variances by channel.

    Rounded activations err anew at each place. A rounded weight errs alike all over an image.
    """

    scattered: Array
    even: Array
    axis: int

    def drawn(self, shape: list[int], random: np.random.Generator) -> Array:
        by_channel = [-1, *[1] * (len(shape) - 2)] if self.axis == 1 else [-1]
        scattered, even = (np.sqrt(x).astype("f4").reshape(by_channel) for x in (self.scattered, self.even))
        # Half of a weight's error is taken to change from place to place too.
        shift = random.standard_normal((shape[0], *even.shape) if self.axis == 1 else even.shape, "f4")
        spread = np.sqrt(12 * (scattered**2 + even**2 / 2))
        return np.asarray(spread * (random.random(shape, "f4") - 0.5) + shift * even / 2**0.5, "f4")


def _exposing(path: Path, tensors: Iterable[str]) -> onnx.ModelProto:
    model = onnx.load_model(path, format="protobuf", load_external_data=False)
    ports = {port.name for port in (*model.graph.input, *model.graph.output)}
    model.graph.output.extend(onnx.ValueInfoProto(name=x) for x in dict.fromkeys(tensors) if x not in ports)
    return model


def traced(
    path: Path, tensors: Iterable[str], feeds: Sequence[Values], progress: Progress
) -> Iterator[Values]:
    """The values of `tensors`, for each of `feeds`."""
    if not feeds:
        return
    runner = OnnxRunner(path, edited=_exposing(path, tensors))
    for done, each in enumerate(feeds):
        progress("Calibrating", done, len(feeds))
        yield each | runner.run(each)


def disturbed(
    path: Path,
    noises: Mapping[str, Noise],
    ends: Mapping[str, Callable[[Array], float]],
    feeds: Sequence[Values],
    progress: Progress,
) -> dict[str, float]:
    """For each tensor of `noises`, the harm that its noise alone does to the `ends`, each by its own measure.

    One session serves them all: every such tensor gets an input that is added to it, and is usually 0.
    """
    model = _exposing(path, [*ends, *(f"{name}/shape" for name in noises)])
    for place, node in reversed(list(enumerate(model.graph.node, 1))):
        if (name := node.output[0]) in noises:
            node.output[0] = f"{name}/clean"
            added = onnx.helper.make_tensor_value_info(f"{name}/noise", onnx.TensorProto.FLOAT, None)
            model.graph.input.append(added)
            model.graph.node.insert(place, onnx.helper.make_node("Shape", [name], [f"{name}/shape"]))
            model.graph.node.insert(place, onnx.helper.make_node("Add", [node.output[0], added.name], [name]))
    runner, random = OnnxRunner(path, edited=model), np.random.default_rng(0)
    silence, harm = {f"{name}/noise": np.zeros((), "f4") for name in noises}, dict.fromkeys(noises, 0.0)
    for number, each in enumerate(feeds):
        clean = runner.run(each | silence)
        for done, (name, noise) in enumerate(noises.items(), number * len(noises)):
            progress("Ranking the layers", done, len(feeds) * len(noises))
            try:
                drawn = noise.drawn(clean[f"{name}/shape"].tolist(), random)
                got = runner.run(each | silence | {f"{name}/noise": drawn})
                harm[name] += sum(measure(got[end] - clean[end]) for end, measure in ends.items())
            except (ParityError, ValueError):  # the noise changed a shape
                harm[name] = np.inf
    return harm
