"""The targets."""

from pathlib import Path

from tfgraft.errors import RequestError
from tfgraft.request.recipe import Recipe
from tfgraft.targets.onnxruntime import OnnxRuntime
from tfgraft.targets.opencv import OpenCv
from tfgraft.targets.openvino import OpenVino
from tfgraft.targets.target import Target
from tfgraft.targets.tensorrt import TensorRt

TARGETS: tuple[type[Target], ...] = (OnnxRuntime, OpenCv, TensorRt, OpenVino)


def wanted_by(recipe: Recipe) -> list[type[Target]]:
    """The one that gets the ONNX file's own name comes first. That is onnxruntime, unless others read ONNX."""
    by_name = {target.name: target for target in TARGETS if target is not OpenVino}
    named = [by_name[name] for name in dict.fromkeys(recipe.targets) if name in by_name] or [OnnxRuntime]
    return [*sorted(named, key=lambda target: target is not OnnxRuntime), *[OpenVino] * recipe.wants_openvino]


def runners_of(file: Path, recipe: Recipe) -> list[type[Target]]:
    """Those of the named targets that read the file; if none is named, the one that its suffix tells."""
    suffix = target_of(file).suffix
    named = [target for target in TARGETS if target.name in recipe.targets]
    fitting = [target for target in named if target.suffix == suffix]
    if named and not fitting and not (recipe.wants_openvino and suffix == OpenVino.suffix):
        raise RequestError(
            f"--target {named[0].name} is for {named[0].suffix} files. Verify that file, or drop it."
        )
    return fitting or [target_of(file)]


def target_of(file: Path) -> type[Target]:
    return next((target for target in TARGETS if target.suffix == file.suffix.lower()), OnnxRuntime)
