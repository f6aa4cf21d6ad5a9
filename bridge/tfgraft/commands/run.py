"""Runs a job. Heavy libraries are imported only once one needs them."""

from functools import cache
from pkgutil import resolve_name
from typing import Any

from tfgraft.commands.schedule import schedule
from tfgraft.errors import TfgraftError
from tfgraft.request.job import Job
from tfgraft.runtimes.memory import importing

_FUNCTIONS = {
    "convert": "tfgraft.pipeline:convert",
    "verify": "tfgraft.pipeline:verify",
    "inspect": "tfgraft.commands.inspect:inspect",
    "get": "tfgraft.commands.get:get",
}


@cache
def _function(command: str) -> Any:
    with importing():
        return resolve_name(_FUNCTIONS[command])


def run_scheduled(command: str, job: Job | TfgraftError) -> Any:
    if isinstance(job, TfgraftError):
        raise job
    with job.stack:
        return _function(command)(job)


def run_alone(command: str, job: Job) -> Any:
    return run_scheduled(command, *schedule(command, [job]))
