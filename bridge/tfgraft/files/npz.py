"""Arrays as an `.npz` file that loads without pickle."""

import io
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np


def npz_bytes(arrays: Mapping[str, Any]) -> bytes:
    """Unlike `np.savez`, this takes any name as a key, `file` included."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, value in arrays.items():
            plain = np.array(value.tolist()) if value.dtype.kind == "O" else value
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                plain = plain.astype("f4") if plain.dtype.name == "bfloat16" else plain
                np.save(member, plain, allow_pickle=False)
    return buffer.getvalue()
