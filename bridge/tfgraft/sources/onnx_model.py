"""A model that is ONNX already. It gets the same edits and targets, and keeps its opset."""

import re
from pathlib import Path

from tfgraft.files.ownership import ONNX_HEAD
from tfgraft.plan import OnnxFile
from tfgraft.request.job import Job, Located
from tfgraft.request.limits import OLDEST_OPSET
from tfgraft.sources.source import OnnxSource


def recognise(path: Path, head: bytes) -> Located | None:
    return Located(__name__, path) if re.match(ONNX_HEAD, head) else None


def read(model: Located, job: Job) -> OnnxSource:
    from tfgraft.files.onnx_file import load_onnx

    asked = job.recipe.opset if "opset" in job.recipe.model_fields_set else 0
    graph, metadata = load_onnx(model.path, max(asked, OLDEST_OPSET))
    return OnnxSource("ONNX", graph, OnnxFile(model.path), metadata)
