"""Limits on what a model or a request may ask for. All stand well above real models."""

import math
from collections.abc import Sequence

from tfgraft.errors import LimitError

MAX_NODES = 1_000_000
MAX_NESTING = 64
MAX_UNPACKED_BYTES = 32 * 2**30
MAX_ARCHIVE_MEMBERS = 100_000
MAX_TENSOR_ELEMENTS = 2**31
MAX_INPUT_ELEMENTS = 2**28
# A constant stored as one repeated value costs its file nothing, so it gets a limit of its own.
MAX_REPEATED_ELEMENTS = 2**28
RUN_SECONDS = 30.0
# The opsets that translation serves: up to the newest that onnxruntime runs, or has random kernels for.
OLDEST_OPSET, NEWEST_OPSET, NEWEST_RANDOM_OPSET = 13, 28, 21
OLDEST_WRITTEN_OPSET = 11  # a finished graph can be lowered this far


def check_size(what: str, shape: Sequence[int | str | None], limit: int = MAX_TENSOR_ELEMENTS) -> None:
    elements = math.prod(dim for dim in shape if isinstance(dim, int) and dim >= 0)
    if elements > limit:
        raise LimitError(
            f"{what} has shape {list(shape)}: {elements:,} elements, past the limit of {limit:,}. "
            "Use a smaller shape."
        )


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise LimitError(
            f"The graph has more than {MAX_NODES:,} nodes once its calls are expanded, which is the limit. "
            "Export a smaller part of the model."
        )


def check_repeats(count: int) -> None:
    if count > MAX_REPEATED_ELEMENTS:
        raise LimitError(
            f"The model's constants repeat their values to {count:,} elements, past the limit of "
            f"{MAX_REPEATED_ELEMENTS:,}. Export it with tf.fill in their place."
        )
