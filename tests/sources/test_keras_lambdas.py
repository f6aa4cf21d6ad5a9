"""A Lambda's stored code is read, whichever Python wrote it, and reaches nothing but what computes."""

import base64
import json
import marshal
import opcode
import random
import sys
import zlib
from contextlib import suppress
from pathlib import Path

import keras
import lambda_bodies
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from test_keras_is_data import both_formats, both_libraries, layer_of, load, save
from tf_keras import backend as K

import tfgraft
from old_graphs import assert_close, run_onnx
from tfgraft import ModelError
from tfgraft.sources.keras.bytecode.opcodes import OPCODES
from tfgraft.sources.keras.lambdas import Setting, StoredFunction
from tfgraft.sources.keras.own_code import OwnCode
from tfgraft.sources.keras.writer import Writer

X = np.float32([[1, -2, 3.5, 5], [7, 0.25, -3, 2]])
BYTECODE = {
    python: [base64.b64decode(text) for text in zlib.decompress(base64.b64decode(packed)).split()]
    for python, packed in json.loads(Path(lambda_bodies.PATH).read_text()).items()
}


def read(data, defaults=None, version="2.15.0"):
    data = data if isinstance(data, bytes) else marshal.dumps(data.__code__)
    setting = Setting(Path("model"), tf_keras, Writer(version), OwnCode((), {}, tf_keras), False)
    return StoredFunction(setting, "layer", [base64.b64encode(data).decode(), defaults, None])


@pytest.mark.parametrize("python", BYTECODE)
@pytest.mark.parametrize("separator", [b"\\", b"/"], ids=["as marshalled", "as Keras saves on Windows"])
def test_each_python_gives_what_the_source_gives(monkeypatch, python, separator):
    for name, module in {"K": K, "tf": tf, "np": np}.items():
        monkeypatch.setattr(lambda_bodies, name, module)
    monkeypatch.setattr(keras, "backend", K)
    for body, data in zip(lambda_bodies.BODIES, BYTECODE[python], strict=True):
        want = body(tf.constant(X))
        if (python, body) == ("2.7", lambda_bodies.division):
            want = X[:, :3] + (X[:, :1].astype(int) // 2) / 4

        got = read(data.replace(b"\\", separator), body.__defaults__)(tf.constant(X))

        np.testing.assert_allclose(got, want, 1e-6, err_msg=body.__name__)


def test_the_opcodes_are_those_of_the_running_python():
    table = OPCODES[sys.version_info[:2]]

    assert {number: opcode.opname[number] for number in table} == {key: x for key, (x, _) in table.items()}


@both_libraries
@both_formats
def test_arguments_defaults_and_closures(library, suffix):
    sizes, offset = (-1, 2), 0.5
    layer = library.layers.Lambda(
        lambda x, scale, power=2: tf.reshape(x**power * scale + offset, sizes),
        (2,),
        arguments={"scale": 0.17},
    )
    path = save(library, suffix, layer, name="x")

    result = tfgraft.convert(path, "out.onnx")

    assert_close(run_onnx("out.onnx", x=X[:, :2]), X[:, :2] ** 2 * 0.17 + 0.5)
    assert [(x.node, "tf taken for tensorflow" in x.reason) for x in result.assumed] == [(layer.name, True)]


def test_code_stored_as_text_by_keras_2_0():
    with layer_of(path := save(tf_keras, ".h5", tf_keras.layers.Lambda(lambda x: x))) as layer:
        layer["config"]["function"] = [BYTECODE["3.5"][0].decode("raw_unicode_escape"), None, None]

    assert_close(load(path)(X[:, :2]), lambda_bodies.scaling(X[:, :2]))


@pytest.mark.parametrize(("version", "library"), [("2.2.4", tf.compat.v1), ("2.15.0", tf), ("2.3.1", None)])
def test_tensorflow_is_that_of_the_writers_day(version, library):
    function, image = (
        read(lambda x: tf.image.resize(x, (3, 7)), version=version),
        tf.constant(X[None, ..., None]),
    )

    if library:
        assert_close(function(image), library.image.resize(image, (3, 7)))
    else:
        with pytest.raises(ModelError, match="TensorFlow 1 or 2"):
            function(image)


def test_a_number_that_windows_may_have_changed_is_not_guessed():
    data = marshal.dumps(eval(compile("lambda x: x * 92", "C:\\model.py", "eval")).__code__)

    assert_close(read(data)(tf.constant(X)), X * 92)
    with pytest.raises(ModelError, match="Windows"):
        read(data.replace(b"\\", b"/"))(tf.constant(X))


def doubling(x):
    value = (1,)
    for _ in range(64):
        value = (value, value)
    return tf.constant(value)


def imports_os(x):
    import os

    return os.getcwd()


def endless(x):
    while True:
        x = x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: open("marker", "w"), "calls open"),  # noqa: SIM115
        (imports_os, "imports os"),
        (lambda x: tf.io.write_file("marker", "text"), "not known to only compute"),
        (lambda x: tf.raw_ops.WriteFile(filename="marker", contents=""), "not known to only compute"),
        (lambda x: tf.print(x, output_stream="file://marker"), "not known to only compute"),
        (lambda x: tf.keras.models.load_model("marker"), "not known to only compute"),
        (lambda x: K.set_floatx("float16"), "not known to only compute"),
        (lambda x: np.save("marker", 1), "not known to only compute"),
        (lambda x: np.array([1]).tofile("marker"), "attribute tofile"),
        (lambda x: x.__class__, "attribute __class__"),
        (lambda x: K.abs.__globals__, "attribute __globals__"),
        (lambda x: x * K, "global name K"),
        (lambda x: x if x > 0 else -x, "branches on the value"),
        (lambda x: [0] * len(x.shape) ** 40, "too large"),
        (lambda x: 9 ** len(x.shape) ** 40, "too large"),
        (lambda x: np.zeros((2**20, 2**20)), "too large"),
        (lambda x: np.arange(2**19)[:, None] * np.arange(2**19), "too large"),
        (lambda x: list(range(2**40)), "too large"),
        (lambda x: np.array([9, 9]) ** [2**40, None], "other than numbers"),
        (doubling, "too large"),
        (endless, "steps"),
    ],
)
def test_only_computing_is_within_reach(function, reason):
    with pytest.raises(ModelError, match=reason):
        read(function)(tf.constant(X))

    assert not Path("marker").exists()


def test_damaged_code_is_refused_or_computes():
    chance, refused = random.Random(0), 0
    for dumps in BYTECODE.values():
        for _ in range(30):
            data = bytearray(chance.choice(dumps[:5]))
            data[chance.randrange(len(data))] = chance.randrange(256)
            refused += 1
            with suppress(ModelError):
                read(bytes(data))(tf.constant(X))
                refused -= 1

    assert refused > 100


def test_trust_is_offered_only_where_it_helps():
    def formatted(x):
        return tf.identity(x, name=f"{len(x.shape)}d") * 2

    path = save(tf_keras, ".h5", tf_keras.layers.Lambda(formatted))
    with pytest.raises(ModelError, match=r"Define formatted .* --import.*--trust-code"):
        load(path)
    assert_close(load(path, trust_code=True)(X[:, :2]), X[:, :2] * 2)

    with layer_of(path) as layer:
        layer["config"]["function"] = [base64.b64encode(BYTECODE["3.7"][3]).decode(), ["a", None], None]
    for trust_code in (False, True):
        with pytest.raises(ModelError, match=r"^Layer .* Define branches .* with --import.$"):
            load(path, trust_code)


@pytest.mark.parametrize(("library", "suffix"), [(tf_keras, ".h5"), (keras, ".keras")])
def test_a_function_of_tensorflow_itself(library, suffix):
    path = save(library, suffix, library.layers.Lambda(tf.nn.softsign))

    assert_close(load(path)(X[:, :2]), tf.nn.softsign(X[:, :2]))


def test_a_function_of_which_keras_2_stored_only_the_wrapper():
    with pytest.raises(ModelError, match=r"nn_ops, but does not say which. Define last in"):
        load(save(tf_keras, ".h5", tf_keras.layers.Lambda(tf.nn.softmax, name="last")))


def test_a_sample_that_a_lambda_rejects_is_not_blamed_on_its_code():
    function = read(lambda x: K.reshape(x, (-1, 4)))
    function(tf.constant(X))

    with pytest.raises(tf.errors.InvalidArgumentError):
        function(tf.zeros((1, 3)))
