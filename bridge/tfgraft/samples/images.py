"""Turns an image file into a model's input."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from tfgraft.errors import RequestError
from tfgraft.request.recipe import Pixels, Recipe
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")


def image_port(ports: Sequence[Port]) -> Port:
    if len(ports) != 1 or ports[0].shape is None or len(ports[0].shape) not in (3, 4):
        raise RequestError("Images fit only a model with one image input. Give the samples as an .npz file.")
    return ports[0]


def apply_pixels(image: Array, pixels: Pixels) -> Array:
    """For channels-last values from 0 to 255."""
    image = image[..., ::-1] if pixels.reverse_channels else image
    return np.asarray((image.astype("f4") - np.array(pixels.mean, "f4")) * np.array(pixels.scale, "f4"))


def read_image(file: Path | IO[bytes], port: Port, recipe: Recipe) -> Array:
    from PIL import Image, ImageOps

    dims = list((port.shape or ())[-3:])
    is_first = dims[0] in (1, 3, 4) and dims[2] not in (1, 3, 4) and len(port.shape or ()) == 4
    *size, channels = dims[1:] + dims[:1] if is_first else dims
    try:
        with Image.open(file) as opened:
            image = ImageOps.exif_transpose(opened).convert({1: "L", 4: "RGBA"}.get(channels, "RGB"))  # type: ignore[arg-type]
    except Image.DecompressionBombError as error:
        raise ValueError(str(error)) from error
    given = recipe.image_size or (image.height, image.width)
    height, width = (dim if isinstance(dim, int) else other for dim, other in zip(size, given, strict=True))
    values = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(height, width, -1)
    if port.dtype.startswith("float"):
        values = apply_pixels(values, recipe.pixels or Pixels())
    elif recipe.pixels and recipe.pixels.reverse_channels:
        values = values[..., ::-1]
    return values.transpose(2, 0, 1) if is_first else values
