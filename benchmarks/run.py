"""Measure tfgraft beside tf2onnx and OpenVINO's converter, and print the tables in Markdown.

    python -m benchmarks.run goals

Models are built once, in the folder that TFGRAFT_BENCHMARK_CACHE names or else a temporary one.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from pathlib import Path

from benchmarks import goals, peers
from benchmarks.table import print_table

_RUN = (*goals.LARGE, "EfficientNetB0", "MobileNetV3Large", "lstm")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="+", choices=("goals", "runtime"))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        contest = cache(lambda model, file_format: peers.Contest(model, file_format, scratch))
        tables: dict[str, tuple[str, Sequence[str], Callable[[], goals.Rows]]] = {
            "goals": (
                "Converting",
                goals.HEADER,
                lambda: chain(goals.peer_rows(contest), goals.size_rows(scratch)),
            ),
            "runtime": (
                "Running one sample",
                peers.RUNTIME,
                lambda: peers.runtime_rows([contest(model, "saved_model") for model in _RUN]),
            ),
        }
        for table in parser.parse_args().tables:
            title, header, rows = tables[table]
            print_table(f"{title}, on {os.cpu_count()} cores", header, rows())


if __name__ == "__main__":
    main()
