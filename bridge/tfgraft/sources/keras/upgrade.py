"""Rewrites a config so that the installed Keras builds what its writer meant, and none of its stored code."""

import inspect
import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from tfgraft.errors import ModelError
from tfgraft.sources.keras import keras_1, theano
from tfgraft.sources.keras.keras_1 import Config
from tfgraft.sources.keras.lambdas import Setting, StoredFunction, plain_value
from tfgraft.sources.keras.library import is_keras_3
from tfgraft.sources.keras.names import KERAS, is_plain, keras_classes, plain_function
from tfgraft.sources.keras.pure_world import resize_as_keras_2_3
from tfgraft.sources.keras.safety import CUSTOM_ADVICE
from tfgraft.sources.keras.stand_ins import Formula, formula_layer
from tfgraft.sources.keras.storage import serialised_objects

MODELS = ("Model", "Functional", "Sequential")
_OF_ANY_LAYER = ("name", "trainable", "dtype", "batch_input_shape")
_FOR_TRAINING = re.compile(r"\w+_(regularizer|constraint)")
_NAMING = {"name", "inbound_nodes", "input_layers", "output_layers"}
_SCOPE = re.compile(r"[A-Za-z0-9.][\w./>-]*", re.ASCII)
# Many authors gave a layer of their own one of these names. Keras's own always writes this key.
_TELLING_KEYS = {
    "Attention": "use_scale",
    "AdditiveAttention": "use_scale",
    "MultiHeadAttention": "key_dim",
    "LayerNormalization": "axis",
    "GroupNormalization": "groups",
    "Normalization": "axis",
    "Rescaling": "scale",
    "Resizing": "height",
}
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

        for index, item in enumerate(serialised_objects(setting.path, config)):
            item.pop("compile_config", None)  # inference needs no optimiser, loss or metric
            if item["class_name"] == "Sequential" and isinstance(item["config"], list):  # until Keras 2.2.2
                item["config"] = {"name": item.get("name", f"sequential_{index}"), "layers": item["config"]}
        for model in _layers(config):
            if model["class_name"] == "Sequential" and self._writer.is_standalone:
                keras_1.declare_inputs(model)
        if "module" not in config and self._writer.release < (3,) and "output_layers" in config["config"]:
            self._drop_loss_branches(config["config"])
        layers = list(_layers(config))
        if self._writer.is_standalone:
            _mend_names(layers)
        self._ordering = keras_1.dim_ordering(layers, setting)
        for layer in layers:
            self._layer(layer)
        for item in serialised_objects(setting.path, config):
            self._find_own_code(item)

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
        if self._own_class(layer) or kind in MODELS:
            self._name_module(layer)
            return
        is_registered = self._keras.utils.get_registered_object(kind) is not None
        if kind in _TELLING_KEYS and _TELLING_KEYS[kind] not in layer["config"] and not is_registered:
            raise ModelError(
                f"{self._setting.path} needs code that is not in the file: its own {kind}, which is not the layer "
                f"of that name in Keras. {CUSTOM_ADVICE}"
            )
        self._replace(layer)
        self._name_module(layer)
        kind, config = layer["class_name"], layer["config"]
        if self._writer.is_standalone and kind != "InputLayer" and "float" not in str(config.get("dtype")):
            config.pop("dtype", None)  # it was that of the input
        if classes := self._classes(kind):
            self._options(kind, config, classes)
        if self._writer.is_theano and (cls := theano.stand_in_for(kind, config, self._setting)):
            self._stand_in(layer, cls)

    def _replace(self, layer: Config) -> None:
        """Puts its successor or a formula in the place of a layer that cannot be built as it is."""
        kind, config = layer["class_name"], layer["config"]
        if kind == "Merge" and keras_1.replace_merge(layer):
            return
        if formula := self._formula(kind, config):
            layer["config"] = {key: config[key] for key in _OF_ANY_LAYER if key in config}
            layer["config"]["formula"] = len(self._formulas)
            self._formulas.append(formula)
            self._stand_in(layer, self._formula_layer)
        elif kind in ("CuDNNLSTM", "CuDNNGRU"):
            layer["class_name"] = kind.removeprefix("CuDNN")
            config |= _CUDNN_AS_PLAIN | ({"reset_after": True} if kind == "CuDNNGRU" else {})
        elif self._writer.release < (2,) and (self._classes(kind) or keras_1.successor(kind) != kind):
            keras_1.rename(layer, self._ordering, self._setting)

    def _own_class(self, item: Config) -> Any:
        """A file that names modules also says whether a class of Keras's name is Keras's."""
        if KERAS.match(str(item.get("module"))) and self._classes(str(item["class_name"])):
            return None
        found = self._setting.own.function(str(item.get("registered_name") or item["class_name"]))
        return found if isinstance(found, type) else None

    def _stand_in(self, layer: Config, cls: type) -> None:
        self.objects[name := f"tfgraft>{cls.__name__}"] = cls
        layer["class_name"] = name
        if {"module", "registered_name"} & layer.keys():
            layer.update(module=None, registered_name=name)

    def _stored_function(self, code: Any, config: Config) -> Formula:
        function = partial(StoredFunction, self._setting, str(config.get("name")))
        stored = function(code, config.get("arguments"), config.get("module"))
        shape, mask = config.get("output_shape"), config.get("mask", config.get("output_mask"))

        def declared(shapes: Any) -> Any:
            is_code = config.get("output_shape_type", "raw") != "raw" or "__lambda__" in str(shape)
            return function(shape)(shapes) if is_code else (None, *plain_value(shape))

        def compute(x: Any, mask: Any, training: Any) -> Any:
            """Keras passed no training flag before it became part of TensorFlow."""
            return stored(x, mask=mask, **{} if self._writer.is_standalone else {"training": training})

        return Formula(compute, None, shape and declared, mask and function(mask), takes_context=True)

    def _formula(self, kind: str, config: Config) -> Formula | None:
        if kind == "Lambda" or (kind == "Merge" and config.get("mode_type", "raw") != "raw"):
            return self._stored_function(config["function" if kind == "Lambda" else "mode"], config)
        if not self._writer.is_standalone:
            return None
        if kind == "UpSampling2D" and config.get("interpolation") == "bilinear":
            if self._writer.is_theano:
                raise theano.refusal(config, self._setting)
            self._setting.assumed[config["name"]] = "it resizes as its Keras did, without half-pixel centres"
            (rows, columns), layout = config["size"], config["data_format"]
            return Formula(lambda x: resize_as_keras_2_3(x, rows, columns, layout, "bilinear"))
        return keras_1.formula_of(kind, config, self._activation)

    def _activation(self, name: str) -> Any:
        if not is_plain(function := self._keras.activations.get(str(name))):
            raise ModelError(f"{self._setting.path} names {name} as an activation, which it is not.")
        return function

    def _name_module(self, layer: Config) -> None:
        """Keras 3 leaves modules out of HDF5 files. Its loader then finds no ops, and loses lists of axes."""
        if not is_keras_3(self._keras) or "module" in layer:
            return
        kind, classes = layer["class_name"], self._classes(layer["class_name"])
        if kind == "Sequential":
            first = layer["config"]["layers"][0]["config"]
            shape = first.get("batch_shape") or layer["config"].get("build_input_shape")
            layer |= {"build_config": {"input_shape": shape}} if shape else {}
        # A layer and an op may share a name, such as Add.
        is_layer = "trainable" in layer["config"] or all(issubclass(x, self._keras.Layer) for x in classes)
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
            elif (value is None or value is False) and key not in known:
                del config[key]  # an option of another release, which is not in use
        if not is_keras_3(self._keras):
            config |= _BEFORE_THE_OPTION.get(kind, {}) | config

    def _find_own_code(self, item: Config) -> None:
        config, own = item.get("config"), self._setting.own
        module, is_function = str(item.get("module")), item["class_name"] == "function"
        if is_function and module.startswith("tensorflow.") and (function := plain_function(module, config)):
            self.objects[name := f"{module}>{config}"] = function
            item.update(config=name, registered_name=name)
        elif is_function and (function := own.function(str(config))):
            self.objects[str(config)] = function
        elif cls := self._own_class(item):
            self.objects |= {
                str(name): cls for name in (item["class_name"], item.get("registered_name")) if name
            }
        for key, name in config.items() if isinstance(config, dict) else ():
            if key.endswith("activation") and isinstance(name, str):
                if function := own.function(name):
                    self.objects[name] = function
                elif name == "relu6" and not is_keras_3(self._keras):  # MobileNet's, until Keras 2.2
                    self.objects[name] = partial(self._keras.activations.relu, max_value=6)


def _layers(item: Any) -> Iterator[Config]:
    """A model and the layers within it, but not the other objects in their configs."""
    pending = [item]
    while pending:
        if isinstance(item := pending.pop(), list):
            pending += item
        elif isinstance(item, dict) and isinstance(item.get("config"), dict) and "class_name" in item:
            yield item
            pending += [
                item["config"].get(key) for key in ("layers", "layer", "backward_layer", "cell", "cells")
            ]


def _options_of(cls: type) -> set[Any]:
    """The keys that a class takes: its parameters, and what it may pick out of a config by name."""
    methods = (vars(base).get(name) for base in cls.__mro__ for name in ("__init__", "from_config"))
    codes = (getattr(inspect.unwrap(method), "__code__", None) for method in methods if method)
    return {key for code in codes if code for key in (*code.co_varnames, *code.co_consts)}


def _mend_names(layers: list[Config]) -> None:
    """Theano and early TensorFlow took any name for a layer."""
    names = {name for layer in layers if isinstance(name := layer["config"].get("name"), str)}
    mended = {
        x: "layer_" + re.sub(r"[^\w.-]", "_", x, flags=re.ASCII) for x in names if not _SCOPE.fullmatch(x)
    }
    mended = {old: f"{new}_{index}" for index, (old, new) in enumerate(sorted(mended.items()))}

    def mend(value: Any) -> Any:
        if isinstance(value, list):
            return [mend(item) for item in value]
        return mended.get(value, value) if isinstance(value, str) else value

    for layer in layers if mended else ():
        for part in (layer, layer["config"]):
            part |= {key: mend(part[key]) for key in part.keys() & _NAMING}
