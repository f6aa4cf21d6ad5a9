"""Training checkpoints, V1 and V2: which files are meant, and which graph belongs to them."""

from __future__ import annotations

import re
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from tfgraft.errors import ModelError, RequestError, gist, some
from tfgraft.request.job import Job, Located
from tfgraft.sources import checkpoint_files as stored
from tfgraft.sources.reader import visible_entries

if TYPE_CHECKING:
    from tfgraft.sources.source import Source

_STEP = re.compile(r"-(\d+)$")


def recognise(path: Path, head: bytes) -> Located | None:
    if path.is_dir() or (path.name == "checkpoint" and b"model_checkpoint_path" in head):
        prefix = _newest_prefix(path if path.is_dir() else path.parent)
        return _with_graph(prefix) if prefix else None
    prefix = stored.prefix_of(path)
    is_ours = (
        (head and stored.PART.search(path.name))
        or stored.has_values(prefix)
        or Path(f"{prefix}.meta").is_file()
    )
    return _with_graph(prefix) if is_ours else None


def read(model: Located, job: Job) -> Source:
    """A checkpoint with no graph beside it. `graph_file` reads the others."""
    from tfgraft.graph.ir import Graph
    from tfgraft.plan import GraphFile
    from tfgraft.sources.source import Source
    from tfgraft.sources.variables import Checkpoint

    checkpoint = Checkpoint(model.path, job.stack)
    original = GraphFile(b"", False, checkpoint.pattern)
    return Source("checkpoint without a graph", Graph(), original, checkpoint=checkpoint)


def locate_checkpoint(path: Path) -> Path:
    """The prefix that a folder, a `checkpoint` file, a shard or a prefix stands for."""
    is_state = path.name == "checkpoint" and path.is_file() and not stored.is_v1(path)
    folder = path.parent if is_state else path
    found = _newest_prefix(folder) if folder.is_dir() else stored.prefix_of(path)
    if found is None or not stored.has_values(found):
        raise ModelError(f"There is no checkpoint at {path}. Give its prefix, such as logs/model.ckpt-1000.")
    return stored.whole(found)


def _named_in(state: Path) -> PureWindowsPath | None:
    from google.protobuf import text_format

    from tfgraft.runtimes.tensorflow_protos import CheckpointState

    try:
        found = text_format.Merge(state.read_text("utf-8-sig"), CheckpointState(), allow_unknown_field=True)
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise ModelError(
            f"Cannot read {state}: {gist(error)} Name the checkpoint's own prefix instead."
        ) from None
    return PureWindowsPath(found.model_checkpoint_path) if found.model_checkpoint_path else None


def _local_copy(folder: Path, named: PureWindowsPath) -> Path:
    """The folder that a checkpoint was written to is usually gone, so the longest end of its path that is here."""
    parts = [part for part in named.parts[bool(named.anchor) :] if part != ".."]
    ends = [stored.prefix_of(folder.joinpath(*parts[start:])) for start in range(len(parts) or 1)]
    is_subfolder = not named.anchor and ".." not in named.parts and ends[0].parent.is_dir()
    return ends[0] if is_subfolder else next(filter(stored.has_values, ends), ends[-1])


def _newest_prefix(folder: Path) -> Path | None:
    files = (
        x
        for x in visible_entries(folder)
        if x.suffix != ".meta" and (stored.PART.search(x.name) or stored.is_v1(x))
    )
    prefixes, state = sorted(set(map(stored.own_prefix, files))), folder / "checkpoint"
    if state.is_file() and not stored.is_v1(state) and (named := _named_in(state)):
        if stored.has_values(prefix := _local_copy(folder, named)):
            return prefix
        if prefixes or Path(f"{prefix}.meta").is_file():
            others = f", or name another: {some(list(map(str, prefixes)))}" if prefixes else ""
            raise ModelError(
                f"{state} names {prefix}, whose values are missing. Copy its files there{others}."
            )
    runs = {_run_and_step(prefix)[0]: prefix for prefix in sorted(prefixes, key=_run_and_step)}
    if len(runs) > 1:
        raise RequestError(
            f"{folder} holds several checkpoints. Name one: {some([*map(str, runs.values())])}."
        )
    return next(iter(runs.values()), None)


def _run_and_step(prefix: Path) -> tuple[str, int]:
    name = stored.V1_SHARD.sub("", prefix.name)
    return _STEP.sub("", name), int(step[1]) if (step := _STEP.search(name)) else -1


def _with_graph(prefix: Path) -> Located:
    """Its own .meta file, that of the nearest step of its run, or the one graph in its folder."""
    entries, (run, step) = visible_entries(prefix.parent), _run_and_step(prefix)
    checkpoint = stored.whole(prefix) if stored.has_values(prefix) else None
    metas = {x: _run_and_step(x.with_suffix("")) for x in entries if x.suffix == ".meta"}
    same_run = sorted((x for x in metas if metas[x][0] == run), key=lambda x: abs(metas[x][1] - step))
    graphs = [path for path in entries if path.suffix in (".pb", ".pbtxt")]
    others = prefix.parent / "graph.pbtxt", *graphs[: len(graphs) == 1]
    for graph in (Path(f"{prefix}.meta"), *same_run, *others):
        if graph.is_file():
            return Located(f"{__package__}.graph_file", graph, checkpoint)
    return Located(__name__, prefix, prefix)
