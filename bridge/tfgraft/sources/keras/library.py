"""The installed Keras of each generation."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import tensorflow as tf

from tfgraft.errors import RequestError, quoted


def is_keras_3(keras: Any) -> bool:
    return keras.__name__ == "keras" and not keras.__version__.startswith("2.")


def keras_2() -> Any:
    """Up to TensorFlow 2.15, that is `keras` itself."""
    if find_spec("tf_keras"):
        return import_module("tf_keras")
    if not is_keras_3(keras := import_module("keras")):
        return keras
    release = ".".join(tf.__version__.split(".")[:2])
    install = quoted("pip", "install", f"tf-keras=={release}.*")
    raise RequestError(f"This needs Keras 2, in the release for your TensorFlow. Run: {install}")


def keras_3() -> Any:
    keras = import_module("keras")
    if not is_keras_3(keras):
        raise RequestError(
            f"The model is from Keras 3, and the installed Keras {keras.__version__} is too old for it. Convert it "
            "beside TensorFlow 2.16 or later, or export it as a SavedModel where it was made."
        )
    return keras
