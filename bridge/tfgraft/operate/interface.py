"""The passes that change how a file is called, in the order in which their flags apply."""

from fnmatch import fnmatchcase

from tfgraft.errors import Choice, RequestError, quoted, suggestion
from tfgraft.operate.draft import Draft
from tfgraft.plan import OnnxFile
from tfgraft.request.notation import AppendSpec
from tfgraft.request.recipe import Recipe
from tfgraft_passes.claims import Appended, State
from tfgraft_passes.records import Pass
from tfgraft_passes.shapes.infer import Inference
from tfgraft_passes.surgery.append import Append
from tfgraft_passes.surgery.cast import CastPort
from tfgraft_passes.surgery.image_input import ImageInput
from tfgraft_passes.surgery.ports import ChannelsFirst, Rename
from tfgraft_passes.tensors import is_float


def interface_passes(draft: Draft, recipe: Recipe) -> list[Pass]:
    """Each --append is run here, since it decides which outputs the next flag finds."""
    state = {name for x in draft.plan.claims(State).values() for name in (x.input, x.output)}
    for spec in recipe.append_specs:
        Inference(draft.graph).finish()
        names = _outputs_meant(draft, recipe, spec, state)
        draft.run([Append(name, spec.op, spec.k, _axis(draft, spec, name)) for name in names])
    draft.plan.delivered = [tensor.name for tensor in draft.graph.outputs]
    for name in state.intersection(recipe.cast):
        raise RequestError(
            f"--cast {name}: it carries state from call to call, and keeps its type. Drop that."
        )
    for name, claim in draft.plan.claims(Appended).items():
        if claim.op == "argmax" and name in recipe.nchw:
            raise RequestError(f"--append argmax leaves {name} no channels to move. Drop --nchw {name}.")
    passes: list[Pass] = [ImageInput(name, **x.model_dump()) for name, x in recipe.image_input.items()]
    passes += [CastPort(name, dtype) for name, dtype in recipe.cast.items()]
    passes += [ChannelsFirst(recipe.nchw)] if recipe.nchw else []
    return [*passes, Rename(recipe.rename)] if recipe.rename else passes


def _outputs_meant(draft: Draft, recipe: Recipe, spec: AppendSpec, state: set[str]) -> list[str]:
    """With no name, the only output, or the only one of floats."""
    outputs = {x.name: x for x in draft.graph.outputs if x.name not in state}
    if spec.output:
        names = [x for x in outputs if spec.output in (x, f"{x}:0") or fnmatchcase(x, spec.output)]
        if not names:
            hint = suggestion(spec.output, outputs) or f" Its outputs are: {', '.join(outputs)}."
            raise RequestError(f"--append {spec}: the model has no such output.{hint}")
        return names
    names = [name for name, x in outputs.items() if is_float(x)] or list(outputs)
    if len(names) > 1:
        options = " or ".join(quoted("--append", spec._replace(output=x)) for x in (*names, "*"))
        choices = [Choice(("--output", x), "to keep only that output") for x in names if not recipe.outputs]
        text = f"The model has several outputs. In place of --append {spec}, give {options}."
        raise RequestError(text + " Or add one of:" * bool(choices), choices=choices)
    return names


def _axis(draft: Draft, spec: AppendSpec, name: str) -> int:
    """TensorFlow has its classes last. An ONNX file's images may have them first."""
    if spec.axis is not None:
        return spec.axis
    shape = next(x.shape for x in draft.graph.outputs if x.name == name)
    batches = [
        x.shape[0] for x in draft.graph.inputs if len(x.shape or ()) > 1 and isinstance(x.shape[0], str)
    ]
    if spec.op != "sigmoid" and len(shape or ()) == 1 and shape[0] in batches:
        across = quoted("--append", spec._replace(axis=0))
        raise RequestError(
            f"{name} has one value for each row of the batch, so --append {spec} would mix the rows. For one "
            f"logit, use --append sigmoid. To work across the rows, give {across}."
        )
    if isinstance(draft.plan.original, OnnxFile) and spec.op != "sigmoid" and len(shape or ()) > 3:
        first, last = (quoted("--append", spec._replace(axis=axis)) for axis in (1, -1))
        raise RequestError(
            f"{name} may have its channels first or last. In place of --append {spec}, give {first} or {last}."
        )
    return -1
