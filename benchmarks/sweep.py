"""Convert and verify, with no flags, one model of each keras.applications family and a BERT-style encoder.

python -m benchmarks.sweep [NAME ...]
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import onnx

import tfgraft
from benchmarks.models import cached

MODELS = (
    "ConvNeXtTiny",
    "DenseNet121",
    "EfficientNetB0",
    "EfficientNetV2B0",
    "InceptionResNetV2",
    "InceptionV3",
    "MobileNet",
    "MobileNetV2",
    "MobileNetV3Small",
    "NASNetMobile",
    "ResNet50",
    "ResNet50V2",
    "VGG16",
    "Xception",
    "bert",
)


def convert(name: str) -> tuple[bool, str]:
    """Whether the model was verified, and its row of the table."""
    [model] = cached(name, "saved_model")
    with tempfile.TemporaryDirectory() as folder:
        output, start = Path(folder) / "model.onnx", time.perf_counter()
        try:
            tfgraft.convert(model, output)
        except tfgraft.TfgraftError as error:
            return False, f"| {name} | FAILED: {' '.join(str(error).split())} | | | |"
        seconds = time.perf_counter() - start
        ops = Counter(node.op_type for node in onnx.load(output).graph.node)
    return True, f"| {name} | verified | {seconds:.0f} | {ops.total()} | {ops['Transpose']} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=MODELS)
    names = parser.parse_args().names
    print("| Model | Result | Seconds | Nodes | Transposes |\n|---|---|---|---|---|")
    verified = 0
    # A new process for each model, so that memory is given back.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for passed, row in pool.map(convert, names):
            verified += passed
            print(row, flush=True)
    print(f"\n{verified} of {len(names)} verified")
    return int(verified < len(names))


if __name__ == "__main__":
    sys.exit(main())
