"""Weights as `.h5` files hold them: a list of layers, each with a list of named arrays."""

from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any

import numpy as np

from tfgraft.errors import some
from tfgraft.request.notation import format_shape
from tfgraft.sources.keras.build import Built
from tfgraft.sources.keras.files import text_of
from tfgraft.sources.keras.storage import MisfitError

_TOP_LEVEL = "top_level_model_weights"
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


def fill(built: Built, group: Any) -> frozenset[str]:
    """Gives each layer its arrays, and returns the stored names of the layers whose arrays were rearranged."""
    model, rearranged = built.model, set()
    stored = {name: arrays for name in names(group, "layer_names") if (arrays := _arrays(group, name))}
    layers = [layer for layer in model.layers if layer.weights]
    if len(layers) != len(stored):
        raise MisfitError(f"it has {len(layers)} layers with weights, and the file has {len(stored)}.")
    # Keras goes by order, which differs between its releases where a graph branches. Names are surer.
    if {layer.name for layer in layers} == stored.keys():
        layers = [model.get_layer(name) for name in stored]
    for layer, (name, arrays) in zip(layers, stored.items(), strict=True):
        for part, values in _shares(layer, arrays):
            if _assign(part, _in_saved_order(part), values):
                rearranged.add(name)
    taken = {id(weight) for layer in layers for weight in layer.weights}
    own = [weight for weight in _in_saved_order(model) if id(weight) not in taken]
    _assign(model, own, [x for _, x in _arrays(group, _TOP_LEVEL)] if _TOP_LEVEL in group else [])
    for layer in model._flatten_layers():
        getattr(layer, "finalize_state", list)()
    return frozenset(rearranged)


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
        for scope in [scope for scope in name.split("/")[:-1] if scope in by_name][-1:]:
            by_name[scope].append(value)
    if len(arrays) != len(weights):
        raise MisfitError(f"{layer.name} has {len(weights)} arrays, and the file has {len(arrays)}.")
    if len(by_name) == len(leaves) and all(len(by_name[x.name]) == len(x.weights) for x in leaves):
        return [(leaf, by_name[leaf.name]) for leaf in leaves]
    place = {id(weight): value for weight, (_, value) in zip(weights, arrays, strict=True)}
    return [(leaf, [place[id(weight)] for weight in _in_saved_order(leaf)]) for leaf in leaves]


def _assign(layer: Any, weights: list[Any], stored: list[Any]) -> bool:
    values = [np.asarray(value) for value in stored]
    wanted, found = [tuple(weight.shape) for weight in weights], [value.shape for value in values]
    if wanted != found:
        wanted_text, found_text = (some([*map(format_shape, x)]) or "none" for x in (wanted, found))
        raise MisfitError(f"{layer.name} takes arrays of {wanted_text}, and the file has {found_text}.")
    for weight, value in zip(weights, values, strict=True):
        weight.assign(value)
    return False
