"""Builds a model from its config, with the Keras generation that wrote it and without running its code."""

import importlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfgraft.errors import ModelError, TfgraftError, gist
from tfgraft.request.job import Job
from tfgraft.sources.keras.files import Architecture
from tfgraft.sources.keras.safety import CUSTOM_ADVICE, require_no_code
from tfgraft.sources.keras.storage import serialised_objects, weight_budget
from tfgraft_passes.records import Skip


@dataclass
class Built:
    """A model with fresh weights, the package that built it, and what its reading rests on."""

    model: Any
    keras: Any
    assumed: list[Skip] = field(default_factory=list)


def build_model(architecture: Architecture, stored: int, job: Job) -> Built:
    """`stored` is how many numbers the weights' files hold, which bounds what the config may allocate."""
    path, version = architecture.path, architecture.version or "2"
    with keras_errors(path), weight_budget(path, stored):
        keras = _keras_for(version)
        # Inference needs no optimiser, loss or metric.
        config = architecture.config | {"compile_config": None}
        objects, own = serialised_objects(path, config), dict(job.custom_objects)
        if not job.recipe.trust_code:
            require_no_code(path, objects, keras, own)
        return Built(_deserialise(keras, config, own, job.recipe.trust_code), keras)


def _keras_for(version: str) -> Any:
    if int(version.split(".")[0]) < 2:
        raise ModelError(
            f"The file was written by Keras {version}, which no current Keras opens. Load it in Keras 2.2 or "
            "earlier and save it again, or freeze its TensorFlow graph."
        )
    return importlib.import_module("keras" if int(version.split(".")[0]) >= 3 else "tf_keras")


def _deserialise(keras: Any, config: dict[str, Any], own: dict[str, Any], trust_code: bool) -> Any:
    serialisation = keras.src.saving.serialization_lib
    # Some layers do not hand custom objects down, and Keras 2 would then import the module named.
    with keras.utils.custom_object_scope(own), serialisation.SafeModeScope(not trust_code):
        if "module" in config:
            with serialisation.ObjectSharingScope():
                config = json.loads(json.dumps(config))  # Keras edits what it is given
                return serialisation.deserialize_keras_object(config, own, safe_mode=not trust_code)
        if keras.__name__ == "keras":
            legacy = keras.src.legacy.saving
            with legacy.saving_options.keras_option_scope(use_legacy_config=True):
                return legacy.saving_utils.model_from_config(
                    legacy.json_utils.decode(json.dumps(config)), own
                )
        return keras.models.model_from_json(json.dumps(config), own)


@contextmanager
def keras_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (TfgraftError, OSError):
        raise
    except Exception as error:  # Keras raises whatever the layer at fault raises
        raise _explain(path, error) from error


def _explain(path: Path, error: BaseException) -> TfgraftError:
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    for cause in reversed(causes):
        if isinstance(cause, TfgraftError):
            return cause
        if (text := gist(cause)).startswith(("Unknown ", "Could not locate", "Could not interpret")):
            return ModelError(
                f"{path} needs code that is not in the file. {text.split('. ')[0]}. {CUSTOM_ADVICE}"
            )
    return ModelError(
        f"Keras cannot build the model in {path}: {gist(causes[-1])}",
        "Where the model still loads, export it as a SavedModel and give that.",
    )
