"""The user's own layers and functions: `--import`, subclassed models and `input_signature`."""

import re
import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from test_bad_models import assert_refused
from test_formats import X
from test_keras_is_data import both_formats, both_libraries
from test_keras_weights import assert_gives

import tfgraft
from old_graphs import assert_close, run_onnx, simple_model
from tfgraft.request.recipe_file import load_recipe, load_untrusted_recipe

OWN = """
import os
import tensorflow as tf
from tensorflow.keras import layers

MEAN = 0.25


class Attention(tf.keras.layers.Layer):  # a name that Keras has too
    def __init__(self, size, **options):
        super().__init__(**options)
        self.size, self.inner = size, layers.Dense(size)

    def get_config(self):
        return {**super().get_config(), "size": self.size}

    def call(self, x):
        return self.inner(x) * 2


class Net(tf.keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.first, self.last = layers.Dense(4, "tanh"), Attention(2)

    def call(self, x):
        return self.last(self.first(x))


@tf.keras.utils.register_keras_serializable("own_code")
class Halve(layers.Layer):
    def call(self, x):
        return x / 2


def bend(x):
    return x * tf.sigmoid(3 * x)


def network():
    centre = layers.Lambda(lambda x: bend(x - MEAN), (8,))
    steps = [centre, Attention(3), Halve(), layers.Activation(bend)]
    return tf.keras.Sequential([tf.keras.Input((8,), name="x"), *steps])
"""


def own_code(library):
    """Writes own.py, and runs it as it ran when `tf.keras` was `library`."""
    Path("own.py").write_text(OWN)
    Path("then.py").write_text(
        re.sub(r"(tf|tensorflow)\.keras", library.__name__, f"import {library.__name__}{OWN}")
    )
    return runpy.run_path("then.py", run_name="training")


@both_libraries
@both_formats
def test_import_finds_classes_functions_and_globals(library, suffix):
    own = own_code(library)
    (model := own["network"]()).save(path := f"model{suffix}")

    assert_refused(path, "--import")
    assert_gives(model, path, imports="own.py")
    assert tfgraft.verify(path, "out.onnx", imports="own.py").verdict == "verified"


@both_libraries
def test_a_subclassed_model_live_and_in_a_file(library):
    (model := own_code(library)["Net"]())(X[:1])
    model.save("model.keras")

    for source, options in ((model, {}), ("model.keras", {"imports": "own"})):
        assert tfgraft.convert(source, "out.onnx", **options).inputs[0].shape == ("batch", 8)
        assert_close(run_onnx("out.onnx", input=X), np.asarray(model(X)))


def test_a_lambda_is_replaced_by_a_function_of_its_layers_name():
    scale = tf_keras.layers.Lambda(lambda x: x * int(f"{len(x.shape)}"), name="scale")
    (model := tf_keras.Sequential([tf_keras.Input((8,), name="x"), scale])).save("model.h5")
    Path("own.py").write_text("def scale(x):\n    return x * 2")

    assert "your scale" in assert_gives(model, "model.h5", imports="own.py").assumed[0].reason


def test_importing_does_not_hand_a_model_what_the_module_imports():
    own_code(tf_keras)
    layer = tf_keras.layers.Lambda(eval("lambda x: (os.getcwd(), x)[1]", {"os": __import__("os")}))
    tf_keras.Sequential([tf_keras.Input((8,)), layer]).save("model.h5")

    assert_refused("model.h5", "imports os", imports="own.py")


def test_imports_that_fail_or_do_not_apply():
    keras.Sequential([keras.Input((8,)), keras.layers.ReLU()]).save("model.keras")
    Path("script.py").write_text("raise SystemExit('usage: train DATA')")

    assert_refused("model.keras", "does not exist", imports="absent.py")
    assert_refused("model.keras", "No module named 'absent'", imports="absent")
    assert_refused("model.keras", "failed with SystemExit: usage", imports="script.py")
    assert_refused(simple_model()[1], "--import does not apply", imports="script.py")


def test_only_a_recipe_that_the_user_vouches_for_imports():
    Path("sub").mkdir()
    (path := Path("sub/recipe.toml")).write_text('imports = ["own.py", "keras_hub"]')

    assert load_recipe(path).imports == (str(Path("sub/own.py")), "keras_hub")
    assert load_untrusted_recipe(path).imports == ()


class Scale(tf.Module):
    def __init__(self):
        self.factor = tf.Variable(3.0)

    def __call__(self, x, ids):
        return x * self.factor + tf.cast(ids, tf.float32)


SPECS = {"x": tf.TensorSpec([None, 8]), "ids": tf.TensorSpec([8], tf.int32)}
NAMED = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in SPECS.items()]


@pytest.mark.parametrize(
    ("make", "signature"),
    [(Scale, SPECS), (lambda: Scale().__call__, NAMED), (lambda: tf.function(Scale()), NAMED)],
    ids=["module", "callable", "tf.function"],
)
def test_input_signature(make, signature):
    model, ids = make(), np.arange(8, dtype="int32")

    tfgraft.convert(model, "out.onnx", input_signature=signature)

    assert_close(run_onnx("out.onnx", x=X, ids=ids), X * 3 + ids)
    assert tfgraft.verify(model, "out.onnx", input_signature=signature).verdict == "verified"
    assert {port.name for port in tfgraft.inspect(model, input_signature=signature).inputs} == {"x", "ids"}
    assert tfgraft.get(model, "Variable", input_signature=signature) == {"Variable": 3}


def test_input_signature_of_a_keras_model():
    model = keras.Sequential([keras.Input((None,), dtype="int32", name="x"), keras.layers.Embedding(4, 2)])

    result = tfgraft.convert(model, "out.onnx", input_signature=[tf.TensorSpec([1, 5], tf.int64)])

    assert [(port.name, port.dtype, port.shape) for port in result.inputs] == [("x", "int64", (1, 5))]
    assert_refused(model, "has 2 inputs, and the model takes 1", input_signature=NAMED)
    assert_refused(model, "Give a tf.TensorSpec", input_signature=[(1, 5)])
    assert_refused(simple_model()[1], "input_signature does not apply", input_signature=NAMED)


def test_an_own_layer_is_not_taken_for_the_one_of_its_name_in_keras():
    class LayerNormalization(tf_keras.layers.Layer):
        def build(self, shape):
            self.gamma, self.beta = (self.add_weight(name, shape[-1:]) for name in ("gamma", "beta"))

        def call(self, x):
            return x * self.gamma + self.beta

    tf_keras.Sequential([tf_keras.Input((8,)), LayerNormalization()]).save("model.h5")

    assert_refused("model.h5", "its own LayerNormalization")


def test_a_module_of_a_package_may_take_its_functions_from_another(monkeypatch):
    (package := Path("own_net")).mkdir()
    (package / "__init__.py").touch()
    (package / "maths.py").write_text("def squash(x):\n    return x * x\n")
    (package / "blocks.py").write_text("from .maths import squash\n")
    squash = runpy.run_path("own_net/maths.py")["squash"]
    model = tf_keras.Sequential([tf_keras.layers.Dense(3, squash, input_shape=[8])])
    model.save("m.h5")

    with pytest.raises(tfgraft.ModelError, match="It is not in own_net"):
        tfgraft.convert("m.h5", "m.onnx", imports=["own_net"])
    [port] = tfgraft.convert("m.h5", "m.onnx", imports=["own_net.blocks"]).inputs
    assert_close(run_onnx("m.onnx", {port.name: X}), model.predict(X, verbose=0))
