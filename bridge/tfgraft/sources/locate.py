"""Works out what a path holds, by content, without importing TensorFlow."""

import re
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Literal

from tfgraft.errors import ModelError, RequestError, some, suggestion

Kind = Literal["saved_model", "graph", "checkpoint", "keras", "hdf5", "onnx", "archive"]

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_SHARD = re.compile(r"\.(index|meta|data-\d{5}-of-\d{5})$")
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
_GRAPH_SUFFIXES = (".pb", ".pbtxt")
_MODEL_SUFFIXES = (*_GRAPH_SUFFIXES, ".h5", ".hdf5", ".keras", ".onnx")
_EXPORT_AGAIN = "Give the TensorFlow model that it was made from, or export it to ONNX with its own tools."
_NOT_MODELS = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the model", "Fetch it with `git lfs pull`."),
    (rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype html|html|head)", "an HTML page", "Download the raw file again."),
    (rb"(?s)....TFL3", "a TensorFlow Lite model", _EXPORT_AGAIN),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as an old PyTorch model", _EXPORT_AGAIN),
    (rb"GGUF", "a GGUF model", _EXPORT_AGAIN),
    (rb'(?s).{4}\0{4}\{"', "a safetensors file, which holds weights but no graph", _EXPORT_AGAIN),
    (rb"\x93NUMPY", "a NumPy array", "Give samples with --data, and the model as MODEL."),
    (rb"<\?xml", "XML, such as an OpenVINO model", "Give the model that it was made from."),
    (rb'\s*\{\s*"', "JSON, such as a Keras architecture without weights", "Give the whole saved model."),
)


@dataclass(frozen=True)
class Located:
    """`path` is the folder of a SavedModel, the prefix of a checkpoint, or else the file."""

    kind: Kind
    path: Path
    checkpoint: Path | None = None


def locate(path: Path) -> Located:
    try:
        if path.is_dir():
            return _in_folder(path)
        if path.is_file():
            return _in_file(path)
        if _is_prefix(path) or Path(f"{path}.meta").is_file():
            return _with_graph(path)
        neighbours = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    except OSError as error:
        raise ModelError(
            f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
        ) from None
    raise ModelError(f"{path} does not exist.{suggestion(path.name, neighbours) or ' Check the path.'}")


def locate_checkpoint(path: Path) -> Path:
    """The prefix that a folder, a `checkpoint` file, a shard or a prefix stands for."""
    if path.is_dir():
        found = _newest_prefix(path)
    elif path.name == "checkpoint" and path.is_file() and not _is_prefix(path):
        found = _newest_prefix(path.parent)
    else:
        found = path.with_name(_SHARD.sub("", path.name))
    if found is None or not _is_prefix(found):
        raise ModelError(f"There is no checkpoint at {path}. Give its prefix, such as logs/model.ckpt-1000.")
    return found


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
    prefixes = {path.with_name(_SHARD.sub("", path.name)) for path in folder.iterdir() if path.is_file()}
    runs: dict[str, list[tuple[int, Path]]] = {}
    for prefix in sorted(filter(_is_prefix, prefixes)):
        step = re.search(r"-(\d+)$", prefix.name)
        runs.setdefault(re.sub(r"-\d+$", "", prefix.name), []).append((int(step[1]) if step else -1, prefix))
    newest = [max(steps)[1] for steps in runs.values()]
    if len(newest) > 1:
        raise RequestError(f"{folder} holds several checkpoints. Name one: {some(list(map(str, newest)))}.")
    return newest[0] if newest else None


def _with_graph(prefix: Path) -> Located:
    """Pair a checkpoint with the graph beside it."""
    folder = prefix.parent
    if prefix.name == "variables" and any((folder.parent / name).is_file() for name in SAVED_MODEL_FILES):
        return Located("saved_model", folder.parent)
    checkpoint = prefix if _is_prefix(prefix) else None
    if checkpoint is None and any(path.name.startswith(f"{prefix.name}.data-") for path in folder.iterdir()):
        raise ModelError(
            f"Checkpoint {prefix} lacks its index. Copy {prefix.name}.index into the same folder."
        )
    same_run = sorted(
        path for path in folder.glob("*.meta") if path.name.startswith(prefix.name.split("-")[0])
    )
    graphs = [path for path in folder.iterdir() if path.suffix in _GRAPH_SUFFIXES]
    for graph in (Path(f"{prefix}.meta"), *same_run, folder / "graph.pbtxt", *graphs[: len(graphs) == 1]):
        if graph.is_file():
            return Located("graph", graph, checkpoint)
    return Located("checkpoint", prefix, prefix)


def _in_folder(folder: Path) -> Located:
    if any((folder / name).is_file() for name in SAVED_MODEL_FILES):
        return Located("saved_model", folder)
    if (folder / "config.json").is_file() and (folder / "model.weights.h5").is_file():
        return Located("keras", folder)
    if prefix := _newest_prefix(folder):
        return _with_graph(prefix)
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    models = [path for path in entries if path.suffix in (*_MODEL_SUFFIXES, ".meta")]
    models = models or [path for path in entries if path.is_dir() and not path.is_symlink()]
    if len(models) == 1:
        return locate(models[0])
    if models:
        raise RequestError(f"{folder} holds no single model. Name one of: {some(list(map(str, models)))}.")
    raise ModelError(
        f"{folder} holds no model: no saved_model.pb, checkpoint, graph or Keras file. Check the path."
    )


def _in_file(path: Path) -> Located:
    with path.open("rb") as file:
        head = file.read(512)
    if not head:
        raise ModelError(f"{path} is empty. Copy or download it again.")
    if path.name == "checkpoint" and b"model_checkpoint_path" in head:
        return _in_folder(path.parent)
    if not _SHARD.search(path.name) or path.suffix == ".meta" or head.startswith(b"version https"):
        for pattern, what, step in _NOT_MODELS:
            if re.match(pattern, head):
                raise ModelError(f"{path} is {what}. {step}")
    if path.name in (*SAVED_MODEL_FILES, "fingerprint.pb", "keras_metadata.pb"):
        return Located("saved_model", path.parent)
    if _SHARD.search(path.name) or _is_prefix(path):
        return _with_graph(path.with_name(_SHARD.sub("", path.name)))
    if head.startswith(b"\x89HDF"):
        return Located("hdf5", path)
    if head.startswith(b"PK"):
        return _in_zip(path)
    # An ONNX model opens with its IR version, a SavedModel with its schema version, which is 1.
    if re.match(rb"\x08[\x03-\x20]", head):
        return Located("onnx", path)
    if re.match(rb"(?s)\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar", head):
        if not tarfile.is_tarfile(path):
            raise ModelError(
                f"{path} is compressed, but is not a whole tar archive. Unpack it yourself first."
            )
        return Located("archive", path)
    return Located("graph", path)


def _in_zip(path: Path) -> Located:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise ModelError(f"{path} is a truncated or damaged zip file. Copy or download it again.") from None
    if any(name.endswith("data.pkl") for name in names):
        raise ModelError(f"{path} is a PyTorch model. Export it with torch.onnx.export instead.")
    return Located("keras" if {"config.json", "metadata.json"} <= set(names) else "archive", path)
