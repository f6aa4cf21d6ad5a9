"""Answers a question as a user would: by pasting each choice into the same command."""

import contextlib
import io
import json
from unittest import mock

import pytest

from tfgraft.cli.main import main


def _convert(*words):
    command = ["tfgraft", "convert", *map(str, words), "--json"]
    with (
        mock.patch("sys.argv", command),
        mock.patch("tfgraft.cli.main.steady_streams"),
        contextlib.redirect_stdout(out := io.StringIO()),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return ended.value.code or 0, json.loads(out.getvalue())


def answers(model, *flags):
    """The file that each choice gives, likeliest first. Each must settle all that was open."""
    code, asked = _convert(model, "-o", "asked.onnx", *flags)
    assert code == 2
    assert asked["error"]["choices"]
    files = []
    for index, choice in enumerate(asked["error"]["choices"]):
        files.append(f"answer_{index}.onnx")
        code, said = _convert(model, "-o", files[-1], *flags, *choice["flags"])
        assert code == 0, (choice, said)
    return files
