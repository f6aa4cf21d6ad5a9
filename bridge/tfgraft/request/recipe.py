"""Every option of a run. The command line, the Python API and recipe files all build a `Recipe`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from tfgraft.errors import Choice, RequestError, suggestion
from tfgraft.request import limits, notation
from tfgraft_passes.globs import ActivationRule

# An element may differ by RTOL of itself plus ATOL of its tensor's largest value. Sums in float32, taken in
# another order over a hundred layers, stay about ten times closer than that.
RTOL, ATOL = 1e-3, 1e-4


MODELS_NAME = "*.onnx"  # in place of an output's name, that of the model


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _input_texts(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [
            name if dims is None else name + notation.format_shape(tuple(dims))
            for name, dims in value.items()
        ]
    return _listed(value)


def _pair_texts(value: Any) -> Any:
    return [f"{x}={mode}" for x, mode in value.items()] if isinstance(value, Mapping) else _listed(value)


def _in_folder(value: Any) -> Any:
    """A `Path` forgets the slash at its end."""
    return value + MODELS_NAME if isinstance(value, str) and value.endswith(("/", os.sep)) else value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _type_name(value: Any) -> Any:
    """Also that of a NumPy or TensorFlow type."""
    name = _lower(getattr(value, "name", None) or getattr(value, "__name__", value))
    return {"half": "float16", "float": "float32", "double": "float64"}.get(str(name), name)


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Numbers = Annotated[tuple[float, ...], BeforeValidator(_listed), Field(min_length=1)]
Runtime = Annotated[Literal["onnxruntime", "openvino", "opencv", "tensorrt"], BeforeValidator(_lower)]
_Integer = Literal["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
PortType = Annotated[Literal[_Integer, "float16", "float32", "float64", "bool"], BeforeValidator(_type_name)]
Share = Annotated[float, Field(ge=0, le=1)]
Margin = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Threshold(_Options):
    """What one output must meet. A measure replaces the test of each element, unless `rtol` or `atol` is set."""

    rtol: Margin | None = None
    atol: Margin | None = None
    max_abs: Margin | None = None
    cosine: Share | None = None
    top1: Share | None = None
    top5: Share | None = None
    pixel_agreement: Share | None = None
    psnr: Margin | None = None


class Budget(Threshold):
    """What a reduced model must meet. docs/precision.md defines the measures."""

    class_iou: Share | None = None
    column_error: Margin | None = None
    mean_column_error: Margin | None = None
    matched: Share | None = None
    box_iou: Share | None = None


def _as_budget(value: Any) -> Any:
    return value.model_dump(exclude_unset=True) if isinstance(value, Threshold) else value


class Pixels(_Options):
    """How 0..255 pixels become a model's input: reverse the channels if asked, then (pixel - mean) * scale."""

    mean: Numbers = (0.0,)
    scale: Numbers = (1.0,)
    reverse_channels: bool = False


class Recipe(_Options):
    """See docs/options.md for the meaning of each field."""

    model: Path | None = None
    output: Annotated[Path | None, BeforeValidator(_in_folder)] = None
    checkpoint: Path | None = None
    averaged_weights: bool | None = None
    signature: str | None = None
    tags: Names | None = None
    inputs: Annotated[tuple[str, ...], BeforeValidator(_input_texts)] = ()
    outputs: Names = ()
    set: dict[str, Any] = {}
    trust_code: bool = False
    imports: Names = ()

    resize: Annotated[tuple[str, ...], BeforeValidator(_pair_texts)] = ()
    activation: Annotated[tuple[str, ...], BeforeValidator(_pair_texts)] = ()
    passes: Names = ()
    keep_dropout: bool = False
    keep_random: Names = ()
    bypass: Names = ()
    keep_batch_stats: bool = False
    extensions: bool = False
    opset: Annotated[int, Field(ge=limits.OLDEST_WRITTEN_OPSET, le=limits.NEWEST_OPSET)] = 18

    append: Annotated[tuple[str, ...], BeforeValidator(_pair_texts)] = ()
    cast: dict[str, PortType] = {}
    nchw: Names = ()
    image_input: dict[str, Pixels] = {}
    rename: dict[str, str] = {}

    verify: bool = True
    data: Path | None = None
    labels: Path | None = None
    image_size: tuple[Annotated[int, Field(gt=0)], Annotated[int, Field(gt=0)]] | None = None
    pixels: Pixels | None = None
    rtol: Margin = RTOL
    atol: Margin = ATOL
    thresholds: dict[str, Threshold] = {}
    map: dict[str, str] = {}
    time_limit: Annotated[float, Field(gt=0, le=1e6)] = limits.RUN_SECONDS
    report: Path | None = None
    save_failing: Path | None = None

    targets: Annotated[tuple[Runtime, ...], BeforeValidator(_listed)] = ()
    openvino: bool = False
    device: str = "CPU"
    bounds: dict[str, tuple[int, int]] = {}
    precision: Annotated[Literal["fp32", "fp16", "int8", "int8-dynamic"], BeforeValidator(_lower)] = "fp32"
    weights_only: bool = False
    budget: Annotated[Budget | None, BeforeValidator(_as_budget)] = None

    @property
    def wants_openvino(self) -> bool:
        return self.openvino or "openvino" in self.targets

    @property
    def input_specs(self) -> list[notation.InputSpec]:
        return [notation.parse_input(text) for text in self.inputs]

    @property
    def resize_rules(self) -> list[tuple[str, notation.ResizeMode]]:
        """(glob, mode) pairs; where several match a site, the last one counts."""
        return [notation.parse_resize(text) for text in self.resize]

    @property
    def activation_rules(self) -> list[ActivationRule]:
        return [notation.parse_activation(text) for text in self.activation]

    @property
    def append_specs(self) -> list[notation.AppendSpec]:
        return [notation.parse_append(text) for text in self.append]

    @model_validator(mode="after")
    def _check_notations(self) -> Self:
        _ = self.input_specs, self.resize_rules, self.activation_rules, self.append_specs
        return self

    def with_options(self, **options: Any) -> "Recipe":
        """A copy in which `options` replace ours."""
        try:
            return Recipe.model_validate({**self.model_dump(exclude_unset=True), **options})
        except ValidationError as error:
            raise RequestError(" ".join(map(_explain, error.errors()))) from None

    def with_choice(self, choice: Choice) -> "Recipe":
        """A copy with the flags that answer a question."""
        options = self.model_dump(exclude_unset=True)
        for flag, value in zip(choice.flags, [*choice.flags[1:], "--"], strict=True):
            key = flag[2:].replace("-", "_") + "s" * (flag in ("--output", "--input", "--tag", "--import"))
            if flag.startswith("--no-"):
                options[key.removeprefix("no_")] = False
            elif flag == "--set":
                name, text = notation.parse_pair(flag, value)
                options[key] = options.get(key, {}) | {name: notation.parse_value(text)}
            elif flag.startswith("--") and (key == "tags" or isinstance(getattr(self, key), tuple)):
                options[key] = (*(options.get(key) or ()), value)
            elif flag.startswith("--"):
                options[key] = value.startswith("--") or value
        return self.with_options(**options)


def _explain(error: Mapping[str, Any]) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] != "extra_forbidden":
        return f"Option {key} cannot be {error['input']!r}. {error['msg']}."
    nested = len(error["loc"]) > 1
    measures = Budget if error["loc"][0] == "budget" else Threshold
    known = [*measures.model_fields, *Pixels.model_fields] if nested else list(Recipe.model_fields)
    hint = suggestion(str(error["loc"][-1]), known) or f" The options are: {', '.join(known)}."
    return f"There is no option {key!r}.{hint}"
