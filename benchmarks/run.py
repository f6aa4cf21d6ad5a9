"""Measure tfgraft beside tf2onnx and OpenVINO's converter, and print the tables in Markdown.

    python -m benchmarks.run --models ResNet50 --tables convert

Models are built once, in the folder that TFGRAFT_BENCHMARK_CACHE names or else a temporary one.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from benchmarks import peers, precision, sizes
from benchmarks.models import FORMATS
from benchmarks.table import print_table

# The last two played no part in tuning.
MODELS = (
    "ResNet50",
    "InceptionV3",
    "EfficientNetB0",
    "MobileNetV3Large",
    "bert",
    "lstm",
    "Xception",
    "NASNetMobile",
)
TABLES = ("convert", "openvino", "runtime", "startup", "commands", "scaling", "large", "precision")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--models", nargs="+", default=MODELS, help="bert, lstm or any of keras.applications")
    parser.add_argument(
        "--formats", nargs="+", choices=FORMATS, default=FORMATS, help="for the convert table"
    )
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        contest = cache(lambda model, file_format: peers.Contest(model, file_format, scratch))

        def each(*formats: str, models: tuple[str, ...] = arguments.models) -> list[peers.Contest]:
            return [contest(model, kind) for model in models for kind in formats or ["saved_model"]]

        tables: dict[str, tuple[str, Sequence[str], Callable[[], sizes.Rows]]] = {
            "convert": ("Converting", peers.CONVERT, lambda: peers.convert_rows(each(*arguments.formats))),
            "openvino": ("Converting to OpenVINO", peers.OPENVINO, lambda: peers.openvino_rows(each())),
            "runtime": ("Running one sample", peers.RUNTIME, lambda: peers.runtime_rows(each())),
            "startup": ("Starting", sizes.STARTUP, lambda: sizes.startup_rows(scratch)),
            "commands": (
                "Each command",
                sizes.COMMANDS,
                lambda: sizes.command_rows(each(models=("tiny", "ResNet50"))),
            ),
            "scaling": ("Scaling", sizes.SCALING, lambda: sizes.scaling_rows(scratch)),
            "large": ("Past 2 GB", sizes.LARGE, lambda: sizes.large_rows(scratch)),
            "precision": ("Precision", precision.PRECISION, lambda: precision.precision_rows(scratch)),
        }
        print(f"Measured on {os.cpu_count()} cores.")
        for table in arguments.tables:
            title, header, rows = tables[table]
            print_table(title, header, rows())


if __name__ == "__main__":
    main()
