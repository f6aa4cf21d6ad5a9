"""Keras models, live or in `.h5` and `.keras` files, traced for inference."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python.eager.context import eager_mode

from tfgraft.errors import ModelError, RequestError, gist
from tfgraft.graph import kinds
from tfgraft.graph.effects import is_unsafe
from tfgraft.graph.ir import Array, Graph, node_of
from tfgraft.graph.session import tensorflow_errors
from tfgraft.request.recipe import Recipe
from tfgraft.results import DropoutSite
from tfgraft.sources.keras_file import load_keras_file
from tfgraft.sources.locate import Located
from tfgraft.sources.model import Source
from tfgraft.sources.traced import from_concrete

_NOISE_LAYERS = {"Dropout", "GaussianDropout", "AlphaDropout", "GaussianNoise"}


def is_keras_model(model: Any) -> bool:
    return any(
        base.__name__ == "Model" and base.__module__.split(".")[0] in ("keras", "tf_keras")
        for base in type(model).__mro__
    )


def read_keras_file(located: Located, recipe: Recipe, custom_objects: Mapping[str, Any]) -> Source:
    model, version = load_keras_file(located, recipe.trust_code, custom_objects)
    source = read_keras_model(model, recipe)
    source.format = "Keras HDF5 file" if located.kind == "hdf5" else "Keras file"
    source.written_by = f"Keras {version}"
    return source


def read_keras_model(model: Any, recipe: Recipe) -> Source:
    specs, structure = _input_specs(model, recipe)

    def forward(*tensors: Any) -> Any:
        return model(tf.nest.pack_sequence_as(structure, list(tensors)), training=False)

    try:
        with _noise_on(model) if recipe.keep_dropout else ExitStack():
            function = tf.function(forward, autograph=_has_foreign_code(model)).get_concrete_function(*specs)
    except Exception as error:  # a layer's own code may raise anything
        raise ModelError(
            f"Keras cannot trace the model: {gist(error)} Export it as a SavedModel where it runs, and give that."
        ) from error
    names = getattr(model, "output_names", None) or [
        tensor._keras_history[0].name for tensor in getattr(model, "outputs", None) or ()
    ]
    named = names and len(set(names)) == len(function.outputs)
    keyed = isinstance(function.structured_outputs, Mapping)
    source = from_concrete(function, "Keras model", names if named and not keyed else None)
    source.dropout_layers = [
        DropoutSite(layer.name, type(layer).__name__, False, keep, "Keras's training flag")
        for layer, keep in _noise_layers(model)
    ]

    def call_eagerly(tensors: Sequence[str], feeds: Mapping[str, Array]) -> list[Array]:
        with tensorflow_errors(), eager_mode(), tf.device("CPU"):
            results = forward(*(tf.constant(feeds[tensor]) for tensor in source.inputs.values()))
        flat = [result for result in tf.nest.flatten(results, expand_composites=True) if result is not None]
        by_tensor = dict(zip(source.outputs.values(), flat, strict=True))
        return [np.asarray(by_tensor[tensor]) for tensor in tensors]

    # A call must neither change the caller's variables nor reach outside.
    inference = source.graph.upstream(map(node_of, source.outputs.values()), controls=True)
    if not any(is_unsafe(node) or node.op in kinds.ASSIGNMENTS for node in Graph(inference).walk()):
        source.open_untouched = lambda seconds: call_eagerly
    return source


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


@contextmanager
def _noise_on(model: Any) -> Iterator[None]:
    """Trace the dropout layers in training mode and all else in inference mode."""

    def call_in_training(call: Any, *args: Any, **kwargs: Any) -> Any:
        return call(*args, **{**kwargs, "training": True})

    with ExitStack() as stack:
        for layer, _ in _noise_layers(model):
            stack.enter_context(mock.patch.dict(vars(layer), call=partial(call_in_training, layer.call)))
        yield
