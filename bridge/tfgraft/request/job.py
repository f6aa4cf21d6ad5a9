"""One request: its model and recipe, and the Python objects that a recipe cannot hold."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfgraft.errors import RequestError
from tfgraft.request.progress import Progress, quiet
from tfgraft.request.recipe import Recipe
from tfgraft.request.recipe_file import load_recipe
from tfgraft_passes.records import Pass


@dataclass(frozen=True)
class Located:
    """A model on disk, and the module that reads it. `path` is a file, a folder or a checkpoint's prefix."""

    reader: str
    path: Path
    checkpoint: Path | None = None
    # Other files that may turn out to be part of it.
    beside: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Job:
    """`model` is a live model, or a path that becomes a `Located`. `data` is a path, Python samples or None."""

    model: Any
    recipe: Recipe
    data: Any = None
    passes: Sequence[Pass] = ()
    handlers: Mapping[str, Any] = field(default_factory=dict)
    custom_objects: Mapping[str, Any] = field(default_factory=dict)
    input_signature: Any = None
    progress: Progress = quiet
    # What the job opens stays open until this closes.
    stack: ExitStack = field(default_factory=ExitStack)
    # The ONNX file that `convert` writes, the file that `verify` checks, and the tensors that `get` reads.
    output: Path = Path()
    converted: Path = Path()
    names: Sequence[str] = ()
    # Whether `inspect` lists each layer's output.
    tensors: bool = False
    # The file that the recipe came from, and those that the command saves it and `get`'s values to.
    recipe_file: Path | None = None
    save_recipe: Path | None = None
    npz: Path | None = None

    @property
    def name(self) -> str:
        if self.recipe.model is not None:
            return str(self.recipe.model)
        return str(getattr(self.model, "name", None) or getattr(self.model, "__name__", "model"))


def make_job(
    model: Any, recipe: Recipe | str | Path | None, options: Mapping[str, Any], **fields: Any
) -> Job:
    """`options` override the recipe."""
    if isinstance(recipe, str | Path):
        fields["recipe_file"], recipe = Path(recipe), load_recipe(Path(recipe))
    recipe = recipe or Recipe()
    given = {key: x for key, x in (("model", model), ("data", options.get("data"))) if x is not None}
    paths = {key: Path(x) for key, x in given.items() if isinstance(x, str) or hasattr(x, "__fspath__")}
    recipe = recipe.with_options(**{key: x for key, x in options.items() if key != "data"}, **paths)
    live: dict[str, Any] = {"model": recipe.model, "data": recipe.data} | given | paths
    if live["model"] is None:
        raise RequestError("No model was given. Name its file or folder, or a recipe that has a `model`.")
    return Job(recipe=recipe, **live, **{key: value for key, value in fields.items() if value is not None})
