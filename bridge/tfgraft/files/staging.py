"""A run's files appear together, once they are right, or not at all."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tfgraft.errors import RequestError

# Held while files are renamed, for a thread that is about to end the process.
DELIVERING = threading.Lock()
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
# In a child process, its temporary folder. Staged folders are listed there, in case it never gets to remove them.
scratch: Path | None = None
_LIST = "staged"


def clean_up(scratch: Path) -> None:
    """Remove what a child process leaves behind."""
    with suppress(OSError):
        for folder in filter(None, (scratch / _LIST).read_bytes().split(b"\0")):
            shutil.rmtree(os.fsdecode(folder), ignore_errors=True)
    shutil.rmtree(scratch, ignore_errors=True)


def _cannot_write(path: Path, error: OSError) -> RequestError:
    return RequestError(
        f"Cannot write {path}: {error.strerror or error}. Free space, or choose another path."
    )


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A folder on the target's file system, so that a rename can deliver what is written in it."""
    try:
        beside = target.resolve().parent
        with tempfile.TemporaryDirectory(
            prefix=".tfgraft-", dir=beside, ignore_cleanup_errors=True
        ) as folder:
            if scratch:
                with (scratch / _LIST).open("ab") as listed:
                    listed.write(os.fsencode(folder) + b"\0")
            yield Path(folder)
    except OSError as error:
        raise _cannot_write(target, error) from error


@contextmanager
def _undisturbed(folder: Path) -> Iterator[None]:
    """Hold off Ctrl-C, termination and other runs that deliver to this folder."""
    with DELIVERING, ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                stack.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN) or signal.SIG_DFL)
        yield


def deliver(files: Mapping[Path, Path | bytes]) -> None:
    """Give each path a staged file or some bytes. If one rename fails, the earlier ones are undone."""
    with ExitStack() as stack:
        moves = {}
        for path, content in files.items():
            target = path.resolve()  # a link goes on pointing at the result
            moves[target] = file = stack.enter_context(staged(target)) / "new"
            file.write_bytes(content) if isinstance(content, bytes) else shutil.move(content, file)
            if target.exists():
                shutil.copymode(target, file)
        for folder in [target.parent for target in moves][:1]:
            stack.enter_context(_undisturbed(folder))
        with ExitStack() as undo:
            for target, file in moves.items():
                if not target.exists():
                    undo.callback(target.unlink, missing_ok=True)
                elif len(moves) > 1:
                    try:
                        os.link(target, earlier := file.with_name("earlier"))
                    except OSError:  # a file system without links
                        shutil.copy2(target, earlier)
                    undo.callback(os.replace, earlier, target)
                os.replace(file, target)
            undo.pop_all()
