import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from tfgraft.errors import LimitError, UnsupportedError
from tfgraft.runtimes.child import Child


def test_a_native_crash_is_an_error():
    with (
        closing(Child("A library")) as child,
        pytest.raises(UnsupportedError, match="SIGSEGV\\) while testing"),
    ):
        child.call("signal:raise_signal", signal.SIGSEGV, doing="testing")


def test_a_call_that_never_ends_is_stopped():
    with closing(Child("A library")) as child, pytest.raises(LimitError, match=r"after 0\.5 s"):
        child.call("time:sleep", 60, doing="testing", seconds=0.5)


def test_a_busy_child_dies_with_its_parent():
    script = "from tfgraft.runtimes.child import Child; c = Child(''); c.call('time:time', doing='')\n"
    script += "print(flush=True); c.call('time:sleep', 60, doing='')"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, env=os.environ) as parent:
        parent.stdout.readline()
        [child] = psutil.Process(parent.pid).children()
        parent.kill()
    _, alive = psutil.wait_procs([child], timeout=3)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_child_whose_folder_is_gone_deletes_no_other(tmp_path, monkeypatch):
    """As when its parent's parent cleans up after a crash, while the child is still starting."""
    (kept := tmp_path / "kept").touch()
    start = subprocess.Popen

    def start_too_late(*args, env, **options):
        shutil.rmtree(env["TMPDIR"])
        return start(*args, env=env, **options)

    monkeypatch.setattr(subprocess, "Popen", start_too_late)
    with closing(Child("A library", environment={"TEMP": str(tmp_path)})) as child:
        assert child.call("tempfile:gettempdir", doing="testing") == str(tmp_path)
    assert kept.exists()
