"""Weights as `.h5` files hold them: a list of layers, each with a list of named arrays."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, takewhile
from typing import Any

import numpy as np

from tfgraft.errors import some
from tfgraft.request.notation import format_shape
from tfgraft.sources.keras.build import Built
from tfgraft.sources.keras.files import text_of
from tfgraft.sources.keras.library import is_keras_3
from tfgraft.sources.keras.storage import MisfitError, array_of

_TOP_LEVEL = "top_level_model_weights"
# How many arrays Keras 1 stored for a GRU and an LSTM.
_GATE_BY_GATE = (9, 12)
_Named = list[tuple[str, Any]]


def listing(file: Any) -> Any:
    """The group that lists the layers, if the file is of this kind."""
    group = file.get("model_weights", file)
    return group if {"layer_names", "layer_names0"} & set(group.attrs) else None


def names(group: Any, key: str) -> list[str]:
    """A list that is too long for one attribute is stored in numbered parts."""
    parts = (
        [key] if key in group.attrs else takewhile(group.attrs.__contains__, (f"{key}{i}" for i in count()))
    )
    return [text_of(name) for part in parts for name in group.attrs[part]]


def backend_of(group: Any) -> str | None:
    """Keras 1 did not record it, but only TensorFlow ends a variable's name in `:0`."""
    if "backend" in group.attrs:
        return text_of(group.attrs["backend"])
    if not _is_from_keras_1(group):
        return None
    return "tensorflow" if any(name.endswith(":0") for name in _array_names(group)) else "theano"


def first_shape(group: Any) -> Any:
    return next(array.shape for layer in names(group, "layer_names") for _, array in _arrays(group, layer))


def _array_names(group: Any) -> list[str]:
    return [name for layer in names(group, "layer_names") for name, _ in _arrays(group, layer)]


def _is_from_keras_1(group: Any) -> bool:
    """An architecture of Keras 2 may come with such weights."""
    return text_of(group.attrs.get("keras_version", "1")) < "2" and not any(
        "/" in x for x in _array_names(group)
    )


def fill(built: Built, group: Any) -> frozenset[str]:
    """Gives each layer its arrays, and returns the stored names of those whose arrays were rearranged."""
    model, changed, is_keras_1 = built.model, set(), _is_from_keras_1(group)
    listed = [name for name in names(group, "layer_names") if name not in built.dropped]
    stored = {name: arrays for name in listed if (arrays := _arrays(group, name))}
    layers = _in_stored_order(built, list(stored))
    for layer, (name, arrays) in zip(layers, stored.items(), strict=True):
        for part, datasets in _shares(layer, arrays):
            values = [array_of(dataset) for dataset in datasets]
            current = _as_today(built, part, values, is_keras_1)
            _assign(part, _in_saved_order(part), current)
            if any(new is not old for new, old in zip(current, values, strict=False)):
                changed.add(name)
    taken = {id(weight) for layer in layers for weight in layer.weights}
    own = [weight for weight in _in_saved_order(model) if id(weight) not in taken]
    _assign(model, own, [array_of(x) for _, x in _arrays(group, _TOP_LEVEL)] if _TOP_LEVEL in group else [])
    for layer in model._flatten_layers():
        getattr(layer, "finalize_state", list)()
    return frozenset(changed)


def _in_stored_order(built: Built, stored: list[str]) -> list[Any]:
    """By name where the names agree. Else by the config's order, as releases differ in how they sort a graph."""
    place = {name: index for index, name in enumerate(built.order)}
    layers = sorted((x for x in built.model.layers if x.weights), key=lambda x: place.get(x.name, 0))
    if len(layers) != len(stored) and built.setting.writer.is_standalone:
        layers = [part for layer in layers for part in _unchained(layer)]
    if len(layers) != len(stored):
        raise MisfitError(f"it has {len(layers)} layers with weights, and the file has {len(stored)}.")
    by_name = {layer.name: layer for layer in layers}
    return [by_name[name] for name in stored] if by_name.keys() == set(stored) else layers


def _unchained(layer: Any) -> list[Any]:
    """Keras 1 stored the layers of a Sequential within a Sequential as if they were the outer one's."""
    if type(layer).__name__ == "Sequential":
        return [part for inner in layer.layers for part in _unchained(inner)]
    return [layer] if layer.weights else []


def _as_today(built: Built, layer: Any, values: list[Any], is_keras_1: bool) -> list[Any]:
    """Keras 1 and cuDNN laid arrays out otherwise, and Theano turns a kernel over before it applies it."""
    kind = type(layer).__name__
    if is_keras_3(built.keras) or not values:
        return values
    if kind == "TimeDistributed":
        return _as_today(built, layer.layer, values, is_keras_1)
    if kind == "Bidirectional":
        half = len(values) // 2
        forward = _as_today(built, layer.forward_layer, values[:half], is_keras_1)
        return forward + _as_today(built, layer.backward_layer, values[half:], is_keras_1)
    is_cudnn = kind in ("LSTM", "GRU") and values[-1].shape != layer.weights[-1].shape
    if is_keras_1 or is_cudnn:
        rearrange = built.keras.src.saving.legacy.hdf5_format.preprocess_weights_for_loading
        with suppress(ValueError, AssertionError, IndexError):  # then they do not fit, which is said in full
            values = rearrange(layer, list(values), "1" if is_keras_1 else "2")
    if built.setting.writer.is_theano and re.fullmatch(r"Conv(LSTM)?\dD(Transpose)?", kind):
        return [np.flip(x, tuple(range(x.ndim - 2))) if x.ndim > 2 else x for x in values]
    return values


def _arrays(group: Any, layer: str) -> _Named:
    try:
        return [(name, group[layer][name]) for name in names(group[layer], "weight_names")]
    except KeyError:
        raise MisfitError(f"the file lists arrays for {layer} that it does not hold.") from None


def _in_saved_order(layer: Any) -> list[Any]:
    return [*layer.trainable_weights, *layer.non_trainable_weights]


def _leaves(layer: Any) -> Iterator[Any]:
    inner = layer.layer if type(layer).__name__ == "TimeDistributed" else layer
    if hasattr(inner, "layers") and hasattr(inner, "get_layer"):
        for part in inner.layers:
            yield from _leaves(part)
    elif layer.weights:
        yield layer


def _shares(layer: Any, arrays: _Named) -> list[tuple[Any, list[Any]]]:
    """Deals a nested model's arrays to its layers. Their order depends on what was frozen, so names come first."""
    leaves = list({id(leaf): leaf for leaf in _leaves(layer)}.values())
    owner = {id(weight): leaf for leaf in leaves for weight in leaf.weights}
    weights = _in_saved_order(layer)
    if leaves == [layer] or any(id(weight) not in owner for weight in weights):
        return [(layer, [value for _, value in arrays])]
    by_name: dict[str, list[Any]] = {leaf.name: [] for leaf in leaves}
    for name, value in arrays:
        words = name.split("_")  # as Keras 1 joined the names of the layer and the array
        scopes = name.split("/")[:-1] or ["_".join(words[:end]) for end in range(len(words))]
        for scope in [scope for scope in scopes if scope in by_name][-1:]:
            by_name[scope].append(value)
    is_dealt = len(by_name) == len(leaves) and sum(map(len, by_name.values())) == len(arrays)
    if is_dealt and all(len(by_name[x.name]) in (len(x.weights), *_GATE_BY_GATE) for x in leaves):
        return [(leaf, by_name[leaf.name]) for leaf in leaves]
    if len(arrays) != len(weights):
        raise MisfitError(f"{layer.name} has {len(weights)} arrays, and the file has {len(arrays)}.")
    place = {id(weight): value for weight, (_, value) in zip(weights, arrays, strict=True)}
    return [(leaf, [place[id(weight)] for weight in _in_saved_order(leaf)]) for leaf in leaves]


def _assign(layer: Any, weights: list[Any], values: list[Any]) -> None:
    wanted, found = [tuple(weight.shape) for weight in weights], [value.shape for value in values]
    if wanted != found:
        wanted_text, found_text = (some([*map(format_shape, x)]) or "none" for x in (wanted, found))
        raise MisfitError(f"{layer.name} takes arrays of {wanted_text}, and the file has {found_text}.")
    for weight, value in zip(weights, values, strict=True):
        weight.assign(value)
