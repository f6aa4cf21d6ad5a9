"""Runs a command in `.venv`, first installing tfgraft and the locked dependencies there if need be.

python bootstrap.py tfgraft --help
python bootstrap.py pytest
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
TOOLS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")


def install() -> None:
    lock, stamp = ROOT / "requirements.lock", TOOLS.parent / "installed"
    wanted = hashlib.sha256(lock.read_bytes() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print("Installing into .venv; this takes a few minutes, once.", file=sys.stderr)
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
    if len(sys.argv) > 1:
        path = f"{TOOLS}{os.pathsep}{os.environ['PATH']}"
        sys.exit(subprocess.call([TOOLS / sys.argv[1], *sys.argv[2:]], env={**os.environ, "PATH": path}))
