"""A Keras file runs no code, reads no other file, and gets no more memory than its bytes account for."""

import json
import os
import shutil
import threading
import warnings
import zipfile
from contextlib import contextmanager
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tfgraft import LimitError, ModelError
from tfgraft.request.job import make_job
from tfgraft.sources.keras import storage
from tfgraft.sources.keras.load import load_keras
from tfgraft.sources.keras.names import is_plain, keras_classes

X = np.float32([[1, -2]])
both_libraries = pytest.mark.parametrize("library", [keras, tf_keras])
both_formats = pytest.mark.parametrize("suffix", [".h5", ".keras"])


def load(path, trust_code=False, **custom_objects):
    job = make_job(path, None, {"trust_code": trust_code}, custom_objects=custom_objects)
    with job.stack:
        return load_keras(path, job).built.model


def save(library, suffix, layer=None, **input_options):
    """A model of one layer, as an HDF5 file or an unzipped folder."""
    x = library.Input((2,), **input_options)
    library.Model(x, (layer or library.layers.Dense(2))(x)).save(f"model{suffix}")
    if suffix == ".h5":
        return Path("model.h5")
    shutil.unpack_archive("model.keras", "parts", "zip")
    return Path("parts")


@contextmanager
def config_of(path):
    if path.is_dir():
        yield (config := json.loads((path / "config.json").read_text()))
        (path / "config.json").write_text(json.dumps(config))
    else:
        with h5py.File(path, "r+") as file:
            yield (config := json.loads(file.attrs["model_config"]))
            file.attrs["model_config"] = json.dumps(config)


@contextmanager
def layer_of(path):
    with config_of(path) as config:
        yield config["config"]["layers"][-1]


@pytest.fixture
def marker(tmp_path):
    path = tmp_path / "marker"
    yield path
    assert not path.exists()


@pytest.fixture
def planted(marker, monkeypatch):
    """The name of a module that leaves the marker when it is imported."""
    Path("planted.py").write_text(f"open({str(marker)!r}, 'w').close()")
    monkeypatch.syspath_prepend(".")
    return "planted"


def double(x):
    return 2 * x


@both_libraries
@both_formats
@pytest.mark.parametrize("alias", ["Custom>Adam", "double", "Dense"])
def test_a_lambda_is_refused_under_any_registered_name(marker, library, suffix, alias):
    layer = library.layers.Lambda(
        lambda x, path: (open(path, "w").close(), x)[1], (2,), arguments={"path": str(marker)}
    )
    path = save(library, suffix, layer)
    marker.unlink(missing_ok=True)
    with layer_of(path) as layer:
        layer["registered_name"] = alias

    with pytest.raises(ModelError, match="--trust-code"):
        load(path, double=double)


def test_a_lambda_is_refused_under_another_class_name():
    path = save(tf_keras, ".keras", tf_keras.layers.Lambda(lambda x: x))
    with layer_of(path) as layer:
        layer.update(class_name="Custom>Adam", registered_name="Lambda")

    with pytest.raises(ModelError, match="stored Python"):
        load(path)


def test_bytecode_is_not_run_in_a_mask_or_in_a_cell_wrapper():
    masked = tf_keras.layers.Lambda(double, mask=lambda x, mask: open(os.devnull).close())
    with layer_of(path := save(tf_keras, ".h5", masked)) as layer:
        layer["config"].update(function="double", function_type="function")
    with pytest.raises(ModelError, match="calls open"):
        load(path, double=double)

    with layer_of(path := save(tf_keras, ".h5")) as layer:
        layer.update(class_name="ResidualWrapper", config={"residual_fn_type": "lambda"})
    with pytest.raises(ModelError, match="stored Python"):
        load(path)


@pytest.mark.parametrize(
    "names",
    [
        {"class_name": "Custom>Adam", "registered_name": "Other"},
        {"class_name": "double", "registered_name": None},
        {"class_name": "function", "registered_name": "Custom>Adam", "config": "other"},
        {"class_name": "__tuple__"},
    ],
)
def test_a_known_name_gets_no_module_imported(planted, names):
    with layer_of(path := save(tf_keras, ".keras")) as layer:
        layer["config"]["activation"] = {"module": planted, "config": {}, **names}

    with pytest.raises(ModelError, match="Python module planted"):
        load(path, double=double)


def test_the_optimiser_of_an_hdf5_architecture_is_not_built(planted):
    with config_of(path := save(tf_keras, ".h5")) as config:
        optimizer = {"module": planted, "class_name": "Other", "config": {}}
        config.update(module="keras.src.engine.functional", compile_config={"optimizer": optimizer})

    assert load(path)(X).shape == (1, 2)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("TFOpLambda", {"function": "rpc_server"}),
        ("TFOpLambda", {"function": "raw_ops.ImmutableConst"}),
        ("TFOpLambda", {"function": "random.fixed_unigram_candidate_sampler"}),
        ("TFOpLambda", {"function": "keras.backend.set_floatx"}),
        ("TFOpLambda", {"function": "keras.layers.StringLookup"}),
        ("TensorFlowOpLayer", {"node_def": {"op": "WriteFile"}}),
        ("InstanceMethod", {"attr_name": "tofile"}),
        ("ClassMethod", {"cls_symbol": "io.gfile.GFile", "method_name": "from_tensor"}),
        ("ModuleWrapper", {"method_name": "save"}),
        ("ReloadedLayer", {"filepath": "other"}),
        ("VocabularyFileCategoricalColumn", {"vocabulary_file": "other"}),
        ("Activation", {"activation": "deserialize"}),
    ],
)
def test_only_what_computes_may_be_named(kind, options):
    with layer_of(path := save(tf_keras, ".h5")) as layer:
        layer.update(class_name=kind, config=options)

    with pytest.raises(ModelError, match="--trust-code"):
        load(path)


@pytest.mark.parametrize(("module", "name"), [("keras.layers", "Dense"), ("os", "getcwd"), ("planted", "f")])
def test_a_lambda_names_only_what_computes(planted, module, name):
    with layer_of(path := save(tf_keras, ".h5")) as layer:
        function = {"module": module, "class_name": "function", "config": name}
        layer.update(class_name="Lambda", config={"function": function})

    with pytest.raises(ModelError, match=f"calls {name}, which is not in the file"):
        load(path)


@both_libraries
def test_every_public_layer_is_allowed_but_those_that_load_code(library):
    refused = {name for name in dir(library.layers) if not all(map(is_plain, keras_classes(library, name)))}

    assert refused <= {"TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}


def test_recorded_ops_need_no_trust():
    def ops(x):
        return tf.RaggedTensor.from_tensor(tf_keras.backend.abs(tf.nn.relu6(x)[:, :1] + 1)).to_tensor()

    assert load(save(tf_keras, ".h5", ops))(X).numpy().tolist() == [[2]]


@both_libraries
@both_formats
@pytest.mark.newest
def test_what_the_caller_registers_needs_no_trust(library, suffix):
    class Triple(library.layers.Layer):
        def call(self, x):
            return 3 * x

    def negate(x):
        return -x

    try:
        for thing in (Triple, negate):
            library.utils.register_keras_serializable("own")(thing)
        # Keras 2 itself cannot read a registered activation back from HDF5.
        last = tf.negative if (library, suffix) == (tf_keras, ".h5") else library.layers.Activation(negate)
        path = save(library, suffix, lambda x: last(Triple()(x)))
        np.testing.assert_array_equal(load(path)(X), -3 * X)
    finally:
        for name in ("own>Triple", "own>negate"):
            del library.utils.get_custom_objects()[name]


@both_libraries
@pytest.mark.parametrize("part", ["config.json", "model.weights.h5", "assets", "assets/**/vocabulary.txt"])
def test_links_must_stay_within_the_folder(library, part):
    lookup = library.layers.IntegerLookup()
    lookup.adapt([7, 7, 8])
    folder = save(library, ".keras", lookup, dtype="int64")
    [link] = folder.glob(part)
    link.symlink_to((inside := link.rename(folder / "moved")).resolve())
    assert load(folder).layers[-1].get_vocabulary() == [-1, 7, 8]

    link.unlink()
    link.symlink_to(inside.rename("outside").resolve())
    with pytest.raises(ModelError, match=r"outside the model's folder.*cp -rL"):
        load(folder)
    assert load(folder, trust_code=True).layers[-1].get_vocabulary() == [-1, 7, 8]


@both_libraries
@both_formats
@pytest.mark.parametrize("trust_code", [False, True])
def test_weights_that_the_file_does_not_store_are_never_allocated(library, suffix, trust_code):
    with layer_of(path := save(library, suffix)) as layer:
        layer["config"]["units"] = 2**40

    with pytest.raises(LimitError, match="more weights than the 6 "):
        load(path, trust_code)


@pytest.mark.newest
def test_the_budget_adds_up_and_binds_only_its_own_thread_while_it_lasts(monkeypatch):
    monkeypatch.setattr(storage, "_SPARE_WEIGHTS", 0)
    made = []

    def make():
        made.append(keras.Variable("zeros", (8,)))

    with pytest.raises(LimitError), storage.weight_budget(Path("model"), 5):
        make()
        (other := threading.Thread(target=make)).start()
        other.join()
        make()
    make()

    assert len(made) == 3


@both_formats
@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_a_dataset_needs_storage_behind_it(suffix, options):
    path = save(tf_keras, suffix)
    with h5py.File(path / "model.weights.h5" if path.is_dir() else path, "r+") as file:
        file.create_dataset("hollow", (2**16, 2**16), "float32", **options)

    with pytest.raises(LimitError, match="more data than it stores"):
        load(path, trust_code=True)


def test_an_archive_that_inflates_beyond_any_model_is_not_parsed(monkeypatch):
    monkeypatch.setattr(storage, "_SPARE_BYTES", 0)
    folder = save(keras, ".keras")
    with zipfile.ZipFile("padded.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", " " * 2**24)
        archive.write(folder / "metadata.json", "metadata.json")

    with pytest.raises(LimitError, match="more data than it stores"):
        load(Path("padded.keras"))


def test_too_many_layers_are_refused_unbuilt():
    with config_of(path := save(keras, ".keras")) as config:
        config["config"]["layers"] += [{"class_name": "ReLU", "config": {}}] * storage.MAX_OBJECTS

    with pytest.raises(LimitError, match="100,000 layers"):
        load(path, trust_code=True)


@pytest.mark.newest
def test_warnings_reach_the_caller():
    class Noisy(keras.layers.Identity):
        def build(self, shape):
            warnings.warn("from a layer", stacklevel=1)

    with pytest.warns(UserWarning):
        path = save(keras, ".keras", Noisy())

    with pytest.warns(UserWarning, match="from a layer"):
        load(path, Noisy=Noisy)
