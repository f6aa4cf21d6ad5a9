"""Checks a converted file, from us or from any other converter, against its model."""

import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tfgraft.commands.judge import Judge, open_file, with_fixed_noise
from tfgraft.commands.operate import interface, operate
from tfgraft.errors import ModelError, ParityError
from tfgraft.files.onnx_file import load_onnx
from tfgraft.files.paths import require_distinct
from tfgraft.files.record import recorded_options
from tfgraft.files.staging import write_atomically
from tfgraft.judge.feeder import Feeder
from tfgraft.judge.parity import Parity
from tfgraft.judge.ports import Converted
from tfgraft.precision.budget import default_budget
from tfgraft.request.job import Job, unpacked
from tfgraft.request.recipe import Recipe
from tfgraft.results import Result
from tfgraft_passes.graphs import walk
from tfgraft_passes.tensors import dtype_of


def verify_job(job: Job, path: Path) -> Result:
    if not path.is_file():
        raise ModelError(f"{path} does not exist. Give the converted .onnx or .xml file.")
    require_distinct(job, [], also_read=path)
    with ExitStack() as stack:
        job = stack.enter_context(unpacked(job))
        job.progress(f"Reading {path.name}")
        if is_openvino := path.suffix.lower() == ".xml":
            opened = open_file(path, job, True, stack)
            metadata, has_loops = opened[1].metadata, True  # type: ignore[attr-defined]
            text = path.read_bytes()
            is_reduced = any(
                mark in text for mark in (b'element_type="f16"', b'element_type="i8"', b"FakeQuantize")
            )
        else:
            metadata, has_loops, is_reduced = _read_onnx(path)
        # The record says only which model was meant. The edits are found and checked afresh.
        recorded = recorded_options(str(path), metadata)
        given = job.recipe.model_dump(exclude_unset=True)
        job = replace(job, recipe=Recipe().with_options(**{**(recorded or {}), **given}))
        operated = operate(job)
        operated.run(interface(job.recipe))
        del operated.graph
        result = Result(job.name, operated.format, edits=operated.plan.edits, skipped=operated.skipped)
        judge = Judge(job, operated.plan, result)
        with judge.reporting_failure():
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfgraft-")))
            reference = operated.reference(scratch)
            if is_openvino and reference.noise:
                raise ParityError(
                    f"{path.name} is random, and OpenVINO cannot be given TensorFlow's numbers. Check an output "
                    "that is not, with --output, or verify the ONNX file."
                )
            if not is_openvino:
                opened = open_file(with_fixed_noise(path, reference, scratch), job, has_loops, stack)
            result.inputs, result.outputs = opened[1].inputs, opened[1].outputs
            converted = Converted(path.name, *opened, operated.plan, job.recipe.map)
            feeder = Feeder(reference, operated.plan, job.recipe, job.data, converted.bounds())
            if is_reduced := is_reduced and job.recipe.precision != "fp32":
                converted.notes.append(
                    f"the file is {job.recipe.precision}, so the default accuracy budget applies"
                )
            judge.check(
                Parity(feeder, (lambda want: default_budget([want])) if is_reduced else None), [converted]
            )
        if report := job.recipe.report:
            result.files.append(report)
            write_atomically(report, judge.page())
    return result


def _read_onnx(path: Path) -> tuple[dict[str, str], bool, bool]:
    """The file's metadata, whether it has loops, and whether it holds reduced weights."""
    graph, metadata = load_onnx(path, opset=1)
    nodes = list(walk(graph))
    is_reduced = any(
        node.op == "DequantizeLinear" or any(dtype_of(tensor) == "float16" for tensor in node.inputs)
        for node in nodes
    )
    return metadata, any(node.op in ("Loop", "Scan") for node in nodes), is_reduced
