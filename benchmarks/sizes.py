"""How each command's time and memory go with the size of the model."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.models import CACHE
from benchmarks.peers import Contest
from benchmarks.processes import must, python, tfgraft

Rows = Iterator[Sequence[object]]
_CHECKS = {"no": ["--no-verify"], "yes": []}


def _synthetic(kind: str, size: int) -> Path:
    path = CACHE / f"{kind}-{size}"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        must(python("-m", "benchmarks.synthetic", kind, size, partial))
        partial.rename(path)
    return path


STARTUP = ("Command", "Best of three", "Exit status")


def startup_rows(scratch: Path) -> Rows:
    commands: dict[str, list[object]] = {
        "`--help`": ["--help"],
        "`--version`": ["--version"],
        "a usage error": ["convert", "--no-such-flag"],
        "a missing file": ["convert", scratch / "absent.pb"],
    }
    for title, arguments in commands.items():
        cost = min((tfgraft(*arguments) for _ in range(3)), key=lambda cost: cost.seconds)
        yield title, f"{cost.seconds:.2f} s", cost.status


COMMANDS = ("Model", "Command", "Command line", "Python API", "Over `import tensorflow`")


def command_rows(contests: Sequence[Contest]) -> Rows:
    importing = min(must(python("-c", "import tensorflow")).seconds for _ in range(2))
    for each in contests:
        model, onnx = str(each.source), str(each.folder / "command.onnx")
        commands = {
            "convert": ([model, "-o", onnx], f"tfgraft.convert({model!r}, {onnx!r})"),
            "verify": ([model, onnx], f"tfgraft.verify({model!r}, {onnx!r})"),
            "inspect": ([model], f"tfgraft.inspect({model!r})"),
            "get": ([model, "*/bias"], f"tfgraft.get({model!r}, '*/bias')"),
            "bench": ([onnx], f"from tfgraft.bench import bench; bench([{onnx!r}])"),
        }
        for command, (arguments, code) in commands.items():
            cost = tfgraft(command, *arguments)
            yield (
                each.name,
                command,
                cost,
                python("-c", f"import tfgraft; {code}"),
                f"{cost.seconds - importing:+.1f} s",
            )


SCALING = ("Ten times the", "Verified", "Small", "Large", "Time", "Memory")


def scaling_rows(scratch: Path) -> Rows:
    for kind, title, size in (("nodes", "nodes, to 100,000", 10_000), ("weights", "weights, to 1 GB", 100)):
        for verified, flags in _CHECKS.items():
            small, large = (
                tfgraft("convert", _synthetic(kind, each), "-o", scratch / "scaled.onnx", *flags)
                for each in (size, 10 * size)
            )
            ratios = [f"{large.seconds / small.seconds:.1f}x", f"{large.peak_bytes / small.peak_bytes:.1f}x"]
            yield title, verified, small, large, *("--" if small.status or large.status else ratios)


LARGE = ("2.5 GB of weights", "Cost", "Peak memory over weights")


def large_rows(scratch: Path) -> Rows:
    model = _synthetic("weights", 2500)
    weights = sum(file.stat().st_size for file in (model / "variables").iterdir())
    for flags in (["--no-verify"], [], ["--openvino"]):
        cost = tfgraft("convert", model, "-o", scratch / "large.onnx", *flags)
        yield (
            f"`{' '.join(['convert', *flags])}`",
            cost,
            "-" if cost.status else f"{cost.peak_bytes / weights:.1f}x",
        )
