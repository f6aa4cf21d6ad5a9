"""The targets."""

from pathlib import Path

from tfgraft.request.recipe import Recipe
from tfgraft.targets.onnxruntime import OnnxRuntime
from tfgraft.targets.openvino import OpenVino
from tfgraft.targets.target import Target

TARGETS: tuple[type[Target], ...] = (OnnxRuntime, OpenVino)


def wanted_by(recipe: Recipe) -> list[type[Target]]:
    """onnxruntime comes first, and is always wanted."""
    return [target for target in TARGETS if target.is_wanted(recipe)]


def target_of(file: Path) -> type[Target]:
    return next((target for target in TARGETS if target.suffix == file.suffix.lower()), OnnxRuntime)
