"""Layers that stand in for those that no current Keras has, or that it would compute in another way."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from tfgraft.errors import ModelError

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class Formula:
    """`compute` takes the inputs and then the weights, whose shapes follow from the input's."""

    compute: Callable[..., Any]
    weight_shapes: Callable[[Shape], Sequence[Shape]] | None = None
    # The shape of the result as its author declared it, given the shapes of the inputs.
    declared_shape: Callable[[Any], Any] | None = None
    mask: Callable[..., Any] | None = None
    takes_context: bool = False


def formula_layer(keras: Any, formulas: Sequence[Formula]) -> type:
    """A Lambda whose config holds no code, only the place of its formula in `formulas`."""

    class Lambda(keras.layers.Lambda):  # type: ignore[misc]
        def __init__(self, formula: int, **options: Any) -> None:
            super().__init__(tf.identity, mask=formulas[formula].mask, **options)
            self._index = formula

        @classmethod
        def from_config(cls, config: dict[str, Any]) -> Any:
            return cls(**config)

        def get_config(self) -> Any:
            return keras.layers.Layer.get_config(self) | {"formula": self._index}

        def build(self, input_shape: Any) -> None:
            if shapes := formulas[self._index].weight_shapes:
                for index, shape in enumerate(shapes(tuple(input_shape))):
                    self.add_weight(name=f"weight_{index}", shape=shape, initializer="zeros")
            self.built = True

        def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
            """Keras 3's own Lambda would take every input and result for a float."""
            return keras.src.backend.compute_output_spec(self.call, *args, **kwargs)

        def call(self, inputs: Any, mask: Any = None, training: Any = None) -> Any:
            formula = formulas[self._index]
            context = {"mask": mask, "training": training} if formula.takes_context else {}
            result = formula.compute(inputs, *self.weights, **context)
            if formula.declared_shape and tf.is_tensor(result) and not result.shape[1:].is_fully_defined():
                with suppress(ModelError, ValueError, TypeError):  # only a hint, and often a wrong one
                    shapes = tf.nest.map_structure(lambda x: tuple(x.shape), inputs)
                    result.set_shape([None, *formula.declared_shape(shapes)[1:]])
            return result

    vars(Lambda.call)["autograph_info__"] = None  # or AutoGraph would rewrite all that it calls
    return Lambda


def theano_layer(base: Any) -> type:
    """A convolution or a pool whose "same" padding is Theano's, which puts more before the data."""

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
