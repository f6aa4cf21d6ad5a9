"""The command line's options, and how they become a recipe's."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tfgraft.errors import RequestError
from tfgraft.request.notation import parse_pair, parse_value


def _option(flag: str, metavar: str | None, text: str, *short: str) -> Any:
    return Option(flag, *short, metavar=metavar, help=text, show_default=False)


Texts = list[str] | None

Model = Annotated[Path, Argument(metavar="MODEL", help="A file, a checkpoint prefix or a folder.")]
Inputs = Annotated[Texts, _option("--input", "NAME[DIMS]", "Any tensor. A dim is a number, a name, ? or -1.")]
Outputs = Annotated[Texts, _option("--output", "NAME", "Any tensor or layer.")]
Checkpoint = Annotated[Path | None, _option("--checkpoint", "PREFIX", "Where the variables' values are.")]
AveragedWeights = Annotated[
    bool | None, _option("--averaged-weights", None, "Use the weights' moving averages.")
]
Signature = Annotated[str | None, _option("--signature", "KEY", "Which signature of a SavedModel.")]
Set = Annotated[Texts, _option("--set", "NAME=VALUE", "Pin a tensor, such as a training switch.")]
TrustCode = Annotated[bool | None, _option("--trust-code", None, "Let the model's stored Python code run.")]
RecipeFile = Annotated[
    Path | None, _option("--recipe", "FILE.toml", "Options from a file; flags override it.")
]

Resize = Annotated[Texts, _option("--resize", "[GLOB=]MODE", "Make resizes nearest, linear or cubic.")]
KeepDropout = Annotated[
    bool | None, _option("--keep-dropout", None, "Monte Carlo dropout: a new mask each run.")
]
KeepRandom = Annotated[Texts, _option("--keep-random", "GLOB", "Leave these random ops in.")]
Bypass = Annotated[Texts, _option("--bypass", "LAYER", "Take out a layer, such as augmentation.")]
KeepBatchStats = Annotated[
    bool | None, _option("--keep-batch-stats", None, "Leave batch norm in training mode.")
]
Opset = Annotated[int | None, _option("--opset", "N", "13 or later; 18 by default.")]

Verify = Annotated[
    bool | None, _option("--verify/--no-verify", None, "Compare with TensorFlow (the default).")
]
Data = Annotated[
    Path | None,
    _option("--data", "PATH", "Samples: .npz, .npy, TFRecords, or a folder of those or of images."),
]
Labels = Annotated[Path | None, _option("--labels", "FILE", "Class numbers, for accuracy on each side.")]
ImageSize = Annotated[
    str | None, _option("--image-size", "HxW", "For images, where the model leaves it free.")
]
Mean = Annotated[str | None, _option("--mean", "M[,M,M]", "Pixels become (pixel - mean) * scale.")]
Scale = Annotated[str | None, _option("--scale", "S[,S,S]", "See --mean; 1/255 is a valid number.")]
Bgr = Annotated[bool | None, _option("--bgr", None, "The model takes blue first.")]
Rtol = Annotated[float | None, _option("--rtol", "R", "Error allowed, as a share of each element (1e-3).")]
Atol = Annotated[
    float | None, _option("--atol", "A", "Plus this share of the tensor's largest value (1e-4).")
]
Thresholds = Annotated[
    Texts, _option("--threshold", "[OUTPUT:]KEY=V", "Such as logits:top1=0.99 or psnr=40.")
]
Map = Annotated[Texts, _option("--map", "NAME=FILE_NAME", "Pair an input or output with the file's.")]
TimeLimit = Annotated[
    float | None, _option("--time-limit", "SECONDS", "For one run of a model with loops (30).")
]

OpenVino = Annotated[
    bool | None, _option("--openvino/--no-openvino", None, "Also write OUT.xml and OUT.bin.")
]
Device = Annotated[str | None, _option("--device", "NAME", "The OpenVINO device to check on (CPU).")]
Bounds = Annotated[Texts, _option("--bounds", "DIM=MIN..MAX", "Bound a named dimension for OpenVINO.")]
Precision = Annotated[str | None, _option("--precision", "fp32|fp16|int8", "int8 is calibrated on --data.")]
WeightsOnly = Annotated[
    bool | None, _option("--weights-only", None, "Reduce only the weights; needs no data.")
]
Budget = Annotated[Texts, _option("--budget", "KEY=V", "The accuracy to keep, such as top1=0.995.")]
Nchw = Annotated[Texts, _option("--nchw", "NAME", "Give this input or output its channels first.")]
ImageInput = Annotated[
    Texts, _option("--image-input", "NAME", "Take uint8, with --mean, --scale and --bgr built in.")
]
Rename = Annotated[Texts, _option("--rename", "OLD=NEW", "Rename an input or output.")]

Output = Annotated[Path | None, _option("--out", "OUT.onnx", "The file to write, or a folder.", "-o")]
Report = Annotated[
    Path | None, _option("--report", "FILE.html", "A page about the run, written on failure too.")
]
SaveFailing = Annotated[
    Path | None, _option("--save-failing", "FILE.npz", "Keep a failing input, for --data.")
]
SaveRecipe = Annotated[Path | None, _option("--save-recipe", "FILE.toml", "Write these options as a recipe.")]
Json = Annotated[bool, _option("--json", None, "Print one JSON document.")]
Verbose = Annotated[bool, _option("--verbose", None, "Show every edit, and the libraries' logs.", "-v")]

_NOT_IN_RECIPES = {"model", "models", "converted", "names", "recipe", "save_recipe", "json", "verbose", "npz"}


def recipe_options(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, as the fields of a recipe."""
    given = {
        key: value
        for key, value in flags.items()
        if value not in (None, [], ()) and key not in _NOT_IN_RECIPES
    }

    def pairs(key: str) -> list[tuple[str, str]]:
        return [
            parse_pair(f"--{key.rstrip('s') if key == 'thresholds' else key}", text) for text in given[key]
        ]

    for key in given.keys() & {"rename", "map", "budget"}:
        given[key] = dict(pairs(key))
    if "set" in given:
        given["set"] = {name: parse_value(value) for name, value in pairs("set")}
    if "bounds" in given:
        given["bounds"] = {name: _two("--bounds", value, "..") for name, value in pairs("bounds")}
    if "image_size" in given:
        given["image_size"] = _two("--image-size", given["image_size"].lower().replace(",", "x"), "x")
    if "thresholds" in given:
        found: dict[str, dict[str, str]] = {}
        for key, value in pairs("thresholds"):
            output, _, measure = key.rpartition(":")
            found.setdefault(output or "*", {})[measure] = value
        given["thresholds"] = found
    pixels: dict[str, Any] = {
        key: _numbers(f"--{key}", given.pop(key)) for key in ("mean", "scale") if key in given
    }
    pixels |= {"reverse_channels": True} if given.pop("bgr", False) else {}
    if "image_input" in given:
        given["image_input"] = dict.fromkeys(given["image_input"], pixels)
    elif pixels:
        given["pixels"] = pixels
    return given


def _two(flag: str, text: str, separator: str) -> tuple[int, int]:
    first, _, second = text.partition(separator)
    try:
        return int(first), int(second or first)
    except ValueError:
        raise RequestError(
            f"Cannot read {flag} {text!r}. Write two whole numbers, as in 1{separator}512."
        ) from None


def _numbers(flag: str, text: str) -> list[float]:
    try:
        fractions = [word.partition("/") for word in text.strip("[]() ").split(",")]
        return [float(above) / float(below or 1) for above, _, below in fractions]
    except (ValueError, ZeroDivisionError):
        raise RequestError(
            f"Cannot read {flag} {text!r}. Write one number, or one for each channel, with commas."
        ) from None
