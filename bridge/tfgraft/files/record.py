"""The record inside each file that we write: how it was asked for, and what was done."""

import json
from collections.abc import Iterable, Mapping

from tfgraft.errors import ModelError, RequestError, some
from tfgraft.request.recipe import Recipe
from tfgraft.results import to_json
from tfgraft.version import __version__
from tfgraft_passes.records import Edit

KEY, VERSION = "tfgraft", 1
# What says which model was meant. Paths, tolerances and trust are never stored, and never taken from a file.
_FIELDS = {"signature", "tags", "inputs", "outputs", "set", "averaged_weights", "keep_batch_stats"}
_FIELDS |= {"resize", "keep_dropout", "keep_random", "bypass", "nchw", "image_input", "rename"}
_FIELDS |= {"activation", "append", "cast", "opset", "extensions", "precision", "weights_only"}


def write_record(recipe: Recipe, edits: Iterable[Edit]) -> dict[str, str]:
    options = recipe.model_dump(include=_FIELDS, exclude_defaults=True)
    record = {"version": VERSION, "tfgraft": __version__, "recipe": options, "edits": list(edits)}
    return {KEY: json.dumps(to_json(record), sort_keys=True)}


def with_recorded_options(
    recipe: Recipe, file: str, metadata: Mapping[str, str], has_passes: bool = False
) -> Recipe:
    """The options that a file says it was made with, and then those of `recipe`."""
    if KEY not in metadata:
        return recipe
    try:
        record = json.loads(metadata[KEY])
        if record["version"] > VERSION:
            raise ModelError(f"{file} has record version {record['version']}, from a newer tfgraft. Upgrade.")
        options = {key: value for key, value in record["recipe"].items() if key in {*_FIELDS, "targets"}}
        stated = [edit["node"] for edit in record.get("edits", ()) if "function" in edit.get("claim", ())]
        # A file that was made without a word on averages holds the last values.
        recorded = Recipe(averaged_weights=False).with_options(**options)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, RequestError) as error:
        raise ModelError(f"The record in {file} is damaged ({error}). Convert the model again.") from error
    if stated and not has_passes:
        raise RequestError(
            f"A pass of your own changed {some(stated)} in {file}, and a record holds no code. Give the same "
            "passes again, with --pass FILE.py:FUNCTION or tfgraft.verify(model, file, passes=[...])."
        )
    return recorded.with_options(**recipe.model_dump(exclude_unset=True))


def with_target(metadata: Mapping[str, str], target: str) -> dict[str, str]:
    """The metadata of the file that is made for one runtime, in which `verify` will then run it."""
    if KEY not in metadata:
        return dict(metadata)
    record = json.loads(metadata[KEY])
    record["recipe"]["targets"] = [target]
    return {**metadata, KEY: json.dumps(record, sort_keys=True)}
