"""The commands. This module stays light, so that help and usage errors come at once."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from tfgraft.cli.flags import flags_of
from tfgraft.cli.foreign_flags import foreign_flag
from tfgraft.cli.streams import steady_streams
from tfgraft.errors import RequestError, printable
from tfgraft.version import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, message="tfgraft %(version)s", help="Print the version.")
def app() -> None:
    """Convert TensorFlow models to verified ONNX and OpenVINO files.

    A MODEL is a file, a folder, a checkpoint prefix or a .toml recipe.

    Exit 0: done and verified. 1: parity failed or could not be shown. 2: the input or request cannot be served.
    """


@app.command()
def ops() -> None:
    """List the TensorFlow ops that convert, as a Markdown table."""
    from tfgraft.translate.supported import ops_table

    click.echo(ops_table())


def _run(command: str, **flags: Any) -> int:
    from tfgraft.cli.run import run

    return run(command, flags)


def _add(command: str, text: str, *arguments: click.Argument) -> None:
    params = [*arguments, *flags_of(command)]
    run = partial(_run, command)
    app.add_command(click.Command(command, callback=run, params=params, help=text, short_help=text))


_model = partial(click.Argument, ["model"], type=Path)
_add(
    "convert",
    "Convert a model to ONNX, and prove that the numbers match.",
    click.Argument(["models"], nargs=-1, type=Path, metavar="MODEL..."),
)
_add(
    "inspect",
    "Show a model's interface, dropout, resizes and switches, and the command that converts it.",
    _model(),
)
_add(
    "get",
    "Print or save variables, constants and computed tensors.",
    _model(),
    click.Argument(["names"], nargs=-1, required=True, metavar="NAME_OR_GLOB..."),
)
_add(
    "verify",
    "Check an .onnx or .xml file from any converter against its model, and name the first layer that goes wrong.",
    _model(),
    click.Argument(["converted"], type=Path),
)
_add(
    "bench",
    "Measure size, load time, latency and throughput of TensorFlow, ONNX and OpenVINO files, side by side.",
    click.Argument(["files"], nargs=-1, required=True, type=Path, metavar="FILE..."),
)


def main() -> None:
    steady_streams()
    words = sys.argv[1:]
    try:
        if advice := foreign_flag(words):
            raise click.ClickException(advice)
        sys.exit(app(prog_name="tfgraft", standalone_mode=False))
    except click.ClickException as error:
        if "--json" in words:
            from tfgraft.cli.outcomes import document

            click.echo(json.dumps(document("", RequestError(error.format_message()))))
        if isinstance(error, click.exceptions.NoArgsIsHelpError):
            error.show()
        else:
            step = " See --help." * isinstance(error, click.UsageError)
            click.echo(f"Error: {printable(error.format_message())}{step}", err=True)
        sys.exit(2)
