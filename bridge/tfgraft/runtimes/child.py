"""Call one module's functions in a child process, so that a native crash is only an error.

Requests and replies are pickles on the child's standard input and output. The child exits
as soon as its input closes, so it cannot outlive the parent, however that ends.
"""

import contextlib
import importlib
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
from typing import Any

from tfgraft.errors import LimitError, TfgraftError, UnsupportedError

_QUIET = {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}


class Child:
    """Starts at once and imports `module` in the background; `call` waits for its answer."""

    def __init__(self, module: str, title: str) -> None:
        self._title = title
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives until close()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | _QUIET,
        )

    def call(self, function: str, *args: Any, doing: str, seconds: float | None = None) -> Any:
        """`doing` completes the sentence "OpenVINO failed while ..."."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None and replies is not None
        timer = threading.Timer(seconds or 0, self._process.kill)
        if seconds is not None:
            timer.start()
        try:
            pickle.dump((function, args), requests, protocol=5)
            requests.flush()
            succeeded, answer = pickle.load(replies)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = self._process.wait()
            if seconds is not None and timer.finished.wait(0.1):
                raise LimitError(
                    f"{self._title} was still {doing} after {seconds:g} s. "
                    "If the model needs longer, raise --time-limit."
                ) from None
            raise UnsupportedError(
                f"{self._title} crashed while {doing} (exit status {status}). {self._last_words()}"
            ) from None
        finally:
            timer.cancel()
        if succeeded:
            return answer
        if isinstance(answer, TfgraftError | OSError):
            raise answer
        raise UnsupportedError(f"{self._title} failed while {doing}: {answer}")

    def create(self, class_name: str, *args: Any, doing: str) -> None:
        """From now on, `call` reaches the methods of a new object instead of the module's functions."""
        self.call(class_name, *args, doing=doing)

    def _last_words(self) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return (
            f"Its last message: {lines[-1][:300]}"
            if lines
            else "It left no message; memory may have run out."
        )

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError):  # a request may still be in the buffer
            self._process.__exit__(None, None, None)
        self._process.wait()
        self._log.close()


def _serve(module_name: str) -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # libraries print
    pending: queue.Queue[tuple[str, tuple[Any, ...]]] = queue.Queue()
    served = importlib.import_module(module_name)

    def listen() -> None:
        try:
            while True:
                pending.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        function, args = pending.get()
        try:
            member = getattr(served, function)
            answer = member(*args)
            if isinstance(member, type):
                served, answer = answer, None
            reply = True, answer
        except (TfgraftError, OSError) as error:
            reply = False, error
        except Exception as error:
            reply = False, _essence(error)
        pickle.dump(reply, replies, protocol=5)
        replies.flush()


def _essence(error: Exception) -> str:
    """The message without the C++ source locations that wrap it."""
    lines = [line.strip() for line in str(error).splitlines()]
    kept = [line for line in lines if line and not line.startswith(("Exception from ", "Check '"))]
    return " ".join(kept or lines)[:600] or type(error).__name__


if __name__ == "__main__":
    _serve(sys.argv[1])
