"""Flags, notations, recipes and delivery."""

import os
import threading
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfgraft import ModelError, Recipe, RequestError
from tfgraft.cli import main
from tfgraft.cli.options import recipe_options
from tfgraft.files.record import with_recorded_options
from tfgraft.files.staging import deliver, staged
from tfgraft.request.notation import format_shape, parse_input, parse_resize, parse_value
from tfgraft.request.recipe_file import load_recipe, recipe_bytes

seeded = settings(derandomize=True, database=None, max_examples=300)
dims = st.one_of(st.none(), st.integers(1, 20), st.from_regex(r"[a-m][a-z_0-9]{0,5}", fullmatch=True))


@seeded
@given(
    st.from_regex(r"[A-Za-z][\w/.]{0,12}(:\d)?", fullmatch=True),
    st.lists(dims, max_size=5),
    st.sampled_from(["[]", "()"]),
)
def test_a_shape_reads_back_however_it_is_spaced(name, shape, brackets):
    typed = f" {name} {brackets[0]} {format_shape(tuple(shape))[1:-1].replace(',', ' , ')} {brackets[1]} "

    assert parse_input(typed) == (name, tuple(shape))


@seeded
@given(st.text("x[](),?-1 0=*:/é\n²near", max_size=20))
def test_any_text_parses_or_gets_a_clean_error(text):
    for parse in (parse_input, parse_resize, parse_value):
        try:
            assert repr(parse(text)) == repr(parse(text))
        except RequestError as error:
            assert "--" in str(error)


def test_values_and_modes():
    assert [parse_value(x) for x in ("False", ".5", "3", "[1, 2]", "Word")] == [False, 0.5, 3, [1, 2], "Word"]
    assert parse_resize("up*:0 = BiLinear") == ("up*", "linear")
    assert parse_input("x[None, -1, ?,]").shape == (None, None, None)


FLAGS = {
    "output": Path("build/out.onnx"),
    "inputs": ["x[1,?]"],
    "set": ["keep=0.5", "flag:0=false"],
    "resize": ["up*=cubic"],
    "thresholds": ["y:1:top1=0.9", "psnr=40"],
    "budget": ["top1=0.99"],
    "bounds": ["batch=1..8"],
    "rename": ["y=scores"],
    "image_size": "32x48",
    "image_input": ["x"],
    "mean": "1,2,3",
    "scale": "1/4",
    "bgr": True,
    "verify": False,
    "atol": 0.0,
}


def test_flags_become_a_recipe_that_survives_a_file_and_a_move():
    recipe = Recipe().with_options(**recipe_options(FLAGS), model="models/a.pb")
    Path("recipes").mkdir()

    Path("recipes/a.toml").write_bytes(recipe_bytes(recipe, Path("recipes/a.toml")))
    loaded = load_recipe(Path("recipes/a.toml"))

    assert (recipe.set, recipe.verify, recipe.atol) == ({"keep": 0.5, "flag:0": False}, False, 0)
    assert (recipe.thresholds["y:1"].top1, recipe.thresholds["*"].psnr, recipe.bounds) == (
        0.9,
        40,
        {"batch": (1, 8)},
    )
    assert recipe.image_input["x"].model_dump() == {
        "mean": (1, 2, 3),
        "scale": (0.25,),
        "reverse_channels": True,
    }
    assert 'model = "../models/a.pb"' in Path("recipes/a.toml").read_text()
    assert loaded.model.resolve() == recipe.model.resolve()
    assert loaded.model_dump(exclude={"model", "output"}) == recipe.model_dump(exclude={"model", "output"})
    assert loaded.with_options(resize="linear").resize_rules == [("*", "linear")]


def test_every_flag_is_an_option_of_the_recipe():
    flags = {flag.name for command in ("convert", "verify") for flag in main.app.commands[command].params}
    outside = {"models", "converted", "recipe", "save_recipe", "json", "verbose", "mean", "scale", "bgr"}

    assert flags - outside == set(Recipe.model_fields) - {"pixels"}


def test_a_recipe_as_windows_saves_it():
    Path("a.toml").write_bytes(
        b"\xef\xbb\xbfversion = 1\r\nmodel = 'models\\a.pb'\r\nkeep-dropout = true\r\n"
    )

    recipe = load_recipe(Path("a.toml"))

    assert (recipe.model, recipe.keep_dropout) == (Path("models/a.pb"), True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('resise = "linear"', "Did you mean 'resize'"),
        ("[thresholds.y]\ntop_1 = 1", "Did you mean 'top1'"),
        ("version = 2", "version 2"),
        ('model = "C:\\models"', "single ones"),
        ('opset = "new"', "opset cannot be 'new'"),
    ],
)
def test_a_bad_recipe_names_its_fault(text, message):
    Path("a.toml").write_text(text)

    with pytest.raises(RequestError, match=message):
        load_recipe(Path("a.toml"))


def test_a_record_of_version_1_opens():
    stored = """{"edits": [], "recipe": {"inputs": ["x[1,8]"], "resize": ["linear"], "set": {"on": false}},
                 "tfgraft": "0.1.0", "version": 1}"""

    recipe = with_recorded_options(Recipe(), "a.onnx", {"tfgraft": stored})

    assert recipe == Recipe(inputs=["x[1,8]"], resize=["linear"], set={"on": False}, averaged_weights=False)
    for damaged, message in ((stored[:-9], "damaged"), (stored.replace(": 1}", ": 2}"), "newer tfgraft")):
        with pytest.raises(ModelError, match=message):
            with_recorded_options(Recipe(), "a.onnx", {"tfgraft": damaged})


def deliver_pair(text):
    with staged(Path("a")) as folder:
        for name in "ab":
            (folder / name).write_text(text)
        deliver({Path(name): folder / name for name in "ab"})


def test_a_failed_rename_undoes_the_earlier_ones(monkeypatch):
    deliver_pair("earlier")
    replace = os.replace

    def fail_on_b(source, target):
        if Path(target).name == "b":
            raise OSError(28, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_on_b)

    with pytest.raises(RequestError, match="No space left"):
        deliver_pair("later")
    assert [path.read_text() for path in Path().iterdir()] == ["earlier"] * 2


def test_two_runs_do_not_mix_their_files(monkeypatch):
    replace, other = os.replace, threading.Thread(target=deliver_pair, args=["second"])

    def let_the_other_in(source, target):
        replace(source, target)
        if not other.ident:
            other.start()
            other.join(0.2)

    monkeypatch.setattr(os, "replace", let_the_other_in)

    deliver_pair("first")
    other.join()

    assert [path.read_text() for path in Path().iterdir()] == ["second"] * 2
