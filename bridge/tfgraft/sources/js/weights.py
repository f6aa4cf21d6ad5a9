"""Decodes the shards for the converter. The judge has a decoder of its own."""

import io
import math
from typing import Any

import numpy as np

from tfgraft.errors import ModelError, gist
from tfgraft.plan import TfjsFiles
from tfgraft.runtimes.arrays import Array

# In the manifest's order, since a name may come twice.
Weights = list[tuple[str, Array]]


def read_weights(files: TfjsFiles, manifest: list[dict[str, Any]]) -> Weights:
    weights = []
    for group, shards in zip(manifest, files.shards, strict=True):
        stream = io.BytesIO(content := b"".join(shard.read_bytes() for shard in shards))
        if content.startswith(b"version https://git-lfs"):
            raise ModelError(
                f"{shards[0]} is a Git LFS pointer, not the weights. Fetch it with `git lfs pull`."
            )
        try:
            weights += [(str(entry["name"]), _decode(entry, stream)) for entry in group["weights"]]
            if stream.tell() < len(content):
                raise ValueError(f"{len(content) - stream.tell():,} bytes are left over")
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise ModelError(
                f"The weights files do not hold what {files.path} lists: {gist(error)} They may be cut short, or "
                "belong to another save. Copy or save the model again."
            ) from None
    return weights


def _take(stream: io.BytesIO, count: int) -> bytes:
    if count < 0 or len(taken := stream.read(count)) < count:
        raise ValueError("they end too early")
    return taken


def _decode(entry: dict[str, Any], stream: io.BytesIO) -> Array:
    shape, grid = entry["shape"], entry.get("quantization", {})
    if entry["dtype"] == "string":
        texts = [_take(stream, int.from_bytes(_take(stream, 4), "little")) for _ in range(math.prod(shape))]
        return np.array(texts, object).reshape(shape)
    stored = np.dtype(grid.get("dtype", entry["dtype"]))
    values = np.frombuffer(_take(stream, math.prod(shape) * stored.itemsize), stored)
    if grid and stored.kind == "u":
        values = values * np.float64(grid["scale"]) + grid["min"]
        values = np.floor(values + 0.5) if entry["dtype"] == "int32" else values
    return values.astype(entry["dtype"], copy=False).reshape(shape)
