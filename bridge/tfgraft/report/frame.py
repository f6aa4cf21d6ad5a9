"""One self-contained web page with a model's graph. The templates escape every name, and only our script can run."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2

from tfgraft.graph.steps import Step
from tfgraft.report.drawing import draw
from tfgraft.results import Inspection, Result
from tfgraft.version import __version__


def render(template: str, result: Result | Inspection, steps: Sequence[Step], **values: Any) -> bytes:
    loader = jinja2.PackageLoader("tfgraft.report", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = files("tfgraft.report").joinpath("graph.js").read_text("utf-8")
    page = environment.get_template(template).render(
        result=result,
        drawing=draw(steps, result) if steps else None,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
        **values,
    )
    return page.encode(errors="backslashreplace")
