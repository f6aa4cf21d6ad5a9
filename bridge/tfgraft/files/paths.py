"""Where a run's files go, checked before any work."""

import re
from dataclasses import dataclass
from pathlib import Path

from tfgraft.errors import RequestError
from tfgraft.files.staging import require_writable
from tfgraft.request.job import Job


@dataclass(frozen=True)
class Targets:
    onnx: Path
    xml: Path | None

    @classmethod
    def of(cls, job: Job) -> "Targets":
        recipe = job.recipe
        onnx = recipe.output or Path()
        if onnx.is_dir():
            onnx = onnx / f"{_stem(job)}.onnx"
        if onnx.suffix.lower() in (".xml", ".bin"):
            raise RequestError(
                f"-o names the ONNX file. For {onnx}, give -o {onnx.with_suffix('.onnx')} --openvino."
            )
        if not recipe.openvino and (recipe.bounds or "device" in recipe.model_fields_set):
            raise RequestError("--bounds and --device are for the OpenVINO files. Add --openvino.")
        if not recipe.verify and (job.data is not None or recipe.thresholds):
            raise RequestError("--data and --threshold are for verification. Drop them, or drop --no-verify.")
        xml = onnx.with_suffix(".xml") if recipe.openvino else None
        require_distinct(job, [onnx, xml, xml and xml.with_suffix(".bin")])
        return cls(onnx, xml)


def require_distinct(job: Job, models: list[Path | None], also_read: Path | None = None) -> None:
    """Each file that the job may write can be written, and is neither read nor written twice."""
    paths = list(filter(None, [*models, job.recipe.report, job.recipe.save_failing]))
    for path in paths:
        require_writable(path, [*job.sources, also_read])
    if len({path.resolve() for path in paths}) < len(paths):
        raise RequestError(
            f"Two of this run's files have one path: {', '.join(map(str, paths))}. Rename one."
        )


def _stem(job: Job) -> str:
    path = job.recipe.model
    if path is None:
        return re.sub(r"[^\w.-]", "_", job.name)
    path = path.resolve()
    if path.is_dir():
        return path.name
    if path.name in ("saved_model.pb", "saved_model.pbtxt", "checkpoint"):
        return path.parent.name
    return re.sub(r"\.(pb|pbtxt|h5|hdf5|keras|onnx|meta|index|data-.*|zip|tar(\.\w+)?|tgz)$", "", path.name)
