"""Weights as `.keras` and `.weights.h5` files hold them: under the attributes that lead to each layer."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import h5py

from tfgraft.errors import gist, some
from tfgraft.sources.keras.build import Built
from tfgraft.sources.keras.library import is_keras_3
from tfgraft.sources.keras.storage import MisfitError, array_of

_OLD_LAYERS = "_layer_checkpoint_dependencies"
_TRAINING_STATE = re.compile(r"(^|/)_?(\w*optimizer\w*|\w*metrics?\w*|loss_tracker)/")


def fill(built: Built, file: Any, assets: Path | None) -> frozenset[str]:
    saving = built.keras.src.saving.saving_lib
    groups = _variable_groups(file)
    current = _current_paths(list(groups))
    stored_path, unread = {new: old for old, new in current.items()}, {x for x in groups if len(groups[x])}

    class Weights(saving.H5IOStore):  # type: ignore[name-defined,misc]
        def __init__(self) -> None: ...

        def __bool__(self) -> bool:
            return True

        def has_path(self, path: str) -> bool:
            return True  # or Keras would leave the layers under it as they were initialised

        def get(self, path: str) -> dict[str, Any]:
            old = stored_path.get(path.replace("\\", "/"))
            unread.discard(old)
            return {key: array_of(item) for key, item in groups.get(old, {}).items()}

    class Assets(saving.DiskIOStore):  # type: ignore[name-defined,misc]
        def get(self, path: str) -> Any:
            return super().get(stored_path.get(path.replace("\\", "/"), path))

    visited = {"visited_saveables" if is_keras_3(built.keras) else "visited_trackables": set[int]()}
    store = Assets(str(assets), mode="r") if assets and assets.is_dir() else None
    try:
        saving._load_state(built.model, Weights(), store, "", **visited)
    except (ValueError, KeyError) as error:
        raise MisfitError(gist(error)) from error
    if left := sorted(path for path in unread if not _TRAINING_STATE.search(f"{path}/")):
        raise MisfitError(f"no layer takes those under {some(left)}.")
    return frozenset()


def _variable_groups(file: Any) -> dict[Any, Any]:
    """By path. Keras 2 on Windows joined the steps of a path with backslashes."""
    groups = {}

    def note(name: str, item: Any) -> None:
        path, _, last = name.replace("\\", "/").rpartition("/")
        if last == "vars" and isinstance(item, h5py.Group):
            groups[path] = item

    file.visititems(note)
    return groups


def _current_paths(paths: list[str]) -> dict[str, str]:
    """Keras 2.13 kept layers under another attribute, and counted each one with weights twice."""
    siblings: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
    old_layer = re.compile(rf"{_OLD_LAYERS}/([^/]+?)(?:_(\d+))?(?=/|$)")
    for path in paths:
        for step in old_layer.finditer(path):
            siblings[path[: step.start()], step[1]].add(int(step[2] or 0))

    def renumbered(step: re.Match[str]) -> str:
        rank = sorted(siblings[step.string[: step.start()], step[1]]).index(int(step[2] or 0))
        return f"layers/{step[1]}" + f"_{rank}" * bool(rank)

    return {path: old_layer.sub(renumbered, path) for path in paths}
