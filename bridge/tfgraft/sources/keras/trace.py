"""Traces a Keras model for inference."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import tensorflow as tf

from tfgraft.errors import ModelError, RequestError, gist, some
from tfgraft.plan import TracedFunction
from tfgraft.request.recipe import Recipe
from tfgraft.results import DropoutSite

_NOISE_LAYERS = {"Dropout", "GaussianDropout", "AlphaDropout", "GaussianNoise"}


def is_keras_model(model: Any) -> bool:
    return any(
        base.__name__ == "Model" and base.__module__.split(".")[0] in ("keras", "tf_keras")
        for base in type(model).__mro__
    )


def trace_keras_model(model: Any, recipe: Recipe) -> TracedFunction:
    (specs, structure), left_on = _input_specs(model, recipe), _layers_left_on(model, recipe)

    def forward(*tensors: Any) -> Any:
        return model(tf.nest.pack_sequence_as(structure, list(tensors)), training=False)

    try:
        with _in_training(left_on):
            function = tf.function(forward, autograph=_has_foreign_code(model)).get_concrete_function(*specs)
    except Exception as error:  # a layer's own code may raise anything
        raise ModelError(
            f"Keras cannot trace the model: {gist(error)} Export it as a SavedModel where it runs, and give that."
        ) from error
    return TracedFunction(function, model, structure)


def output_names(model: Any, function: Any) -> list[str] | None:
    """The names of the layers that give the outputs, if each has its own."""
    names = getattr(model, "output_names", None) or [
        tensor._keras_history[0].name for tensor in getattr(model, "outputs", None) or ()
    ]
    return list(names) if len(set(names)) == len(function.outputs) else None


def noise_sites(model: Any) -> list[DropoutSite]:
    layers = _noise_layers(model)
    return [DropoutSite(x.name, type(x).__name__, False, keep, "Keras's training flag") for x, keep in layers]


def _input_specs(model: Any, recipe: Recipe) -> tuple[list[Any], Any]:
    """The specs of the model's inputs, and the structure in which it takes them."""
    if not getattr(model, "inputs", None):
        given = [spec for spec in recipe.input_specs if spec.shape is not None]
        if not given:
            raise RequestError(
                "This Keras model declares no inputs. Give each one's shape, in the order of its call: "
                "--input 'x[1,224,224,3]'. For other types than float32, pass a tf.function."
            )
        shapes = [[dim if isinstance(dim, int) else None for dim in spec.shape or ()] for spec in given]
        specs = [tf.TensorSpec(shape, name=spec.name) for spec, shape in zip(given, shapes, strict=True)]
        return specs, specs[0] if len(specs) == 1 else specs
    structure = model.inputs[0] if len(model.inputs) == 1 and hasattr(model, "add") else model.input
    tensors = tf.nest.flatten(structure)
    names = [tensor._keras_history[0].name for tensor in tensors]
    if isinstance(structure, Mapping) and len(structure) == len(tensors):
        names = sorted(structure)
    return [tf.TensorSpec(x.shape, x.dtype, name) for x, name in zip(tensors, names, strict=True)], structure


def _has_foreign_code(model: Any) -> bool:
    """AutoGraph is slow, and only code from outside Keras can need it."""
    return any(
        type(layer).__module__.split(".")[0] not in ("keras", "tf_keras") or type(layer).__name__ == "Lambda"
        for layer in model._flatten_layers()
    )


def _noise_layers(model: Any) -> Iterator[tuple[Any, float | None]]:
    """Each layer that adds noise in training, with its keep probability."""
    for layer in model._flatten_layers():
        cell = getattr(layer, "cell", None)
        if any(base.__name__ in _NOISE_LAYERS for base in type(layer).__mro__):
            yield layer, round(1 - float(layer.rate), 6) if hasattr(layer, "rate") else None
        elif rate := getattr(cell, "dropout", 0) or getattr(cell, "recurrent_dropout", 0):
            yield layer, round(1 - float(rate), 6)


def _layers_left_on(model: Any, recipe: Recipe) -> list[Any]:
    layers = [layer for layer, _ in _noise_layers(model)] if recipe.keep_dropout else []
    norms = (
        [x for x in model._flatten_layers() if hasattr(x, "moving_variance")]
        if recipe.keep_batch_stats
        else []
    )
    if frozen := [layer.name for layer in norms if not layer.trainable]:
        raise RequestError(
            f"--keep-batch-stats: {some(frozen)} is frozen, and Keras never gives it a batch's own statistics. "
            "Drop the flag, or make the layer trainable."
        )
    return [*layers, *norms]


@contextmanager
def _in_training(layers: list[Any]) -> Iterator[None]:
    """Trace these layers in training mode and all else in inference mode."""

    def call_in_training(call: Any, *args: Any, **kwargs: Any) -> Any:
        return call(*args, **{**kwargs, "training": True})

    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(mock.patch.dict(vars(layer), call=partial(call_in_training, layer.call)))
        yield
