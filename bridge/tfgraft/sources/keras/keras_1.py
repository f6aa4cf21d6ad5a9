"""Rewrites the layers of Keras 1, some of which lived on in Keras 2.0 and 2.1, as those of Keras 2."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from tfgraft.errors import ModelError
from tfgraft.sources.keras.lambdas import Setting
from tfgraft.sources.keras.library import keras_2
from tfgraft.sources.keras.stand_ins import Formula

Config = dict[str, Any]

_CLASSES = {"Deconvolution2D": "Conv2DTranspose", "TimeDistributedDense": "Dense"}
_KEYS = {
    "bias": "use_bias",
    "border_mode": "padding",
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "atrous_rate": "dilation_rate",
    "pool_length": "pool_size",
    "length": "size",
    "inner_activation": "recurrent_activation",
    "p": "rate",
    "sigma": "stddev",
    "input_dtype": "dtype",
    "dropout_W": "dropout",
    "dropout_U": "recurrent_dropout",
}
_FOR_TRAINING = re.compile(r"(\w+_)?init|\w+_(regularizer|constraint)|consume_less|output_shape")
_ORDERINGS = {"th": "channels_first", "tf": "channels_last"}
# These have a dim ordering, but leave it out of their config.
_SILENT_ON_ORDERING = re.compile(r"(UpSampling|ZeroPadding|Cropping|SpatialDropout)[23]D")
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum", "concat": "Concatenate"}
_SAVE_AGAIN = "Load it in the Keras that wrote it, and save it with Keras 2 or freeze its TensorFlow graph."


def dim_ordering(layers: list[Config], setting: Setting) -> str | None:
    """The one ordering that a model's layers state, if there is one."""
    stated = {layer["config"]["dim_ordering"] for layer in layers if "dim_ordering" in layer["config"]}
    if not stated and not setting.writer.is_theano and setting.writer.release >= (1, 1):
        return "tf"  # the default of those releases
    return stated.pop() if len(stated) == 1 else None


def successor(kind: str) -> str:
    return _CLASSES.get(kind, re.sub(r"(Atrous)?Convolution(?=\dD$)", "Conv", kind))


def rename(layer: Config, ordering: str | None, setting: Setting) -> None:
    kind, old = layer["class_name"], layer["config"]
    layer["class_name"] = successor(kind)
    config = layer["config"] = {
        _KEYS.get(key, key): x for key, x in old.items() if not _FOR_TRAINING.fullmatch(key)
    }
    if kind == "Embedding":
        config.pop("dropout", None)
    else:
        config.pop("input_dim", None), config.pop("input_length", None)
        config |= {"units": config.pop("output_dim")} if "output_dim" in config else {}
    if sizes := [
        config.pop(x) for x in ("nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3") if x in old
    ]:
        config["kernel_size"] = sizes
    if _SILENT_ON_ORDERING.fullmatch(kind) and "dim_ordering" not in config:
        if ordering is None:
            raise _refusal(
                setting, config, "does not say if its channels come first or last, nor do the others"
            )
        config["dim_ordering"] = ordering
        setting.assumed[config["name"]] = f"its dim ordering, which Keras 1 did not save, is {ordering}"
    if "dim_ordering" in config:
        config["data_format"] = _ORDERINGS[config.pop("dim_ordering")]
    if kind == "ZeroPadding2D":
        sides = config["padding"]
        if isinstance(sides, dict):
            sides = [sides.get(f"{side}_pad", 0) for side in ("top", "bottom", "left", "right")]
        config["padding"] = [sides[:2], sides[2:]] if len(sides) == 4 else sides
    if kind == "Deconvolution2D":
        _pad_to_declared_size(config, old["output_shape"], setting)
    if kind == "BatchNormalization" and config.pop("mode", 0) == 0:
        release, is_theano = setting.writer.release, setting.writer.is_theano
        if release < ((1, 1) if is_theano else (1, 0, 6)) or setting.writer.version == "1":
            raise _refusal(
                setting, config, "may hold a deviation or a variance, as the earliest releases differ"
            )


def _pad_to_declared_size(config: Config, shape: list[int], setting: Setting) -> None:
    """Keras 1 was told the output's size. Several sizes can come from one input size, and differ at the end."""
    sizes = shape[2:] if config["data_format"] == "channels_first" else shape[1:3]
    spare = [
        (size if config["padding"] == "same" else size - kernel) % stride
        for size, kernel, stride in zip(sizes, config["kernel_size"], config["strides"], strict=True)
    ]
    if config["padding"] == "valid":
        config["output_padding"] = spare
    elif any(spare):
        raise _refusal(setting, config, "has an output size that is no multiple of its stride")


def _refusal(setting: Setting, config: Config, reason: str) -> ModelError:
    layer = f"Layer {config.get('name')} in {setting.path}, from Keras {setting.writer.version},"
    return ModelError(f"{layer} {reason}. {_SAVE_AGAIN}")


def replace_merge(layer: Config) -> bool:
    """Whether the Merge has a mode that is now a layer of its own, and has become that."""
    if "inbound_nodes" in layer:  # Keras 2.0 recorded an empty mask for each input
        layer["inbound_nodes"] = [[source[:3] for source in node] for node in layer["inbound_nodes"]]
    old = layer["config"]
    if kind := _MERGES.get(str(old.get("mode"))):
        axis = {"axis": old["concat_axis"]} if kind == "Concatenate" else {}
        layer.update(class_name=kind, config={"name": old["name"], **axis})
    return kind is not None


def formula_of(kind: str, config: Config, activation: Callable[[str], Any]) -> Formula | None:
    """For a layer that has no successor."""
    units, has_bias = config.get("output_dim"), config.get("bias", True)
    if kind == "Merge" and config.get("mode") in ("dot", "cos"):
        return Formula(partial(_dot, axes=config["dot_axes"], is_cosine=config["mode"] == "cos"))
    if kind == "MaxoutDense":
        pieces = config["nb_feature"]
        return Formula(_maxout, lambda x: [(pieces, x[-1], units), (pieces, units)][: 1 + has_bias])
    if kind == "Highway":
        compute = partial(_highway, activation(config["activation"]))
        return Formula(compute, lambda x: 2 * [(x[-1], x[-1])] + 2 * has_bias * [(x[-1],)])
    if kind == "SReLU":
        shared = config.get("shared_axes") or ()
        return Formula(
            _s_relu, lambda x: 4 * [tuple(1 if i in shared else n for i, n in enumerate(x[1:], 1))]
        )
    if kind == "BatchNormalization" and config.get("mode") in (1, 2):
        compute = partial(_normalise, config["mode"], config["axis"], config["epsilon"])
        return Formula(compute, lambda x: 4 * [(x[config["axis"]],)])
    return None


def _dot(inputs: list[Any], axes: Any, is_cosine: bool) -> Any:
    dot = partial(keras_2().backend.batch_dot, axes=axes)
    x, y = inputs
    if max(len(x.shape), len(y.shape)) > 3:
        raise ValueError("Keras 1's dot product of more than three dimensions depended on its backend.")
    return (
        tf.expand_dims(dot(x, y) / tf.maximum(tf.sqrt(dot(x, x) * dot(y, y)), 1e-7), 1)
        if is_cosine
        else dot(x, y)
    )


def _maxout(x: Any, kernels: Any, bias: Any = 0.0) -> Any:
    return tf.reduce_max(tf.einsum("bi,pio->bpo", x, kernels) + bias, 1)


def _highway(
    activation: Any, x: Any, kernel: Any, gate_kernel: Any, bias: Any = 0.0, gate_bias: Any = 0.0
) -> Any:
    gate = tf.sigmoid(x @ gate_kernel + gate_bias)
    return activation(x @ kernel + bias) * gate + (1 - gate) * x


def _s_relu(x: Any, left: Any, left_slope: Any, width: Any, right_slope: Any) -> Any:
    right = left + tf.abs(width)
    middle = tf.minimum(tf.maximum(x, left), right)
    return middle + tf.minimum(x - left, 0) * left_slope + tf.nn.relu(x - right) * right_slope


def _normalise(mode: int, axis: int, epsilon: float, x: Any, gamma: Any, beta: Any, *unused: Any) -> Any:
    """Mode 1 takes the statistics of each sample, and mode 2 those of the batch, even to predict."""
    if mode == 1:
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return gamma * (x - mean) / (tf.sqrt(variance + epsilon) + epsilon) + beta
    others = [other for other in range(len(x.shape)) if other != axis % len(x.shape)]
    shape = [1 if other in others else -1 for other in range(len(x.shape))]
    mean, variance = tf.nn.moments(x, others, keepdims=True)
    return tf.nn.batch_normalization(
        x, mean, variance, tf.reshape(beta, shape), tf.reshape(gamma, shape), epsilon
    )


def declare_inputs(model: Config) -> None:
    first = (layers := model["config"]["layers"])[0]
    if first["class_name"] == "Merge":
        _branches_as_functional(model)
    elif first["class_name"] != "InputLayer" and first["config"].get("batch_input_shape"):
        layers.insert(0, _input_of(first["config"]))


def _input_of(config: Config) -> Config:
    """The input that a Sequential's first layer declares. Its dtype is the input's, and not that of its weights."""
    port = {"name": f"{config['name']}_input", "batch_input_shape": config["batch_input_shape"]}
    port["dtype"] = config.get("input_dtype") or config.get("dtype") or "float32"
    return {"class_name": "InputLayer", "config": port}


def _branches_as_functional(model: Config) -> None:
    """A Sequential that starts with a Merge holds the models that it merges. They become one graph."""
    layers: list[Config] = []

    def add(layer: Config, sources: list[list[Any]]) -> list[Any]:
        name = layer["config"]["name"]
        known = next((x for x in layers if x["name"] == name), None)
        if known is None:
            layers.append(known := layer | {"name": name, "inbound_nodes": []})
        if sources and sources not in known["inbound_nodes"]:
            known["inbound_nodes"].append(sources)
        return [name, known["inbound_nodes"].index(sources) if sources else 0, 0]

    def chain(steps: list[Config], ends: list[list[Any]]) -> list[list[Any]]:
        for step in steps:
            if step["class_name"] == "Sequential":
                ends = chain(step["config"]["layers"], ends)
            elif step["class_name"] == "Merge" and "layers" in step["config"]:
                ends = [
                    add(step, [end for branch in step["config"].pop("layers") for end in chain([branch], [])])
                ]
            else:
                ends = [add(step, ends or [add(_input_of(step["config"]), [])])]
        return ends

    outputs = chain([model], [])
    inputs = [[layer["name"], 0, 0] for layer in layers if layer["class_name"] == "InputLayer"]
    config = {"name": "merged", "layers": layers, "input_layers": inputs, "output_layers": outputs}
    model.update(class_name="Model", config=config)
