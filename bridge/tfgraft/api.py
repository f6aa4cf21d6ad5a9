"""The Python API. Heavy libraries are imported only once a call needs them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tfgraft.request.progress import Progress
    from tfgraft.request.recipe import Recipe
    from tfgraft.results import Inspection, Result
    from tfgraft_passes.records import Pass


def convert(
    model: Any = None,
    output: str | Path | None = None,
    *,
    recipe: Recipe | str | Path | None = None,
    passes: Sequence[Pass] = (),
    handlers: Mapping[str, Any] | None = None,
    custom_objects: Mapping[str, Any] | None = None,
    input_signature: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Convert a path, a Keras model, or a callable with its `input_signature`, to a verified ONNX file.

    `options` are the fields of `Recipe`, and override `recipe`; `data` may also be arrays or an iterable.
    Raises `ParityError` if the numbers do not match, and another `TfgraftError` for a bad model or request.
    """
    options |= {} if output is None else {"output": output}
    objects = {"passes": passes, "handlers": handlers, "custom_objects": custom_objects, "progress": progress}
    return cast("Result", _run("convert", model, recipe, options, input_signature=input_signature, **objects))


def verify(
    model: Any,
    converted: str | Path,
    *,
    recipe: Recipe | str | Path | None = None,
    passes: Sequence[Pass] = (),
    custom_objects: Mapping[str, Any] | None = None,
    input_signature: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Check an ONNX or OpenVINO file from any converter against its model. Raises `ParityError` if it fails."""
    objects = {
        "converted": Path(converted),
        "passes": passes,
        "custom_objects": custom_objects,
        "progress": progress,
    }
    return cast("Result", _run("verify", model, recipe, options, input_signature=input_signature, **objects))


def inspect(
    model: Any,
    *,
    tensors: bool = False,
    report: str | Path | None = None,
    recipe: Recipe | str | Path | None = None,
    custom_objects: Mapping[str, Any] | None = None,
    input_signature: Any = None,
    **options: Any,
) -> Inspection:
    """Describe a model, and what `convert` would do to it.

    `tensors` lists each layer's output too, and `report` names a web page to draw the graph in.
    """
    options["report"] = report  # a recipe's is the conversion's, and stays as it is
    objects = {"tensors": tensors, "custom_objects": custom_objects, "input_signature": input_signature}
    return cast("Inspection", _run("inspect", model, recipe, options, **objects))


def get(
    model: Any,
    *names: str,
    custom_objects: Mapping[str, Any] | None = None,
    input_signature: Any = None,
    **options: Any,
) -> dict[str, NDArray[Any]]:
    """Variables, constants and computed tensors, by name or glob. Computed ones may need `data` or `set`."""
    return dict(
        _run(
            "get",
            model,
            None,
            options,
            names=names,
            custom_objects=custom_objects,
            input_signature=input_signature,
        )
    )


def _run(command: str, model: Any, recipe: Any, options: dict[str, Any], **objects: Any) -> Any:
    from tfgraft.commands.head_start import head_start

    head_start(command, model, options.get("verify", True))
    from tfgraft.commands.run import run_alone
    from tfgraft.request.job import make_job

    return run_alone(command, make_job(model, recipe, options, **objects))
