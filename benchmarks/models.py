"""Full-size models with random weights, written in each source format to a cache folder.

python -m benchmarks.models ResNet50 bert --format saved_model frozen
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

FORMATS = ("saved_model", "frozen", "checkpoint", "keras")
INPUT, OUTPUT = "input", "output"  # the tensors of a frozen graph or a checkpoint
VOCABULARY = 30_522
CACHE = Path(os.environ.get("TFGRAFT_BENCHMARK_CACHE", Path(tempfile.gettempdir()) / "tfgraft-benchmarks"))
_FILES = {
    "saved_model": "saved_model",
    "frozen": "frozen.pb",
    "checkpoint": "checkpoint/model.meta",
    "keras": "model.keras",
}


def application(name: str, **options: Any) -> Any:
    """A `keras.applications` model whose batch-norm statistics are those of random images.

    With the initial statistics, activations fade to nothing and every output is the same.
    """
    import keras

    model = getattr(keras.applications, name)(weights=None, **options)
    if None in model.input_shape[1:]:
        model = getattr(keras.applications, name)(weights=None, input_shape=(224, 224, 3), **options)
    rng = np.random.default_rng(0)
    layers = list(with_trained_looks(model)._flatten_layers())
    norms = [layer for layer in layers if isinstance(layer, keras.layers.BatchNormalization)]
    for layer in norms:
        layer.momentum = 0.0
        for weight, low, high in ((layer.gamma, 0.5, 1.0), (layer.beta, -0.2, 0.5)):
            if weight is not None:
                weight.assign(rng.uniform(low, high, weight.shape).astype(np.float32))
    if norms:
        rescales = any(isinstance(layer, keras.layers.Rescaling) for layer in layers)
        images = _images(rng, (4, *model.input_shape[1:]))
        model(images * 255 if rescales else images * 2 - 1, training=True)
    for layer in norms:
        # A channel that is nearly constant in so few images must not amplify rounding.
        variance = layer.moving_variance.numpy()
        layer.moving_variance.assign(variance + 0.1 * variance.mean())
    return model


def _images(rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
    """Noise in 0..1 whose colour and contrast differ from image to image."""
    colour = rng.random((shape[0], 1, 1, shape[-1]))
    contrast = rng.uniform(0.3, 1, (shape[0], 1, 1, 1))
    return (contrast * rng.random(shape) + (1 - contrast) * colour).astype(np.float32)


def bert(layers: int = 6, width: int = 512, heads: int = 8, vocabulary: int = VOCABULARY) -> Any:
    """A BERT-style encoder of any batch size and length, in which token 0 is padding."""
    import keras

    tokens = keras.Input((None,), dtype="int32", name=INPUT)
    positions = keras.ops.cumsum(keras.ops.ones_like(tokens), axis=1) - 1
    mask = keras.ops.expand_dims(keras.ops.not_equal(tokens, 0), 1)
    x = keras.layers.Embedding(vocabulary, width)(tokens) + keras.layers.Embedding(512, width)(positions)
    x = keras.layers.LayerNormalization(epsilon=1e-12)(x)
    for _ in range(layers):
        attended = keras.layers.MultiHeadAttention(heads, width // heads, dropout=0.1)(
            x, x, attention_mask=mask
        )
        x = keras.layers.LayerNormalization(epsilon=1e-12)(x + keras.layers.Dropout(0.1)(attended))
        hidden = keras.layers.Dense(4 * width, activation="gelu")(x)
        x = keras.layers.LayerNormalization(epsilon=1e-12)(x + keras.layers.Dense(width)(hidden))
    return with_trained_looks(keras.Model(tokens, x, name="bert"))


def lstm(units: int = 256) -> Any:
    """Two bidirectional LSTM layers over 100 frames of 40 features."""
    import keras

    frames = keras.Input((100, 40), name=INPUT)
    x = keras.layers.Bidirectional(keras.layers.LSTM(units, return_sequences=True))(frames)
    x = keras.layers.Bidirectional(keras.layers.LSTM(units))(x)
    return with_trained_looks(keras.Model(frames, keras.layers.Dense(30)(x), name="lstm"))


def convnet() -> Any:
    """A classifier of 32x32 images, as a course or a small project has."""
    import keras

    images = x = keras.Input((32, 32, 3), name=INPUT)
    for width in (32, 64, 128):
        x = keras.layers.BatchNormalization()(keras.layers.Conv2D(width, 3, padding="same")(x))
        x = keras.layers.MaxPooling2D()(keras.layers.ReLU()(x))
    x = keras.layers.Dropout(0.5)(keras.layers.Dense(128, "relu")(keras.layers.Flatten()(x)))
    return with_trained_looks(keras.Model(images, keras.layers.Dense(10, "softmax")(x), name="convnet"))


def with_trained_looks(model: Any) -> Any:
    """Move biases and gains off 0 and 1, where a converter could drop them."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1 and weight.trainable:
            weight.assign_add(rng.normal(0, 0.05, weight.shape).astype(np.float32))
    return model


_BUILDERS: dict[str, Callable[[], Any]] = {"bert": bert, "lstm": lstm, "convnet": convnet}


def build(name: str) -> Any:
    """`bert`, `lstm`, `convnet`, or the name of a `keras.applications` function."""
    import keras

    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    return _BUILDERS[name]() if name in _BUILDERS else application(name)


def sample(shape: tuple[Any, ...], dtype: str) -> Any:
    """One input for timing: a batch of 1, and 128 tokens where the length is open."""
    sizes = [dim if isinstance(dim, int) else 128 if axis else 1 for axis, dim in enumerate(shape)]
    rng = np.random.default_rng(0)
    return (rng.integers(1, 1000, sizes) if dtype.startswith("int") else rng.random(sizes)).astype(dtype)


def write(model: Any, file_format: str, path: Path) -> None:
    import tensorflow as tf

    path.parent.mkdir(parents=True, exist_ok=True)
    if file_format == "saved_model":
        model.export(str(path), verbose=False)
    elif file_format == "keras":
        model.save(path)
    elif file_format == "frozen":
        path.write_bytes(_frozen(model).SerializeToString())
    else:
        frozen = _frozen(model)
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            _import_with_variables(frozen, session)
            tf.compat.v1.train.Saver().save(session, str(path.with_suffix("")))


def _frozen(model: Any) -> Any:
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    spec = tf.TensorSpec(model.input_shape, model.inputs[0].dtype, INPUT)
    function = tf.function(lambda x: tf.identity(model(x, training=False), OUTPUT)).get_concrete_function(
        spec
    )
    graph_def = convert_variables_to_constants_v2(function, lower_control_flow=False).graph.as_graph_def()
    return tf.compat.v1.graph_util.extract_sub_graph(graph_def, [OUTPUT])


def _import_with_variables(graph_def: Any, session: Any) -> None:
    """Import a frozen graph into the session's, with its weights as variables again."""
    import tensorflow as tf

    reads: dict[str, Any] = {}
    for node in graph_def.node:
        if node.op == "Const" and node.name.endswith("/resource"):
            value = tf.make_ndarray(node.attr["value"].tensor)
            initial = tf.compat.v1.placeholder(value.dtype, value.shape)
            variable = tf.compat.v1.Variable(initial, name=f"weights/{len(reads)}", use_resource=False)
            session.run(variable.initializer, {initial: value})
            reads[f"{node.name}:0"] = variable.value()
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(0, value.dtype, value.shape))
    tf.import_graph_def(graph_def, reads, name="")


def path_of(name: str, file_format: str = "saved_model") -> Path:
    return CACHE / name / _FILES[file_format]


def cached(name: str, *formats: str) -> list[Path]:
    """The model's file in each of `formats`, written if this is its first use."""
    missing = [each for each in formats if not path_of(name, each).exists()]
    model = build(name) if missing else None
    for each in missing:
        # Written under another folder first, so that an interrupted run leaves no half model.
        (CACHE / name).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE / name) as folder:
            write(model, each, Path(folder) / _FILES[each])
            top = Path(_FILES[each]).parts[0]
            (Path(folder) / top).rename(CACHE / name / top)
    return [path_of(name, each) for each in formats]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--format", nargs="+", choices=FORMATS, default=["saved_model"])
    arguments = parser.parse_args()
    for name in arguments.names:
        print(*cached(name, *arguments.format), sep="\n")


if __name__ == "__main__":
    main()
