"""Seeds faults into converted files, and counts how many `verify` traces to their layer.

python -m benchmarks.localising                 # 50 faults of five kinds in five architectures
python -m benchmarks.localising --every-conv    # each convolution of MobileNetV2, scaled by 1.05
"""

import argparse
import copy
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import tfgraft
from benchmarks.models import cached

MODELS = ("MobileNetV2", "ResNet50", "EfficientNetB0", "InceptionV3", "bert")
LAYERS = ("Conv", "Gemm", "MatMul")


def shift_channel(weights, random):
    shifted = weights.copy()
    shifted[random.integers(len(weights))] += 4 * weights.std()
    return shifted


FAULTS = {
    "scaled by 1.05": lambda weights, random: weights * np.float32(1.05),
    "rows swapped": lambda weights, random: np.roll(weights, 1, axis=0),
    "noise added": lambda weights, random: (
        weights + random.normal(0, weights.std() / 5, weights.shape).astype("f4")
    ),
    "rounded to 4 bits": lambda weights, random: np.round(weights / (step := np.ptp(weights) / 15)) * step,
    "one channel shifted": shift_channel,
}


def layers_of(model):
    stored = {tensor.name for tensor in model.graph.initializer}
    return [node for node in model.graph.node if node.op_type in LAYERS and node.input[1] in stored]


def try_fault(source, model, node, fault, random, path):
    """Whether the fault was traced to the node's layer, and how long that took."""
    broken = copy.deepcopy(model)
    weights = next(tensor for tensor in broken.graph.initializer if tensor.name == node.input[1])
    weights.CopyFrom(
        numpy_helper.from_array(FAULTS[fault](numpy_helper.to_array(weights), random), weights.name)
    )
    onnx.save(broken, path)
    start, found = time.perf_counter(), None
    try:
        tfgraft.verify(source, path)
    except tfgraft.ParityError as error:
        found = error.result.first_divergence
    is_traced = found is not None and node.name.startswith(f"{found.layer}/")
    if not is_traced:
        print(f"  missed: {node.name} {fault}: {found or 'passed'}", flush=True)
    return is_traced, time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every-conv", action="store_true")
    every_conv = parser.parse_args().every_conv
    random, traced = np.random.default_rng(0), []
    for name in MODELS[:1] if every_conv else MODELS:
        [source] = cached(name, "saved_model")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            tfgraft.convert(source, path)
            start = time.perf_counter()
            tfgraft.verify(source, path)
            plain, model = time.perf_counter() - start, onnx.load(path)
            layers = layers_of(model)
            if every_conv:
                cases = [(node, "scaled by 1.05") for node in layers if node.op_type == "Conv"]
            else:
                cases = [(layers[random.integers(len(layers))], fault) for fault in [*FAULTS] * 2]
            hits, seconds = zip(
                *(try_fault(source, model, *case, random, path) for case in cases), strict=True
            )
        traced += hits
        print(
            f"{name}: {sum(hits)} of {len(hits)} traced, in {np.median(seconds) / plain:.1f}x a plain verify",
            flush=True,
        )
    print(f"{sum(traced)} of {len(traced)} faults traced to their layer")
    return 0 if np.mean(traced) >= (1 if every_conv else 0.95) else 1


if __name__ == "__main__":
    sys.exit(main())
