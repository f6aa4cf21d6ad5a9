"""Reads variables and constants, and evaluates any tensor of the graph as it is stored."""

from tfgraft.commands.get_tensorflow import get_from_tensorflow
from tfgraft.errors import RequestError, own_faults
from tfgraft.request.job import Job
from tfgraft.runtimes.arrays import Values
from tfgraft.sources.formats import read_source
from tfgraft.sources.source import OnnxSource


def get(job: Job) -> Values:
    if not job.names:
        raise RequestError("Name at least one tensor, or a glob such as '*'.")
    with own_faults():
        source = read_source(job)
    if isinstance(source, OnnxSource):
        from tfgraft.commands.get_onnx import get_from_onnx

        return get_from_onnx(source, job)
    return get_from_tensorflow(source, job)
