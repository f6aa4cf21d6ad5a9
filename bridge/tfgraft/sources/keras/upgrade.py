"""Rewrites a config so that the installed Keras builds what its writer meant, and none of its stored code."""

import inspect
import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from tfgraft.errors import ModelError
from tfgraft.sources.keras import keras_1
from tfgraft.sources.keras.keras_1 import Config
from tfgraft.sources.keras.lambdas import Setting, StoredFunction, plain_value
from tfgraft.sources.keras.names import KERAS, is_plain, keras_classes
from tfgraft.sources.keras.pure_world import resize_as_keras_2_3
from tfgraft.sources.keras.stand_ins import Formula, formula_layer, theano_layer
from tfgraft.sources.keras.storage import serialised_objects

_MODELS = ("Model", "Functional", "Sequential")
_OF_ANY_LAYER = ("name", "trainable", "dtype", "batch_input_shape", "input_dtype")
_FOR_TRAINING = re.compile(r"\w+_(regularizer|constraint)")
_WINDOWS = re.compile(r"(Separable|Depthwise)?Conv(LSTM)?\dD(Transpose)?|(Max|Average)Pooling\dD")
_WINDOWS_LIKE_THEANO = re.compile(r"(Conv|MaxPooling|AveragePooling)\dD")
_CUDNN_AS_PLAIN = {"activation": "tanh", "recurrent_activation": "sigmoid"}
# What these layers did before they had the option, where that is not today's default or could be the user's.
_BEFORE_THE_OPTION: dict[str, Config] = {
    "GRU": {"reset_after": False},
    "GRUCell": {"reset_after": False},
    "Flatten": {"data_format": "channels_last"},
}


class Upgrade:
    """Changes `config` in place. `objects` are then the classes and functions that it names beyond Keras's."""

    def __init__(self, config: Config, setting: Setting) -> None:
        self._setting, self._keras, self._writer = setting, setting.keras, setting.writer
        self._formulas: list[Formula] = []
        self._formula_layer = formula_layer(self._keras, self._formulas)
        self._classes = cache(partial(keras_classes, self._keras))
        self.objects: dict[str, Any] = {}
        # The layers that only the training loss needed.
        self.dropped: set[str] = set()

        for model in serialised_objects(setting.path, config):
            model.pop("compile_config", None)
            if model["class_name"] == "Sequential" and self._writer.is_standalone:
                self._sequential(model)
        if "module" not in config and self._keras.__name__ == "tf_keras" and "output_layers" in config["config"]:
            self._drop_loss_branches(config["config"])
        layers = list(_layers(config))
        self._ordering = keras_1.dim_ordering(layers, setting)
        for layer in layers:
            self._layer(layer)
        for item in serialised_objects(setting.path, config):
            self._find_own_code(item)

    def _sequential(self, model: Config) -> None:
        """The first layer's dtype was that of the input, and said nothing of the weights."""
        if isinstance(model["config"], list):
            model["config"] = {"layers": model["config"]}
        first = (layers := model["config"]["layers"])[0]
        if first["class_name"] == "Merge":
            keras_1.branches_as_functional(model)
        elif first["class_name"] != "InputLayer" and (shape := first["config"].get("batch_input_shape")):
            dtype = first["config"].get("input_dtype") or first["config"].get("dtype") or "float32"
            port = {"name": f"{first['config']['name']}_input", "batch_input_shape": shape, "dtype": dtype}
            layers.insert(0, {"class_name": "InputLayer", "config": port})

    def _drop_loss_branches(self, graph: Config) -> None:
        by_name = {layer["name"]: layer for layer in graph["layers"]}
        needed, pending = set(), [graph["output_layers"], graph["input_layers"]]
        while pending:
            if isinstance(item := pending.pop(), list | dict):
                pending += item.values() if isinstance(item, dict) else item
            elif item in by_name and item not in needed:
                needed.add(item)
                pending.append(by_name[item]["inbound_nodes"])
        self.dropped = by_name.keys() - needed
        graph["layers"] = [layer for layer in graph["layers"] if layer["name"] in needed]

    def _layer(self, layer: Config) -> None:
        kind = layer["class_name"]
        if self._own_class(layer) or kind in _MODELS:
            self._name_module(layer)
            return
        if kind == "Merge" and self._writer.is_standalone and (plain := keras_1.merge_as_layer(layer["config"])):
            layer.update(class_name=plain[0], config=plain[1] | {"name": layer["config"]["name"]})
        elif formula := self._formula(kind, layer["config"]):
            self._formulas.append(formula)
            config = {key: layer["config"][key] for key in _OF_ANY_LAYER if key in layer["config"]}
            config.pop("input_dtype", None)
            layer["config"] = config | {"formula": len(self._formulas) - 1}
            self._stand_in(layer, self._formula_layer)
        elif self._writer.release < (2,) and (self._classes(kind) or re.search("onvolution|^TimeDistr", kind)):
            keras_1.rename(layer, self._ordering, self._setting)
        elif kind in ("CuDNNLSTM", "CuDNNGRU"):
            layer["class_name"] = kind.removeprefix("CuDNN")
            layer["config"] |= _CUDNN_AS_PLAIN | ({"reset_after": True} if kind == "CuDNNGRU" else {})
        config = layer["config"]
        if self._writer.is_standalone and kind != "InputLayer" and not str(config.get("dtype")).startswith("float"):
            config.pop("dtype", None)
        self._name_module(layer)
        if classes := self._classes(layer["class_name"]):
            self._options(layer["class_name"], config, classes)
            if self._writer.is_theano and _WINDOWS.fullmatch(layer["class_name"]):
                self._pad_like_theano(layer)

    def _own_class(self, item: Config) -> Any:
        """A file that names modules also says whether a class of Keras's name is Keras's."""
        if KERAS.match(str(item.get("module"))) and self._classes(str(item["class_name"])):
            return None
        return self._setting.own.function(str(item.get("registered_name") or item["class_name"]))

    def _stand_in(self, layer: Config, cls: type) -> None:
        self.objects[name := f"tfgraft>{cls.__name__}"] = cls
        layer["class_name"] = name
        layer.update({"module": None, "registered_name": name} if "module" in layer else {})

    def _formula(self, kind: str, config: Config) -> Formula | None:
        function = partial(StoredFunction, self._setting, str(config.get("name")))
        if kind == "Lambda" or (kind == "Merge" and config.get("mode_type", "raw") != "raw"):
            stored = function(config["function" if kind == "Lambda" else "mode"], config.get("arguments"))
            shape, mask = config.get("output_shape"), config.get("mask", config.get("output_mask"))
            is_code = config.get("output_shape_type", "raw") != "raw" or "__lambda__" in str(shape)
            declared = function(shape) if is_code else (lambda _: (None, *plain_value(shape))) if shape else None
            # Keras passed no training flag before it became part of TensorFlow.
            compute = (lambda x, mask, training: stored(x, mask=mask)) if self._writer.is_standalone else stored
            return Formula(compute, None, declared, function(mask) if mask else None, takes_context=True)
        if not self._writer.is_standalone:
            return None
        if kind == "UpSampling2D" and config.get("interpolation") == "bilinear":
            if self._writer.is_theano:
                raise self._theano_refusal(config)
            self._setting.assumed[config["name"]] = "it resizes as its Keras did, without half-pixel centres"
            return Formula(lambda x: resize_as_keras_2_3(x, *config["size"], config["data_format"], "bilinear"))  # type: ignore[call-arg]
        return keras_1.formula_of(kind, config, self._activation)

    def _activation(self, name: str) -> Any:
        if not is_plain(function := self._keras.activations.get(str(name))):
            raise ModelError(f"{self._setting.path} names {name} as an activation, which it is not.")
        return function

    def _name_module(self, layer: Config) -> None:
        """Keras 3 leaves modules out of HDF5 files. Its loader then finds no ops, and loses lists of axes."""
        if self._keras.__name__ != "keras" or "module" in layer:
            return
        kind, classes = layer["class_name"], self._classes(layer["class_name"])
        is_layer = "trainable" in layer["config"] or kind in (*_MODELS, "InputLayer")
        homes = [x.__module__ for x in classes if issubclass(x, self._keras.Layer) == is_layer]
        if homes and not self._own_class(layer):
            layer["module"] = "keras.layers" if is_layer and hasattr(self._keras.layers, kind) else homes[0]
            layer["registered_name"] = None if layer["module"] == "keras.layers" else kind
        else:
            layer |= {"module": None, "registered_name": kind}

    def _options(self, kind: str, config: Config, classes: list[type]) -> None:
        known = set().union(*map(_options_of, classes))
        for key, value in list(config.items()):
            if _FOR_TRAINING.fullmatch(key):
                config[key] = None
            elif key.endswith("_initializer") and value and key in known:
                # The weights are all stored, and the initialiser may be slow or the author's own.
                config[key] = {"class_name": "Zeros", "config": {}}
            elif isinstance(value, dict) and value.keys() == {"type", "value"}:  # a NumPy number
                config[key] = value["value"]
            elif value in (None, False) and key not in known and "*" not in known:
                del config[key]  # an option of another release, which is not in use
        if self._keras.__name__ == "tf_keras":
            config |= _BEFORE_THE_OPTION.get(kind, {}) | config
        elif "use_cudnn" in known:
            config["use_cudnn"] = False

    def _pad_like_theano(self, layer: Config) -> None:
        kind, config = layer["class_name"], layer["config"]
        if config.get("padding") == "full" or kind.startswith(("Separable", "Depthwise")):
            raise self._theano_refusal(config)
        if config.get("padding") == "same":
            if not _WINDOWS_LIKE_THEANO.fullmatch(kind):
                raise self._theano_refusal(config)
            self._stand_in(layer, theano_layer(getattr(self._keras.layers, kind)))

    def _theano_refusal(self, config: Config) -> ModelError:
        return ModelError(
            f"Layer {config.get('name')} in {self._setting.path} was trained on Theano, which computes it in a way "
            "that is not reproduced here. Move the model to TensorFlow in the Keras that wrote it, and save it again."
        )

    def _find_own_code(self, item: Config) -> None:
        config, own = item.get("config"), self._setting.own
        if item["class_name"] == "function" and (function := own.function(str(config))):
            self.objects[str(config)] = function
        elif cls := self._own_class(item):
            self.objects |= {str(name): cls for name in (item["class_name"], item.get("registered_name")) if name}
        for key, name in config.items() if isinstance(config, dict) else ():
            if key.endswith("activation") and isinstance(name, str):
                if function := own.function(name):
                    self.objects[name] = function
                elif name == "relu6" and self._keras.__name__ == "tf_keras":  # MobileNet's, until Keras 2.2
                    self.objects[name] = partial(self._keras.activations.relu, max_value=6)


def _layers(item: Any) -> Iterator[Config]:
    """A model and the layers within it, but not the other objects in their configs."""
    pending = [item]
    while pending:
        if isinstance(item := pending.pop(), list):
            pending += item
        elif isinstance(item, dict) and isinstance(item.get("class_name"), str):
            if isinstance(config := item.get("config"), list):
                config = item["config"] = {"layers": config} if item["class_name"] == "Sequential" else config
            if isinstance(config, dict):
                yield item
                pending += [config.get(key) for key in ("layers", "layer", "backward_layer", "cell", "cells")]


def _options_of(cls: type) -> set[str]:
    """The keys that a class is known to take. A * says that it reads its config in a way of its own."""
    options = {key for base in cls.__mro__ for key in inspect.signature(base.__init__).parameters}  # type: ignore[misc]
    readers = [base for base in cls.__mro__ if "from_config" in vars(base)]
    is_usual = readers[0].__name__ in ("Layer", "Operation") or "return_sequences" in options
    return options if is_usual else options | {"*"}
