"""Convolutions and pools as Theano computed them. Its "same" padding puts more before the data than after."""

import re
from functools import partial
from typing import Any

import tensorflow as tf

from tfgraft.errors import ModelError
from tfgraft.sources.keras.lambdas import Setting

_WINDOWS = re.compile(r"(Separable|Depthwise)?Conv(LSTM)?\dD(Transpose)?|(Max|Average)Pooling\dD")


def stand_in_for(kind: str, config: dict[str, Any], setting: Setting) -> type | None:
    """The class to use in place of Keras's own, if they differ."""
    if not _WINDOWS.fullmatch(kind):
        return None
    release, padding, is_transposed = (
        setting.writer.release,
        config.get("padding"),
        kind.endswith("Transpose"),
    )
    if padding == "full" or kind.startswith(("Sep", "Depth")) or (is_transposed and release < (1, 1)):
        raise refusal(config, setting)
    if padding != "same":
        return None
    if kind.startswith("ConvLSTM"):
        # An odd window that moves by one is centred on any backend.
        if all(size % 2 for size in config["kernel_size"]) and max(config.get("strides", [1])) == 1:
            return None
        raise refusal(config, setting)
    # Some releases of Keras 2 counted the padding in an average.
    if is_transposed or (kind.startswith("Average") and release >= (2,)):
        raise refusal(config, setting)
    return _padded_layer(getattr(setting.keras.layers, kind))


def refusal(config: dict[str, Any], setting: Setting) -> ModelError:
    return ModelError(
        f"Layer {config.get('name')} in {setting.path} was trained on Theano, which computes it in a way that is "
        "not reproduced here. Move the model to TensorFlow in the Keras that wrote it, and save it again."
    )


def _padded_layer(base: Any) -> type:
    class Layer(base):  # type: ignore[misc]
        def convolution_op(self, inputs: Any, kernel: Any) -> Any:
            spans = [
                (size - 1) * rate + 1 for size, rate in zip(self.kernel_size, self.dilation_rate, strict=True)
            ]
            padded = _pad(inputs, [(span // 2, (span - 1) // 2) for span in spans], self.data_format)
            return tf.nn.convolution(
                padded, kernel, self.strides, "VALID", self._tf_data_format, self.dilation_rate
            )

        def call(self, inputs: Any) -> Any:
            if not hasattr(self, "pool_size"):
                return super().call(inputs)
            before = [size - 2 if size > 2 and size % 2 else size - 1 for size in self.pool_size]
            pads = [(first, size - 1 - first) for first, size in zip(before, self.pool_size, strict=True)]
            layout = "NC{}" if self.data_format == "channels_first" else "N{}C"
            options = {"ksize": self.pool_size, "strides": self.strides, "padding": "VALID"}
            options["data_format"] = layout.format("DHW"[-len(pads) :])
            pad = partial(_pad, pads=pads, data_format=self.data_format)
            if base.__name__.startswith("Max"):
                return tf.nn.max_pool(pad(inputs, value=inputs.dtype.min), **options)
            return tf.nn.avg_pool(pad(inputs), **options) / tf.nn.avg_pool(
                pad(tf.ones_like(inputs)), **options
            )

    Layer.__name__ = base.__name__  # Keras rearranges old weights by it
    vars(Layer.call)["autograph_info__"] = None
    return Layer


def _pad(x: Any, pads: list[tuple[int, int]], data_format: str, value: float = 0) -> Any:
    none = [(0, 0)]
    return tf.pad(
        x, 2 * none + pads if data_format == "channels_first" else none + pads + none, constant_values=value
    )
