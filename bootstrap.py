"""Runs a command in `.venv`, first installing tfgraft and the locked dependencies there if need be.

python bootstrap.py tfgraft --help
python bootstrap.py pytest
python bootstrap.py --oldest pytest    # in `.venv-oldest`, with the oldest supported release of each library
"""

import hashlib
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VARIANT = "-oldest" if sys.argv[1:2] == ["--oldest"] else ""
COMMAND = sys.argv[2:] if VARIANT else sys.argv[1:]
TOOLS = ROOT / f".venv{VARIANT}" / ("Scripts" if os.name == "nt" else "bin")


def install() -> None:
    lock, stamp = ROOT / f"requirements{VARIANT}.lock", TOOLS.parent / "installed"
    wanted = hashlib.sha256(lock.read_bytes() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into .venv{VARIANT}; this takes a few minutes, once.", file=sys.stderr)
    if not stamp.exists():  # the Python that runs this may be the one in .venv
        venv.create(TOOLS.parent, with_pip=True)
    pip = [TOOLS / "python", "-m", "pip", "install", "--quiet", "--no-deps", "-r", lock, "-e", ROOT]
    if subprocess.call(pip, stdout=sys.stderr):
        sys.exit("The install failed; pip says why above.")
    stamp.write_text(wanted)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 - this script may be started by any Python
        sys.exit("tfgraft needs Python 3.11 or later.")
    install()
    if COMMAND:
        path = f"{TOOLS}{os.pathsep}{os.environ['PATH']}"
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the command to handle
        sys.exit(subprocess.call([TOOLS / COMMAND[0], *COMMAND[1:]], env={**os.environ, "PATH": path}))
