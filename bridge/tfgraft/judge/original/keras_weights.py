"""Checks a Keras model against its file of weights, since the converter's reader filled it for both sides."""

import re
import zlib
from collections import defaultdict
from typing import Any

import h5py
import numpy as np

from tfgraft.errors import ParityError, some
from tfgraft.judge.original.tfjs import check_layers
from tfgraft.plan import KerasWeights, TfjsFiles
from tfgraft_passes.records import Skip

_TRAINING_STATE = re.compile(r"(^|/)_?(\w*optimizer\w*|\w*metrics?\w*|loss_tracker)/")
_BY_ORDER = "the file of weights has other names for its layers, in the same order"
_REARRANGED = "its weights, stored for Keras 1, Theano or cuDNN, were rearranged correctly"


def check_weights(model: Any, weights: KerasWeights | TfjsFiles) -> list[Skip]:
    """Each array is in use and each weight is stored, under its layer where the file names its layers.

    Returns what could not be checked.
    """
    if isinstance(weights, TfjsFiles):
        check_layers(model, weights)
        return []
    stored = {name: x for name, x in _stored(weights).items() if name not in weights.unneeded}
    listed = stored.keys() - {""}
    assumed = [Skip(name, _REARRANGED) for name in sorted(weights.rearranged)]
    layers = {layer.name: layer for layer in (*model._flatten_layers(), *model.layers) if layer.weights}
    is_named = listed <= layers.keys()
    unplaced: dict[str, int] = {}
    for name in stored.keys() - weights.rearranged:
        if is_named and name in layers:
            _compare(layers[name], stored[name], weights, is_complete=True)
        else:
            unplaced |= stored[name]
    if unplaced:
        try:
            _compare(model, unplaced, weights, is_complete=not listed)
        except ParityError:
            if listed or not any(map(_recodes_its_weights, model._flatten_layers())):
                raise
            assumed.append(
                Skip(model.name, "Keras loaded its weights correctly; it does not keep them as stored")
            )
    return assumed + [Skip(model.name, _BY_ORDER)] * (not is_named)


def _compare(layer: Any, stored: dict[str, int], weights: KerasWeights, is_complete: bool) -> None:
    """An array that is named as one of the layer's weights, such as `gamma`, must be in a weight of that name."""
    held = defaultdict(set)
    for weight in (x for x in layer.weights if hasattr(x, "name")):  # Keras 2 lists vocabularies too
        held[_role(weight.name)].add(_mark(weight))
    anywhere, marks = set().union(*held.values()), set(stored.values())
    wrong = [path for path, mark in stored.items() if mark not in held.get(_role(path), anywhere)]
    wrong += [role for role in held if is_complete and not held[role] <= marks]
    if wrong:
        raise ParityError(
            f"{layer.name} was not loaded as {weights.path.name} stores it: see {some(wrong)}. "
            "Load the model in Python, and pass it to tfgraft.convert."
        )


def _recodes_its_weights(layer: Any) -> bool:
    is_own = not layer.load_own_variables.__module__.startswith(("keras.", "tf_keras."))
    return bool(is_own or getattr(layer, "lora_enabled", False) or getattr(layer, "quantization_mode", None))


def _stored(weights: KerasWeights) -> dict[str, dict[str, int]]:
    """The mark of each array, by its layer and its path. The layer is "" where the file lists none."""
    marks: dict[str, int] = {}

    def note(name: str, item: Any) -> None:
        path = name.replace("\\", "/")
        if isinstance(item, h5py.Dataset) and (names or not _TRAINING_STATE.search(path)):
            marks[path] = _mark(item)

    with h5py.File(weights.path) as file:
        group = file.get("model_weights", file)
        keys = [key for key in group.attrs if key.startswith("layer_names")]
        names = {x.decode() if isinstance(x, bytes) else str(x) for key in keys for x in group.attrs[key]}
        group.visititems(note)
    # A layer's name may hold slashes, and so begin with another's.
    arrays: dict[str, dict[str, int]] = defaultdict(dict)
    for path, mark in marks.items():
        scopes = (path[:end] for end in reversed(range(len(path))) if path[end] == "/")
        arrays[next((scope for scope in scopes if scope in names), "")][path] = mark
    return dict(arrays)


def _role(name: str) -> str:
    return name.rpartition("/")[2].partition(":")[0]


def _mark(values: Any) -> int:
    """Alike for the same numbers, in whichever type they are kept. HDF5 keeps bfloat16 as plain bytes."""
    array = np.asarray(values)
    return zlib.crc32(
        np.ravel(array if array.dtype.kind == "V" else array.astype("f4", copy=False)).view("u1").data
    )
