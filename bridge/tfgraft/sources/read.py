"""Picks the reader for a model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfgraft.errors import ModelError, RequestError, gist
from tfgraft.graph.ir import Graph
from tfgraft.request.recipe import Recipe
from tfgraft.sources.averages import load_averages
from tfgraft.sources.checkpoint import Checkpoint
from tfgraft.sources.graph_file import read_graph_file
from tfgraft.sources.keras_model import is_keras_model, read_keras_file, read_keras_model
from tfgraft.sources.locate import Located, locate, locate_checkpoint
from tfgraft.sources.model import Source
from tfgraft.sources.saved_model import read_saved_model
from tfgraft.sources.traced import read_function


def read_source(
    model: Any, recipe: Recipe | None = None, custom_objects: Mapping[str, Any] | None = None
) -> Source:
    """Read a path, a located path, a Keras model or a `tf.function`."""
    recipe = recipe or Recipe()
    if isinstance(model, str | Path):
        model = locate(Path(model))
    if not isinstance(model, Located):
        return read_keras_model(model, recipe) if is_keras_model(model) else read_function(model)
    if recipe.signature and model.kind != "saved_model":
        raise RequestError(f"Only a SavedModel has signatures, and {model.path} is none. Drop --signature.")
    with damage_errors(model.path):
        source = _read_located(model, recipe, custom_objects or {})
        if recipe.averaged_weights:
            load_averages(source)
        return source


@contextmanager
def damage_errors(model: object) -> Iterator[None]:
    """A graph can be malformed in more ways than reading it finds."""
    try:
        yield
    except (LookupError, ValueError, TypeError) as error:
        raise ModelError(
            f"The graph of {model} does not hold together ({type(error).__name__}: {gist(error)}). Copy or export "
            "it again; if TensorFlow runs it as it is, please report this with the output of -v."
        ) from error


def _read_located(model: Located, recipe: Recipe, custom_objects: Mapping[str, Any]) -> Source:
    prefix = locate_checkpoint(recipe.checkpoint) if recipe.checkpoint else model.checkpoint
    match model.kind:
        case "saved_model":
            return read_saved_model(model.path, recipe.signature, prefix)
        case "keras" | "hdf5":
            if prefix:
                raise RequestError("A Keras file holds its own weights. Drop --checkpoint.")
            return read_keras_file(model, recipe, custom_objects)
        case "checkpoint":
            return Source("checkpoint without a graph", Graph(), checkpoint=Checkpoint(model.path))
    return read_graph_file(model.path, prefix)
