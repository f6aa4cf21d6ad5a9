"""One request: its model and recipe, and the Python objects that a recipe cannot hold."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tfgraft.errors import ModelError, RequestError
from tfgraft.request.progress import Progress, quiet
from tfgraft.request.recipe import Recipe
from tfgraft.sources.archive import unpack
from tfgraft.sources.locate import Located, locate
from tfgraft_passes.records import Pass


@dataclass(frozen=True)
class Job:
    """`model` is a located path or a live model. `data` is a path, Python samples or None."""

    model: Any
    recipe: Recipe
    data: Any = None
    passes: Sequence[Pass] = ()
    handlers: Mapping[str, Any] = field(default_factory=dict)
    custom_objects: Mapping[str, Any] = field(default_factory=dict)
    progress: Progress = quiet

    @property
    def is_onnx(self) -> bool:
        return isinstance(self.model, Located) and self.model.kind == "onnx"

    @property
    def name(self) -> str:
        if self.recipe.model is not None:
            return str(self.recipe.model)
        return str(getattr(self.model, "name", None) or getattr(self.model, "__name__", "model"))

    @property
    def sources(self) -> list[Path | None]:
        """The files and folders that the job reads."""
        located = [self.model.path, self.model.checkpoint] if isinstance(self.model, Located) else []
        return [*located, self.recipe.model, self.recipe.checkpoint, self.recipe.data, self.recipe.labels]


def make_job(model: Any, recipe: Recipe | str | Path | None, options: dict[str, Any], **objects: Any) -> Job:
    """`options` override the recipe."""
    if isinstance(recipe, str | Path):
        from tfgraft.request.recipe_file import load_recipe

        recipe = load_recipe(Path(recipe))
    data = options.pop("data", None)
    paths = {
        key: Path(x)
        for key, x in (("model", model), ("data", data))
        if isinstance(x, str) or hasattr(x, "__fspath__")
    }
    recipe = (recipe or Recipe()).with_options(**options, **paths)
    if model is None and recipe.model is None:
        raise RequestError("No model was given. Name its file or folder, or a recipe that has a `model`.")
    located = locate(recipe.model) if recipe.model and (model is None or "model" in paths) else model
    given = {key: value for key, value in objects.items() if value is not None}
    return Job(located, recipe, recipe.data if data is None or "data" in paths else data, **given)


@contextmanager
def unpacked(job: Job) -> Iterator[Job]:
    """The job, with a zip or tar file replaced by the model in it for as long as the block lasts."""
    if not isinstance(job.model, Located) or job.model.kind != "archive":
        yield job
        return
    with tempfile.TemporaryDirectory(prefix="tfgraft-") as folder:
        job.progress("Unpacking")
        unpack(job.model.path, Path(folder))
        try:
            inner = locate(Path(folder))
        except (ModelError, RequestError) as error:
            message = str(error).replace(folder, str(job.model.path))
            raise type(error)(message.replace("Name one", "Unpack it and name one")) from None
        if inner.kind == "archive":
            raise ModelError(
                f"{job.model.path} holds another archive. Unpack it yourself, and give the model."
            )
        yield replace(job, model=inner)
