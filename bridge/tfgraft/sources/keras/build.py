"""Builds a model from its config, with the Keras generation that wrote it and without running its code."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tfgraft.errors import ModelError, TfgraftError, gist, some
from tfgraft.request.job import Job
from tfgraft.sources.keras.files import Architecture
from tfgraft.sources.keras.lambdas import Setting
from tfgraft.sources.keras.library import keras_2, keras_3
from tfgraft.sources.keras.own_code import OwnCode
from tfgraft.sources.keras.safety import CUSTOM_ADVICE, require_no_code
from tfgraft.sources.keras.storage import serialised_objects, weight_budget
from tfgraft.sources.keras.trace import built_on_inputs, is_keras_model, unwrapped
from tfgraft.sources.keras.upgrade import MODELS, Upgrade
from tfgraft.sources.keras.writer import Writer
from tfgraft_passes.records import Skip


@dataclass
class Built:
    """A model whose weights are yet to be filled, and what it was built with."""

    model: Any
    setting: Setting
    # The names of its layers in the order of the config, and those that were left out as no output needs them.
    order: list[str]
    dropped: set[str]

    @property
    def keras(self) -> Any:
        return self.setting.keras

    @property
    def assumed(self) -> list[Skip]:
        return [Skip(*item) for item in self.setting.assumed.items()]


def build_model(architecture: Architecture, stored: int, job: Job) -> Built:
    """`stored` is how many numbers the weights' files hold, which bounds what the config may allocate."""
    path, trust_code = architecture.path, job.recipe.trust_code
    with _with_likely_causes(architecture, job.recipe.imports):
        config = json.loads(json.dumps(architecture.config))  # it is edited here, and by Keras
        writer = _writer(architecture)
        keras = keras_3() if writer.release >= (3,) else keras_2()
        setting = Setting(
            path, keras, writer, OwnCode(job.recipe.imports, job.custom_objects, keras), trust_code
        )
        upgrade = Upgrade(config, setting)
        objects = {**job.custom_objects, **upgrade.objects}
        if not trust_code:
            require_no_code(path, serialised_objects(path, config), keras, objects)
        layers = config["config"].get("layers") if config["class_name"] in MODELS else None
        order = [layer["config"].get("name") for layer in layers or ()]
        with weight_budget(path, stored):
            model = _deserialise(keras, config, objects, trust_code)
            if not is_keras_model(model):
                raise ModelError(
                    f"{path} describes a {type(model).__name__}, which is no model. Save a whole model."
                )
            if not model.built:
                model = built_on_inputs(model, keras, job)
        return Built(model, setting, order, upgrade.dropped)


@contextmanager
def _with_likely_causes(architecture: Architecture, imports: Sequence[str]) -> Iterator[None]:
    try:
        with keras_errors(architecture.path):
            yield
    except ModelError as error:
        if imports and CUSTOM_ADVICE in str(error):
            error.args += (
                f"It is not in {some(imports)}. Importing a package may not import its modules, so name each one.",
            )
        written = Writer(architecture.version or "2")
        if (installed := Writer(version("keras"))).release[:1] == (
            3,
        ) and installed.release < written.release:
            error.args += (
                f"It is from Keras {written.version}, and the installed {installed.version} may be too old. "
                "Upgrade Keras.",
            )
        raise


def _writer(architecture: Architecture) -> Writer:
    writer = Writer(architecture.version or "2", architecture.backend)
    if writer.version == "2.2.4-tf":  # from TensorFlow 1.13 to 2.1. Only in 1 did an initialiser have a dtype
        items = serialised_objects(architecture.path, architecture.config)
        zeros = [item.get("config") or {} for item in items if item["class_name"] == "Zeros"]
        return replace(writer, known_tensorflow=(1 if "dtype" in zeros[0] else 2) if zeros else None)
    return writer


def _deserialise(keras: Any, config: dict[str, Any], own: dict[str, Any], trust_code: bool) -> Any:
    serialisation = keras.src.saving.serialization_lib
    # Some layers do not hand custom objects down, and Keras 2 would then import the module named.
    with keras.utils.custom_object_scope(own), serialisation.SafeModeScope(not trust_code):
        if "module" in config:
            with serialisation.ObjectSharingScope():
                return serialisation.deserialize_keras_object(config, own, safe_mode=not trust_code)
        return keras.models.model_from_json(json.dumps(config), own)


@contextmanager
def keras_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except TfgraftError as error:
        raise unwrapped(error) from error
    except OSError:
        raise
    except Exception as error:  # Keras raises whatever the layer at fault raises
        raise _explain(path, error) from error


def _explain(path: Path, error: BaseException) -> TfgraftError:
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    for cause in reversed(causes):
        if isinstance(cause, TfgraftError):
            return unwrapped(cause)
        if (text := gist(cause)).startswith(("Unknown ", "Could not locate", "Could not interpret")):
            return ModelError(
                f"{path} needs code that is not in the file. {text.split('. ')[0]}. {CUSTOM_ADVICE}"
            )
    return ModelError(
        f"Keras cannot build the model in {path}: {gist(causes[-1])}",
        "Where the model still loads, export it as a SavedModel and give that.",
    )
