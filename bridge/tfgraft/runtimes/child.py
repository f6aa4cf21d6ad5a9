"""Objects that live in a child process, so that a native crash is only an error.

Requests and replies are pickles on the child's standard input and output. The child cleans up and exits as
soon as its input closes, so it cannot outlive the parent, however that ends.
"""

import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, Any

from tfgraft.errors import LimitError, TfgraftError, UnsupportedError
from tfgraft.files import staging
from tfgraft.request.progress import Progress, quiet

_SECONDS_TO_EXIT = 2  # enough to finish renaming a run's files
# glibc then asks for large pages, and filling a copy of the weights takes far fewer page faults.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
_SENDING = threading.Lock()
_replies: IO[bytes]


class Child:
    """Starts at once, and imports `preload` meanwhile. `title` names it in errors."""

    def __init__(
        self, title: str, *preload: str, environment: Mapping[str, str] | None = None, shows_log: bool = False
    ) -> None:
        self._title, self._lock = title, threading.Lock()
        self._scratch = Path(tempfile.mkdtemp(prefix="tfgraft-"))
        settings = {"TMPDIR": str(self._scratch), "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        program = f"from {__name__} import serve; serve()"
        with (self._scratch / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program, str(self._scratch)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=None if shows_log else log,
                env={**_HUGE_PAGES, **os.environ, **(environment or {}), **settings},
            )
        for module in preload:
            self.begin("importlib:import_module", module)

    def begin(self, function: str, *args: Any) -> None:
        """Have work done that only saves time later. Nobody waits for it, or hears of its failure."""
        assert self._process.stdin is not None
        with self._lock, suppress(OSError):
            _send(self._process.stdin, pickle.dumps((function, args, False)))

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(
        self, function: str, *args: Any, doing: str, seconds: float | None = None, progress: Progress = quiet
    ) -> Any:
        """Call `module:function`. `doing` completes the sentence "OpenVINO failed while ..."."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None and replies is not None
        timer, kind = threading.Timer(seconds or 0, self._process.kill), "progress"
        with self._lock:
            try:
                if seconds is not None:
                    timer.start()
                # Pickled twice, so that only the main thread there imports what the arguments need.
                _send(requests, pickle.dumps((function, args, True), protocol=5))
                while (reply := pickle.load(replies))[0] == "progress":
                    doing = reply[1][0][0].lower() + reply[1][0][1:]
                    progress(*reply[1])
                kind, answer = reply
            except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                self._process.wait()
                if seconds is not None and timer.finished.wait(0.1):
                    late = f"{self._title} was still {doing} after {seconds:g} s."
                    raise LimitError(f"{late} If the model needs longer, raise --time-limit.") from None
                raise self._crash(doing) from None
            finally:
                timer.cancel()
                if kind == "progress":  # an answer that came later would be taken for the next one
                    self.close()
        if kind == "result":
            return answer
        raise answer if kind == "error" else UnsupportedError(f"{self._title} failed while {doing}: {answer}")

    def create(self, class_name: str, *args: Any, doing: str) -> "Remote":
        """An object of the class `module:name`, which stays in the child."""
        return Remote(self, self.call(f"{__name__}:_create", class_name, *args, doing=doing))

    def _crash(self, doing: str) -> TfgraftError:
        code = self._process.returncode
        how = signal.Signals(-code).name if code < 0 else f"exit code {code}"
        if how == "SIGKILL":
            return LimitError(f"{self._title} was killed while {doing}, most likely for lack of memory.")
        lines = (self._scratch / "log").read_text("utf-8", "replace").splitlines()
        fatal = [line for line in lines if line[:1] == "F" or "rror" in line or "what()" in line]
        said = f' Its last words: "{fatal[-1].strip()[:300]}"' if fatal else ""
        return UnsupportedError(f"{self._title} crashed ({how}) while {doing}; nothing was written.{said}")

    def close(self) -> None:
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):  # a request may still be in the buffer
                pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_EXIT)
        self._process.kill()
        self._process.wait()
        staging.clean_up(self._scratch)


@dataclass(frozen=True)
class Remote:
    """An object in a child process."""

    child: Child
    number: int

    def call(self, method: str, *args: Any, doing: str, **options: Any) -> Any:
        return self.child.call(f"{__name__}:_call", self.number, method, *args, doing=doing, **options)

    def release(self) -> None:
        if self.child.is_alive:
            self.child.call(f"{__name__}:_objects.__delitem__", self.number, doing="freeing memory")


def _send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe, protocol=5)
    pipe.flush()


# From here on, the child's side.
_objects: dict[int, Any] = {}


def _create(class_name: str, *args: Any) -> int:
    made = resolve_name(class_name)(*args)
    _objects[id(made)] = made
    return id(made)


def _call(number: int, method: str, *args: Any) -> Any:
    return getattr(_objects[number], method)(*args)


def _reply(kind: str, message: Any) -> None:
    with _SENDING, suppress(BrokenPipeError):
        _send(_replies, (kind, message))


def report_progress(stage: str, done: int | None = None, total: int | None = None, /) -> None:
    _reply("progress", (stage, done, total))


def serve() -> None:
    global _replies
    _replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print, and so may a model's own code
    # On Windows, a library that looks at standard input while it loads would wait for the read below to end.
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number in staging.STOP_SIGNALS:  # they reach the parent too, which then closes our input
        signal.signal(number, signal.SIG_IGN)
    # Not `gettempdir`: if the folder is gone already, that gives the system's, which would then be deleted.
    staging.scratch = scratch = Path(sys.argv[1])
    pending: queue.Queue[bytes] = queue.Queue()

    def listen() -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                pending.put(pickle.load(requests))
        with staging.DELIVERING:
            staging.clean_up(scratch)
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    # Most objects here live to the end, and the collector would scan them again and again.
    gc.set_threshold(200_000, 100, 100)
    if sys.platform != "win32":
        sys.setdlopenflags(os.RTLD_LAZY)  # most of a large library's functions are never called
    while True:
        function, args, is_awaited = pickle.loads(pending.get())
        if not is_awaited:
            with suppress(Exception):
                resolve_name(function)(*args)
            continue
        try:
            _reply("result", resolve_name(function)(*args))
        except (TfgraftError, OSError) as error:
            _reply("error", error)
        except Exception as error:
            # OpenVINO wraps its messages in the places of its C++ source.
            lines = [x for x in str(error).splitlines() if not x.startswith(("Exception from ", "Check '"))]
            _reply("failure", " ".join(" ".join(lines).split())[:600] or repr(error))
