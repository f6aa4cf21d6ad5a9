"""The commands. This module stays light, so that help and usage errors come at once."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tfgraft import __version__
from tfgraft.cli import options as o
from tfgraft.cli.foreign_flags import foreign_flag
from tfgraft.errors import printable

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _version(is_asked: bool) -> None:
    if is_asked:
        print(f"tfgraft {__version__}")
        raise typer.Exit


@app.callback()
def tfgraft(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Convert TensorFlow models to verified ONNX and OpenVINO files.

    Exit 0: done and verified. 1: parity failed or could not be shown. 2: the input or request cannot be served.
    """


@app.command()
def convert(
    models: Annotated[
        list[Path] | None,
        typer.Argument(metavar="MODEL...", help="Files, checkpoint prefixes, folders or .toml recipes."),
    ] = None,
    output: o.Output = None,
    inputs: o.Inputs = None,
    outputs: o.Outputs = None,
    checkpoint: o.Checkpoint = None,
    signature: o.Signature = None,
    set: o.Set = None,
    trust_code: o.TrustCode = None,
    resize: o.Resize = None,
    keep_dropout: o.KeepDropout = None,
    keep_random: o.KeepRandom = None,
    bypass: o.Bypass = None,
    keep_batch_stats: o.KeepBatchStats = None,
    averaged_weights: o.AveragedWeights = None,
    opset: o.Opset = None,
    verify: o.Verify = None,
    data: o.Data = None,
    labels: o.Labels = None,
    image_size: o.ImageSize = None,
    mean: o.Mean = None,
    scale: o.Scale = None,
    bgr: o.Bgr = None,
    rtol: o.Rtol = None,
    atol: o.Atol = None,
    thresholds: o.Thresholds = None,
    time_limit: o.TimeLimit = None,
    openvino: o.OpenVino = None,
    device: o.Device = None,
    bounds: o.Bounds = None,
    precision: o.Precision = None,
    weights_only: o.WeightsOnly = None,
    budget: o.Budget = None,
    nchw: o.Nchw = None,
    image_input: o.ImageInput = None,
    rename: o.Rename = None,
    recipe: o.RecipeFile = None,
    save_recipe: o.SaveRecipe = None,
    report: o.Report = None,
    save_failing: o.SaveFailing = None,
    json: o.Json = False,
    verbose: o.Verbose = False,
) -> None:
    """Convert a model to ONNX, and prove that the numbers match."""
    _run("convert", locals())


@app.command()
def inspect(
    model: o.Model,
    inputs: o.Inputs = None,
    outputs: o.Outputs = None,
    checkpoint: o.Checkpoint = None,
    signature: o.Signature = None,
    set: o.Set = None,
    trust_code: o.TrustCode = None,
    json: o.Json = False,
    verbose: o.Verbose = False,
) -> None:
    """Show a model's interface, dropout, resizes and switches, and the command that converts it."""
    _run("inspect", locals())


@app.command()
def get(
    model: o.Model,
    names: Annotated[list[str], typer.Argument(metavar="NAME_OR_GLOB...", help="With or without :0.")],
    npz: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FILE.npz", help="Save the values.")
    ] = None,
    data: o.Data = None,
    inputs: o.Inputs = None,
    checkpoint: o.Checkpoint = None,
    signature: o.Signature = None,
    set: o.Set = None,
    trust_code: o.TrustCode = None,
    image_size: o.ImageSize = None,
    mean: o.Mean = None,
    scale: o.Scale = None,
    bgr: o.Bgr = None,
    time_limit: o.TimeLimit = None,
    json: o.Json = False,
    verbose: o.Verbose = False,
) -> None:
    """Print or save variables, constants and computed tensors."""
    _run("get", locals())


@app.command()
def verify(
    model: o.Model,
    converted: Annotated[
        Path, typer.Argument(metavar="CONVERTED", help="An .onnx or .xml file from any converter.")
    ],
    data: o.Data = None,
    labels: o.Labels = None,
    image_size: o.ImageSize = None,
    mean: o.Mean = None,
    scale: o.Scale = None,
    bgr: o.Bgr = None,
    rtol: o.Rtol = None,
    atol: o.Atol = None,
    thresholds: o.Thresholds = None,
    map: o.Map = None,
    inputs: o.Inputs = None,
    outputs: o.Outputs = None,
    checkpoint: o.Checkpoint = None,
    signature: o.Signature = None,
    set: o.Set = None,
    trust_code: o.TrustCode = None,
    resize: o.Resize = None,
    keep_random: o.KeepRandom = None,
    bypass: o.Bypass = None,
    keep_batch_stats: o.KeepBatchStats = None,
    averaged_weights: o.AveragedWeights = None,
    device: o.Device = None,
    time_limit: o.TimeLimit = None,
    recipe: o.RecipeFile = None,
    report: o.Report = None,
    save_failing: o.SaveFailing = None,
    json: o.Json = False,
    verbose: o.Verbose = False,
) -> None:
    """Check a converted file against its model, and name the first layer that goes wrong."""
    _run("verify", locals())


@app.command()
def bench(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="TensorFlow, ONNX and OpenVINO files.")
    ],
    threads: Annotated[int | None, typer.Option(min=1, metavar="N", help="All cores by default.")] = None,
    batch: Annotated[int, typer.Option(min=1, metavar="N", help="For a free first axis.")] = 1,
    seconds: Annotated[float, typer.Option(min=0, metavar="S", help="How long to time each file.")] = 2.0,
    inputs: o.Inputs = None,
    device: o.Device = None,
    json: o.Json = False,
    verbose: o.Verbose = False,
) -> None:
    """Measure size, load time, latency and throughput, side by side."""
    _run("bench", locals())


def _run(command: str, flags: dict[str, object]) -> None:
    from tfgraft.cli.run import run

    raise typer.Exit(run(command, flags))


def main() -> None:
    if advice := foreign_flag(sys.argv[1:]):
        print(printable(f"Error: {advice}"), file=sys.stderr)
        sys.exit(2)
    app()
