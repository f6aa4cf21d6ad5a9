"""Recipes as TOML files, with paths relative to the file."""

import os
import tomllib
from pathlib import Path

import tomli_w

from tfgraft.errors import RequestError
from tfgraft.request.recipe import Recipe
from tfgraft.results import to_json

VERSION = 1
_PATHS = ("model", "output", "checkpoint", "data", "labels", "report", "save_failing")


def load_recipe(path: Path) -> Recipe:
    try:
        options = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise RequestError(f"Cannot read the recipe {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise RequestError(f"The recipe {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise RequestError(
            f"The recipe {path} is not valid TOML: {error}. Text needs straight quotes, and a path with "
            "backslashes needs single ones."
        ) from None
    version = options.pop("version", VERSION)
    if str(version) != str(VERSION):
        raise RequestError(f"The recipe {path} has version {version!r}, not {VERSION}. Upgrade tfgraft.")
    options = {key.replace("-", "_"): value for key, value in options.items()}
    for key in _PATHS:
        if options.get(key) == "":
            raise RequestError(f"In the recipe {path}: {key} is empty. Give a path, or delete the line.")
        if isinstance(options.get(key), str):
            options[key] = path.parent / Path(options[key].replace("\\", "/")).expanduser()
    try:
        return Recipe().with_options(**options)
    except RequestError as error:
        raise RequestError(f"In the recipe {path}: {error}") from None


def recipe_bytes(recipe: Recipe, path: Path) -> bytes:
    """The recipe as a file that is to be saved at `path`."""
    options = recipe.model_dump(exclude_unset=True, exclude_none=True)
    for key in options.keys() & set(_PATHS):
        options[key] = Path(os.path.relpath(options[key].resolve(), path.parent.resolve())).as_posix()
    return tomli_w.dumps(to_json({"version": VERSION, **options})).encode()
