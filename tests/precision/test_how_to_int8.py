import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from manual_pages import STEP, shows

PAGE = (Path(__file__).parents[2] / "docs" / "how-to-int8.md").read_text()


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_page_works_as_written(tmp_path):
    pytest.importorskip("openvino")
    train, in_onnxruntime, in_openvino = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    [(command, shown)] = [(code, shown) for language, code, shown in STEP.findall(PAGE) if language == "sh"]

    python("-c", train)
    assert shows(shown, python("-m", *shlex.split(command)))

    weights = 4 * 6 * 6 * 32 * 128
    assert max((tmp_path / name).stat().st_size for name in ("digits.onnx", "digits.bin")) < 0.3 * weights
    for lines, other in ((in_onnxruntime, "openvino"), (in_openvino, "onnxruntime")):
        absent = [other, "tfgraft", "tensorflow", "keras", "onnx"]
        assert python("-c", f"import sys; sys.modules.update(dict.fromkeys({absent}))\n{lines}") == "7\n"
