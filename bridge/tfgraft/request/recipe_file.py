"""Recipes as TOML files, with paths relative to the file."""

import os
import tomllib
from pathlib import Path

import tomli_w

from tfgraft.errors import RequestError, quoted
from tfgraft.request.recipe import MODELS_NAME, Recipe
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
            text = options[key].replace("\\", "/")
            text += MODELS_NAME if key == "output" and text.endswith("/") else ""
            options[key] = path.parent / Path(text).expanduser()
    try:
        recipe = Recipe().with_options(**options)
        if recipe.passes:
            recipe = recipe.with_options(passes=[str(path.parent / text) for text in recipe.passes])
        files = [str(path.parent / name) if name.endswith(".py") else name for name in recipe.imports]
        return recipe.with_options(imports=files) if files else recipe
    except RequestError as error:
        raise RequestError(f"In the recipe {path}: {error}") from None


def load_untrusted_recipe(path: Path) -> Recipe:
    """One that was given in place of a model, and so may have come with a download."""
    recipe, folders = load_recipe(path), (path.parent.resolve(), Path.cwd().resolve())
    for key, suffixes in {
        "output": (".onnx",),
        "report": (".html", ".htm"),
        "save_failing": (".npz",),
    }.items():
        if (file := getattr(recipe, key)) is None:
            continue
        is_usual = file.suffix in suffixes or (key == "output" and file.is_dir())
        if not is_usual or not any(file.resolve().is_relative_to(folder) for folder in folders):
            raise RequestError(
                f"The recipe {path} would write {file}. In place of a model, a recipe writes only {suffixes[0]} "
                f"files, under its own or the current folder. If you trust it, give it as {quoted('--recipe', path)}."
            )
    if recipe.passes:
        raise RequestError(
            f"The recipe {path} would run the code in {recipe.passes[0]}. If you trust it, give it as "
            f"{quoted('--recipe', path)}."
        )
    # Both would run code that came with it.
    return (
        recipe.with_options(trust_code=False, imports=()) if recipe.trust_code or recipe.imports else recipe
    )


def recipe_bytes(recipe: Recipe, path: Path) -> bytes:
    """The recipe as a file that is to be saved at `path`."""

    def relative(file: Path) -> str:
        return Path(os.path.relpath(file.resolve(), path.parent.resolve())).as_posix()

    options = recipe.model_dump(exclude_unset=True, exclude_none=True)
    for key in options.keys() & set(_PATHS):
        options[key] = relative(options[key]).removesuffix(MODELS_NAME) or "./"
    if recipe.passes:
        options["passes"] = [relative(Path(text)) for text in recipe.passes]
    if recipe.imports:
        options["imports"] = [relative(Path(x)) if x.endswith(".py") else x for x in recipe.imports]
    return tomli_w.dumps(to_json({"version": VERSION, **options})).encode()
