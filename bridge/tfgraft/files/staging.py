"""A run's files appear together, once they are right, or not at all."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tfgraft.errors import RequestError

# Held while files are renamed, for a thread that is about to end the process.
DELIVERING = threading.Lock()


def staging_prefix(pid: int) -> str:
    return f".tfgraft-{pid}-"


def _cannot_write(path: Path, error: OSError) -> RequestError:
    return RequestError(
        f"Cannot write {path}: {error.strerror or error}. Free some space, or choose another path."
    )


def require_writable(path: Path, sources: Iterable[Path | None]) -> None:
    """Refuse a path that cannot be written, or that holds a file which the run reads."""
    if not path.parent.is_dir():
        raise RequestError(f"Cannot write {path}: the folder {path.parent} does not exist. Create it first.")
    if path.exists() and not path.is_file():
        raise RequestError(f"Cannot write {path}: it is not an ordinary file. Choose another path.")
    is_ours = path.suffix in (".onnx", ".xml", ".bin", ".html", ".toml")
    for source in filter(None, sources) if path.exists() else ():
        target, source = path.resolve(), source.resolve()
        is_part = target.is_relative_to(source) or (
            target.parent == source.parent and target.name.startswith(f"{source.name}.")
        )
        if (source.exists() and target.samefile(source)) or (is_part and not is_ours):
            raise RequestError(
                f"{path} is an input of this run, and would be overwritten. Choose another path."
            )


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A folder on the target's file system, so that a rename can deliver what is written in it."""
    try:
        with tempfile.TemporaryDirectory(prefix=staging_prefix(os.getpid()), dir=target.parent) as folder:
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
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN) or signal.SIG_DFL)
        yield


def deliver(moves: dict[Path, Path]) -> None:
    """Rename each staged file to its target. If one rename fails, the earlier ones are undone."""
    with _undisturbed(next(iter(moves.values())).parent), ExitStack() as undo:
        for file, target in moves.items():
            if len(moves) > 1 and target.exists():
                earlier = file.with_name(f"{file.name}.earlier")
                try:
                    os.link(target, earlier)
                except OSError:  # a file system without links
                    shutil.copy2(target, earlier)
                undo.callback(os.replace, earlier, target)
            elif not target.exists():
                undo.callback(target.unlink, missing_ok=True)
        for file, target in moves.items():
            os.replace(file, target)
        undo.pop_all()


def write_atomically(path: Path, content: bytes) -> None:
    require_writable(path, [])
    with staged(path) as folder:
        (folder / path.name).write_bytes(content)
        deliver({folder / path.name: path})
