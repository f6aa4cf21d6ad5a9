"""The files that make up one checkpoint, V1 or V2."""

import glob
import re
from pathlib import Path

from tfgraft.errors import ModelError

PART = re.compile(r"\.(index|meta|data-\d{5}-of-\d{5})$")
# The prefix of a sharded V1 checkpoint is a glob, such as model.ckpt-7-?????-of-00002.
V1_SHARD = re.compile(r"-[\d?]{5}(-of-(\d{5}))$")
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")  # ends a V1 checkpoint


def files_of(prefix: Path) -> list[Path]:
    """Those that hold a checkpoint's index and values."""
    files = (x for x in _namesakes(prefix) if x.suffix != ".meta" and own_prefix(x) == prefix)
    return sorted(file for file in files if PART.search(file.name) or is_v1(file))


def _namesakes(prefix: Path) -> list[Path]:
    return list(prefix.parent.glob(glob.escape(V1_SHARD.sub("", prefix.name)) + "*"))


def has_values(prefix: Path) -> bool:
    return bool(files_of(prefix))


def own_prefix(file: Path) -> Path:
    return file.parent / V1_SHARD.sub(r"-?????\1", PART.sub("", file.name))


def prefix_of(path: Path) -> Path:
    """A sharded V1 checkpoint also goes by the name of its .meta file."""
    prefix = own_prefix(path)
    entries = [] if has_values(prefix) else _namesakes(prefix)
    return next(
        (x for x in map(own_prefix, entries) if V1_SHARD.sub("", x.name) == prefix.name != x.name), prefix
    )


def is_v1(file: Path) -> bool:
    if not file.is_file() or file.stat().st_size < len(_TABLE_MAGIC):
        return False
    with file.open("rb") as opened:
        opened.seek(-len(_TABLE_MAGIC), 2)
        return opened.read() == _TABLE_MAGIC


def whole(prefix: Path) -> Path:
    """The prefix, if none of its files is missing."""
    names = [file.name for file in files_of(prefix)]
    shards = [found for name in names if (found := V1_SHARD.search(name))]
    if names == [f"{prefix.name}.index"]:
        missing = (
            f"it has its index but no data shard, which holds the values. Copy {prefix.name}.data-00000-of-*"
        )
    elif any(map(PART.search, names)) and f"{prefix.name}.index" not in names:
        missing = f"it lacks its index. Copy {prefix.name}.index"
    elif shards and len(shards) < min(int(shard[2]) for shard in shards):
        missing = "some of its shards are missing. Copy all of them"
    else:
        return prefix
    raise ModelError(f"Checkpoint {prefix} is incomplete: {missing} into the same folder.")
