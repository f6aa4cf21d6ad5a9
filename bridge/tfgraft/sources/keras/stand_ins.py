"""The layer that stands in for a Lambda, and for any layer that no current Keras has."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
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
