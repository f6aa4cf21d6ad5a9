"""Time and peak memory of whole processes."""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
_LONG_SECONDS = 10
# ru_maxrss counts kilobytes, except on macOS.
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int
    status: int = 0
    last_line: str = ""

    def then(self, other: "Cost") -> "Cost":
        """The cost of running both, one after the other."""
        failed = self if self.status else other
        peak = max(self.peak_bytes, other.peak_bytes)
        return Cost(self.seconds + other.seconds, peak, failed.status, failed.last_line)

    def __str__(self) -> str:
        return (
            f"fails: {self.last_line}"
            if self.status
            else f"{self.seconds:.2f} s, {self.peak_bytes / 1e9:.2f} GB"
        )


def python(*arguments: object) -> Cost:
    """Run Python. The peak is the largest sum of resident memory over the process and its children."""
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | _ENVIRONMENT)
        done, peaks = threading.Event(), [0]
        watcher = threading.Thread(target=_watch, args=(process.pid, done, peaks))
        watcher.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        finally:
            done.set()
            process.kill()
        seconds = time.perf_counter() - start
        watcher.join()
        log.seek(0)
        last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2][:120]
    return Cost(seconds, max(usage.ru_maxrss * _RSS_UNIT, *peaks), process.returncode, last_line)


def _watch(pid: int, done: threading.Event, peaks: list[int]) -> None:
    while not done.wait(0.05):
        with contextlib.suppress(psutil.Error):  # a process may end at any moment
            root = psutil.Process(pid)
            tree = [root, *root.children(recursive=True)]
            # Between fork and exec, a child shows its parent's memory as its own.
            peaks.append(sum({tuple(each.cmdline()): each.memory_info().rss for each in tree}.values()))


def tfgraft(*arguments: object) -> Cost:
    return python("-m", "tfgraft", *arguments)


def must(cost: Cost) -> Cost:
    """For a step without which there is nothing to measure."""
    if cost.status:
        raise SystemExit(f"A step of the benchmark failed: {cost.last_line}")
    return cost


def median(measure: Callable[[], Cost]) -> Cost:
    """The middle one of three runs, or the only one if it is long."""
    first = measure()
    if first.status or first.seconds > _LONG_SECONDS:
        return first
    return sorted([first, measure(), measure()], key=lambda cost: cost.seconds)[1]
