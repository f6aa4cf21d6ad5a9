"""Does the work in a child process, so that a native crash or a kill is a clear error and leaves nothing behind."""

import gc
import multiprocessing
import multiprocessing.connection
import os
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Generator, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from tfgraft.errors import LimitError, TfgraftError, gist
from tfgraft.files.staging import DELIVERING, staging_prefix
from tfgraft.request.progress import Progress


class Task(NamedTuple):
    """A call of `module:function`, which also takes `progress`."""

    function: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]


def supervise(
    tasks: Sequence[Task], folders: Sequence[Path], progress: Progress, verbose: bool
) -> Generator[Any, None, None]:
    """Each task's result or `TfgraftError`. `folders` are those in which files are staged."""
    done = 0
    while done < len(tasks):
        with tempfile.TemporaryDirectory(prefix="tfgraft-") as scratch:
            ours, theirs = multiprocessing.Pipe(duplex=False)
            child = multiprocessing.Process(
                target=_work, args=(tasks[done:], theirs, Path(scratch), folders, verbose)
            )
            child.start()
            theirs.close()
            stage = "starting"
            try:
                while done < len(tasks):
                    kind, message = ours.recv()
                    if kind == "progress":
                        stage = message[0]
                        progress(*message)
                    else:
                        done += 1
                        yield message
            except (EOFError, OSError):
                child.join()
                done += 1
                yield _crash(child.exitcode, stage, Path(scratch, "log"))
            finally:
                _stop(child, folders)


def _stop(child: Any, folders: Sequence[Path]) -> None:
    """A child that is delivering its files ignores the request, and gets a moment to finish."""
    child.terminate()
    child.join(2)
    child.kill()
    child.join()
    _remove_staged(child.pid, folders)


def _remove_staged(pid: int, folders: Sequence[Path]) -> None:
    for folder in folders:
        for staged in folder.glob(f"{staging_prefix(pid)}*"):
            shutil.rmtree(staged, ignore_errors=True)


def _crash(code: int | None, stage: str, log: Path) -> TfgraftError:
    doing = stage[0].lower() + stage[1:]
    if sys.platform != "win32" and code == -signal.SIGKILL:
        return LimitError(
            f"The work was killed while {doing}, most likely for lack of memory. Try smaller shapes."
        )
    lines = log.read_text("utf-8", "replace").splitlines() if log.exists() else []
    last = next((line for line in lines[::-1] if line[:1] == "F" or "rror" in line or "what()" in line), "")
    how = signal.Signals(-code).name if code and code < 0 else f"exit code {code}"
    said = f' Its last words: "{last.strip()[:300]}"' if last else ""
    return TfgraftError(
        f"A library crashed ({how}) while {doing}; nothing was written.{said} Run again with -v for its log."
    )


def _work(tasks: Sequence[Task], pipe: Any, scratch: Path, folders: Sequence[Path], verbose: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_follow_parent, args=(scratch, folders), daemon=True).start()
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
    os.environ["CUDA_VISIBLE_DEVICES"], os.environ["KERAS_BACKEND"] = "-1", "tensorflow"
    # Standard output belongs to the result, whatever a library or a model's own code prints.
    if not verbose:
        os.dup2(os.open(scratch / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    os.dup2(2, 1)
    # Most objects here live to the end, and the collector would scan them again and again.
    gc.set_threshold(200_000, 20, 20)
    lock = threading.Lock()

    def send(kind: str, message: Any) -> None:
        with lock:
            pipe.send((kind, message))

    for task in tasks:
        send("result", attempt(task, lambda *message: send("progress", message), verbose))
    os._exit(0)


def attempt(task: Task, progress: Any, verbose: bool) -> Any:
    try:
        module, _, name = task.function.partition(":")
        return getattr(import_module(module), name)(*task.arguments, **task.options, progress=progress)
    except Exception as error:
        if verbose:
            traceback.print_exc()
        # A subclass may need TensorFlow to be unpickled.
        if isinstance(error, TfgraftError):
            plain = next(base for base in type(error).__mro__ if base.__module__ == TfgraftError.__module__)
            same = plain(*error.args)
            vars(same).update(vars(error))
            return same
        if isinstance(error, MemoryError):
            return LimitError(
                "There is not enough memory for this model. Use smaller shapes or a larger machine."
            )
        return TfgraftError(
            f"The model stopped tfgraft with {type(error).__name__}: {gist(error)}. Nothing was written. If the "
            "file is whole, this is a fault in tfgraft: please report it with the output of -v."
        )


def _follow_parent(scratch: Path, folders: Sequence[Path]) -> None:
    """If the command itself is killed, clean up and go too."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    multiprocessing.connection.wait([parent.sentinel])
    with suppress(OSError), DELIVERING:
        _remove_staged(os.getpid(), folders)
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)
