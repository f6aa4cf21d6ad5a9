"""Training checkpoints, V1 and V2: which files are meant, and which graph belongs to them."""

import re
from pathlib import Path, PureWindowsPath

from tfgraft.errors import ModelError, RequestError, some
from tfgraft.request.job import Job, Located
from tfgraft.sources.reader import visible_entries
from tfgraft.sources.source import Source

_PART = re.compile(r"\.(index|meta|data-\d{5}-of-\d{5})$")
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")  # ends a V1 checkpoint


def recognise(path: Path, head: bytes) -> Located | None:
    if path.is_dir() or (path.name == "checkpoint" and b"model_checkpoint_path" in head):
        prefix = _newest_prefix(path if path.is_dir() else path.parent)
        return _with_graph(prefix) if prefix else None
    prefix = _prefix_of(path)
    is_named = prefix != path and head
    return _with_graph(prefix) if is_named or _is_prefix(prefix) or Path(f"{prefix}.meta").is_file() else None


def read(model: Located, job: Job) -> Source:
    """A checkpoint with no graph beside it. `graph_file` reads the others."""
    from tfgraft.graph.ir import Graph
    from tfgraft.plan import GraphFile
    from tfgraft.sources.variables import Checkpoint

    checkpoint = Checkpoint(model.path, job.stack)
    original = GraphFile(b"", False, checkpoint.pattern)
    return Source("checkpoint without a graph", Graph(), original, checkpoint=checkpoint)


def locate_checkpoint(path: Path) -> Path:
    """The prefix that a folder, a `checkpoint` file, a shard or a prefix stands for."""
    is_state = path.name == "checkpoint" and path.is_file() and not _is_prefix(path)
    folder = path.parent if is_state else path
    found = _newest_prefix(folder) if folder.is_dir() else _prefix_of(path)
    if found is None or not _is_prefix(found):
        raise ModelError(f"There is no checkpoint at {path}. Give its prefix, such as logs/model.ckpt-1000.")
    return found


def _prefix_of(path: Path) -> Path:
    return path.parent / _PART.sub("", path.name)


def _is_prefix(path: Path) -> bool:
    if Path(f"{path}.index").is_file():
        return True
    if not path.is_file() or path.suffix == ".index" or path.stat().st_size < len(_TABLE_MAGIC):
        return False
    with path.open("rb") as file:
        file.seek(-len(_TABLE_MAGIC), 2)
        return file.read() == _TABLE_MAGIC


def _newest_prefix(folder: Path) -> Path | None:
    state = folder / "checkpoint"
    if state.is_file():
        # The folder that it names is usually gone, so only the file name counts.
        named = re.search(r'(?m)^\W*model_checkpoint_path:\s*"(.*)"', state.read_text("utf-8", "replace"))
        if named and _is_prefix(prefix := folder / PureWindowsPath(named[1]).name):
            return prefix
    runs: dict[str, list[tuple[int, Path]]] = {}
    for prefix in sorted(filter(_is_prefix, set(map(_prefix_of, visible_entries(folder))))):
        step = re.search(r"-(\d+)$", prefix.name)
        runs.setdefault(re.sub(r"-\d+$", "", prefix.name), []).append((int(step[1]) if step else -1, prefix))
    newest = [max(steps)[1] for steps in runs.values()]
    if len(newest) > 1:
        raise RequestError(f"{folder} holds several checkpoints. Name one: {some(list(map(str, newest)))}.")
    return newest[0] if newest else None


def _with_graph(prefix: Path) -> Located:
    entries = visible_entries(prefix.parent)
    checkpoint = prefix if _is_prefix(prefix) else None
    if checkpoint is None and any(path.name.startswith(f"{prefix.name}.data-") for path in entries):
        raise ModelError(f"Checkpoint {prefix} lacks its index. Copy {prefix.name}.index beside it.")
    same_run = [x for x in entries if x.suffix == ".meta" and x.name.startswith(prefix.name.split("-")[0])]
    graphs = [path for path in entries if path.suffix in (".pb", ".pbtxt")]
    others = prefix.parent / "graph.pbtxt", *graphs[: len(graphs) == 1]
    for graph in (Path(f"{prefix}.meta"), *same_run, *others):
        if graph.is_file():
            return Located(f"{__package__}.graph_file", graph, checkpoint)
    return Located(__name__, prefix, prefix)
