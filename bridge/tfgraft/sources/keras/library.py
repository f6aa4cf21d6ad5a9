"""The installed Keras of each generation."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import tensorflow as tf

from tfgraft.errors import RequestError, quoted


def keras_2() -> Any:
    if find_spec("tf_keras") is None:
        release = ".".join(tf.__version__.split(".")[:2])
        install = quoted("pip", "install", f"tf-keras=={release}.*")
        raise RequestError(f"This needs Keras 2, in the release for your TensorFlow. Run: {install}")
    return import_module("tf_keras")


def keras_3() -> Any:
    keras = import_module("keras")
    if keras.__version__.startswith("2."):
        raise RequestError(
            f"The model is from Keras 3, and the installed Keras {keras.__version__} is too old for it. Convert it "
            "beside TensorFlow 2.16 or later, or export it as a SavedModel where it was made."
        )
    return keras
