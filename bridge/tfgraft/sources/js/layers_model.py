"""A layers model: a Keras config, and weights that go by their names."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf

from tfgraft.errors import ModelError, some
from tfgraft.plan import TfjsFiles
from tfgraft.request.job import Job
from tfgraft.sources.js.weights import Weights
from tfgraft.sources.keras.build import build_model, keras_errors
from tfgraft.sources.keras.files import Architecture
from tfgraft.sources.keras.storage import serialised_objects
from tfgraft.sources.keras.writer import Writer
from tfgraft.sources.source import Source
from tfgraft.sources.traced import as_a_guest, read_live_model
from tfgraft_passes.records import Skip

# The release whose layers TensorFlow.js follows, whichever later Keras 2 wrote the model.
_FOLLOWED = "2.2.4"
_ACTIVATIONS = {
    "gelu_new": partial(tf.nn.gelu, approximate=True),
    "log_softmax": partial(tf.nn.log_softmax, axis=-1),
}
_AS_KERAS = "Keras, which built the reference, computes its layers as TensorFlow.js does"


def read_layers_model(files: TfjsFiles, topology: dict[str, Any], weights: Weights, job: Job) -> Source:
    config, version = dict(topology.get("model_config", topology)), str(topology.get("keras_version") or "2")
    if not {"class_name", "config"} <= config.keys():
        raise ModelError(
            f"{files.path} describes neither a graph nor layers. Give the model.json of a whole model."
        )
    _declare_inputs(files, config, "batch_shape" if version.startswith("3") else "batch_input_shape")
    if version.startswith("tfjs"):
        _write_as_keras(files, config)
    if version.startswith("tfjs") or (2, 2, 4) <= Writer(version).release < (3,):
        version = _FOLLOWED
    job = replace(job, custom_objects={**_ACTIVATIONS, **job.custom_objects})
    with as_a_guest():
        built = build_model(Architecture(files.path, config, version), sum(x.size for _, x in weights), job)
        with keras_errors(files.path):
            kept = [(name, x) for name, x in weights if built.dropped.isdisjoint(name.split("/"))]
            guessed = _fill(built.model, kept, files)
    assumed = [*built.assumed, *guessed, Skip(built.model.name, _AS_KERAS)]
    source = read_live_model(built.model, job, assumed, replace(files, unneeded=frozenset(built.dropped)))
    source.format = "TensorFlow.js layers model"
    return source


def _declare_inputs(files: TfjsFiles, config: dict[str, Any], key: str) -> None:
    """TensorFlow.js does not know Keras 3's name for an input's shape, so people change it in the file."""
    for item in serialised_objects(files.path, config):
        if item["class_name"] == "InputLayer" and isinstance(options := item.get("config"), dict):
            shapes = [options.pop(x, None) for x in ("batch_shape", "batch_input_shape", "batchInputShape")]
            rows = [[None, *shape] for x in ("input_shape", "inputShape") if (shape := options.pop(x, None))]
            options[key] = next(filter(None, shapes + rows), None)


def _write_as_keras(files: TfjsFiles, config: dict[str, Any]) -> None:
    """TensorFlow.js writes null for a default, and repeats the options of a cell in its layer."""
    for item in serialised_objects(files.path, config):
        if isinstance(options := item.get("config"), dict):
            repeated = options["cell"]["config"].keys() - {"name", "trainable"} if "cell" in options else ()
            for key in [key for key, value in options.items() if value is None or key in repeated]:
                if key != "merge_mode":
                    del options[key]


def _paths(layer: Any) -> Iterator[list[Any]]:
    """From a model down to each layer within it."""
    for inner in layer._flatten_layers(include_self=False, recursive=False):
        yield [inner]
        yield from ([inner, *path] for path in _paths(inner))


def _role(name: str) -> str:
    return name.rpartition("/")[2].partition(":")[0]


def _fill(model: Any, weights: Weights, files: TfjsFiles) -> list[Skip]:
    """Each array goes to the layer that its name holds. Returns where only their order could tell them apart."""
    paths, filled, guessed = list(_paths(model)), set[int](), dict[str, Skip]()
    names = {path[-1].name for path in paths}
    for name, value in weights:
        # TensorFlow numbers a scope whose name is taken.
        scopes = {
            x if x in names else re.sub(r"_\d+$", "", x) for x in name.split("/")[:-1] if x != model.name
        }
        named = [path for path in paths if path[-1].name in scopes and path[-1].weights]
        owner = max(
            named, key=lambda path: (sum(x.name in scopes for x in path), -len(path)), default=[model]
        )[-1]
        fitting = [
            weight
            for place, weight in enumerate(owner.weights)
            if _role(name) in (_role(weight.name), str(place)) and id(weight) not in filled
            if tuple(weight.shape) == value.shape
        ]
        if not fitting or (owner is model and len(fitting) > 1):
            raise ModelError(
                f"{files.path} lists the weight {name} {list(value.shape)}, which fits {len(fitting) or 'none'} of the "
                "model's. Give the Keras file that it was converted from."
            )
        if len(fitting) > 1:
            guessed[owner.name] = Skip(owner.name, "its weights are listed in the order of its parts")
        fitting[0].assign(value)
        filled.add(id(fitting[0]))
    if empty := [getattr(x, "path", x.name) for x in model.weights if id(x) not in filled]:
        raise ModelError(
            f"{files.path} lists no values for {some(empty)}. Save the model with all its weights."
        )
    return list(guessed.values())
