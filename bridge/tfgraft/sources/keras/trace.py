"""Traces a Keras model for inference."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import tensorflow as tf

from tfgraft.errors import ModelError, RequestError, TfgraftError, gist, some
from tfgraft.plan import TracedFunction
from tfgraft.request.job import Job
from tfgraft.request.recipe import Recipe
from tfgraft.results import DropoutSite

_EXPORT = "Export it as a SavedModel where it runs, and give that."
_NOISE_LAYERS = {"Dropout", "GaussianDropout", "AlphaDropout", "GaussianNoise"}


class NoInputsError(RequestError):
    """Neither the model nor the request says what its inputs are."""


def is_keras_model(model: Any) -> bool:
    return any(
        base.__name__ == "Model" and base.__module__.split(".")[0] in ("keras", "tf_keras")
        for base in type(model).__mro__
    )


def trace_keras_model(model: Any, job: Job) -> TracedFunction:
    (specs, structure), left_on = _input_specs(model, job), _layers_left_on(model, job.recipe)

    def forward(*tensors: Any) -> Any:
        return model(tf.nest.pack_sequence_as(structure, list(tensors)), training=False)

    try:
        with _in_training(left_on), _without_cudnn(model):
            function = tf.function(forward, autograph=_has_foreign_code(model)).get_concrete_function(*specs)
    except TfgraftError as error:
        raise unwrapped(error) from error
    except Exception as error:  # a layer's own code may raise anything
        is_guess = job.input_signature is None and not getattr(model, "inputs", None)
        step = (
            f"If it takes other inputs than {specs}, give input_signature in Python." if is_guess else _EXPORT
        )
        raise ModelError(f"Keras cannot trace the model: {gist(error)} {step}") from error
    return TracedFunction(function, model, structure)


def built_on_inputs(model: Any, keras: Any, job: Job) -> Any:
    """The model with its weights made, where its config does not say on which inputs."""
    specs, structure = _input_specs(model, job)
    if isinstance(model, keras.Sequential) and len(specs) == 1:
        port = keras.Input(
            batch_shape=specs[0].shape.as_list(), dtype=specs[0].dtype.name, name=specs[0].name
        )
        return keras.Sequential([port, *model.layers], name=model.name)
    tf.function(partial(model, training=False)).get_concrete_function(
        tf.nest.pack_sequence_as(structure, specs)
    )
    return model


def named_specs(signature: Any) -> list[Any]:
    """The TensorSpecs in an `input_signature`, each with a name: its own, its key's, or its place's."""
    specs, paths = [], list(tf.__internal__.nest.yield_flat_paths(signature))
    for index, (path, spec) in enumerate(zip(paths, tf.nest.flatten(signature), strict=True)):
        if not isinstance(spec, tf.TensorSpec):
            raise RequestError(
                f"input_signature holds {spec!r:.60}. Give a tf.TensorSpec for each input, in a list or a dict."
            )
        key = path[-1] if path and isinstance(path[-1], str) else "input" + f"_{index}" * (len(paths) > 1)
        specs.append(tf.TensorSpec(spec.shape, spec.dtype, spec.name or key))
    if len({spec.name for spec in specs}) != len(specs) or not specs:
        raise RequestError(
            "input_signature needs a tf.TensorSpec for each input, each under a name of its own."
        )
    return specs


def output_names(model: Any, function: Any) -> list[str] | None:
    """The names of the layers that give the outputs, if each has its own."""
    names = getattr(model, "output_names", None) or [
        tensor._keras_history[0].name for tensor in getattr(model, "outputs", None) or ()
    ]
    return list(names) if len(set(names)) == len(function.outputs) else None


def noise_sites(model: Any) -> list[DropoutSite]:
    layers = _noise_layers(model)
    return [DropoutSite(x.name, type(x).__name__, False, keep, "Keras's training flag") for x, keep in layers]


def _input_specs(model: Any, job: Job) -> tuple[list[Any], Any]:
    """The specs of the model's inputs, and the structure in which it takes them."""
    signature = job.input_signature
    if getattr(model, "inputs", None):
        declared, structure = _declared_specs(model)
        if signature is None:
            return declared, structure
        given = tf.nest.flatten(signature)
        if len(named_specs(signature)) != len(declared):
            raise RequestError(
                f"input_signature has {len(given)} inputs, and the model takes {len(declared)}."
            )
        by_name, names = {x.name: x for x in named_specs(signature)}, [x.name for x in declared]
        given = [by_name[name] for name in names] if by_name.keys() == set(names) else given
        return [
            tf.TensorSpec(x.shape, x.dtype, x.name or y) for x, y in zip(given, names, strict=True)
        ], structure
    if signature is None:
        signature = _specs_of_flags(job.recipe) or _specs_built_on(model)
    if signature is None:
        raise NoInputsError(
            "This Keras model declares no inputs. Give each one's shape, in the order of its call: "
            "--input 'x[1,224,224,3]'. In Python, input_signature also gives other types than float32."
        )
    is_single = isinstance(signature, list | tuple) and len(signature) == 1
    return named_specs(signature), signature[0] if is_single else signature


def _specs_of_flags(recipe: Recipe) -> list[Any]:
    given = [spec for spec in recipe.input_specs if spec.shape is not None]
    return [
        tf.TensorSpec([x if isinstance(x, int) else None for x in y.shape or ()], name=y.name) for y in given
    ]


def _specs_built_on(model: Any) -> Any:
    """A subclassed model remembers the shapes of its first call, of which only the batch is taken to vary."""

    def specs(shapes: Any) -> Any:
        if isinstance(shapes, Mapping):
            return {key: specs(shape) for key, shape in shapes.items()}
        if all(isinstance(dim, int | None) for dim in shapes):
            return tf.TensorSpec([None, *shapes[1:]])
        return [specs(shape) for shape in shapes]

    if called := getattr(model, "_saved_model_inputs_spec", None):  # Keras 2 also remembers the types
        return [tf.nest.map_structure(lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), called)]
    shapes = (model.get_build_config() or {}).get("input_shape")
    return [specs(shapes)] if shapes else None


def _declared_specs(model: Any) -> tuple[list[Any], Any]:
    structure = model.inputs[0] if len(model.inputs) == 1 and hasattr(model, "add") else model.input
    tensors = tf.nest.flatten(structure)
    names = [tensor._keras_history[0].name for tensor in tensors]
    if isinstance(structure, Mapping) and len(structure) == len(tensors):
        names = sorted(structure)
    return [tf.TensorSpec(x.shape, x.dtype, name) for x, name in zip(tensors, names, strict=True)], structure


def _has_foreign_code(model: Any) -> bool:
    """AutoGraph is slow, and only code from outside Keras can need it."""
    homes = {
        (type(layer).__module__.split(".")[0], type(layer).__name__) for layer in model._flatten_layers()
    }
    return any(
        home != "tfgraft" and (home not in ("keras", "tf_keras") or name == "Lambda") for home, name in homes
    )


@contextmanager
def _without_cudnn(model: Any) -> Iterator[None]:
    """Where it sees a GPU, Keras 3 traces an LSTM or a GRU to an op that runs nowhere else."""
    with ExitStack() as stack:
        for layer in model._flatten_layers():
            if getattr(layer, "use_cudnn", False):
                stack.callback(vars(layer).update, use_cudnn=layer.use_cudnn)
                vars(layer)["use_cudnn"] = False
        yield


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


def unwrapped(error: TfgraftError) -> TfgraftError:
    """Keras raises an error from within a layer again, with all the layer's arguments added to its message."""
    while isinstance(error.__context__, TfgraftError) and error.__cause__ is None:
        error = error.__context__
    return type(error)(*error.args, choices=error.choices)
