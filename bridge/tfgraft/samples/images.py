"""Turns an image file into a model's input."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from tfgraft.errors import RequestError, quoted, some
from tfgraft.request.recipe import Pixels, Recipe
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array
from tfgraft.samples.piece import Piece

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8")
# How Pillow describes the 16-bit colour data that it would cut to 8 bits.
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16[BLN]|'RGB', 65535")


def image_port(ports: Sequence[Port]) -> Port:
    fitting = [port for port in ports if len(port.shape or ()) in (3, 4)]
    if len(ports) == len(fitting) == 1:
        return ports[0]
    others = [port.name for port in ports if port not in fitting[:1]]
    pin = f"Pin {some(others)} with --set NAME=VALUE, or give" if len(fitting) == 1 else "Give"
    raise RequestError(f"Images fit only a model with one image input. {pin} the samples as an .npz file.")


def apply_pixels(image: Array, pixels: Pixels) -> Array:
    """For channels-last values."""
    image = image[..., ::-1] if pixels.reverse_channels else image
    return np.asarray((image.astype("f4") - np.array(pixels.mean, "f4")) * np.array(pixels.scale, "f4"))


def as_input(image: Array, port: Port, recipe: Recipe) -> Array:
    pixels = recipe.pixels or Pixels()
    if "float" in port.dtype:
        return apply_pixels(image, pixels)
    return image[..., ::-1] if pixels.reverse_channels else image


def _lacks_channels(port: Port) -> bool:
    """Whether it takes a batch of grey images, as `[batch, height, width]`."""
    shape = port.shape or ()
    return len(shape) == 3 and isinstance(shape[2], int) and shape[2] not in (1, 3, 4)


def _layout(port: Port) -> tuple[list[int | None], int | None, bool]:
    """The height and width, the channels, and whether those come first."""
    dims = [dim if isinstance(dim, int) else None for dim in (port.shape or (None,))[-3:]]
    if _lacks_channels(port):
        return dims[1:], 1, False
    is_first = dims[0] in (1, 3, 4) and dims[-1] not in (1, 3, 4) and len(port.shape or ()) == 4
    return (dims[1:], dims[0], True) if is_first else (dims[:-1], dims[-1], False)


def check_image_options(piece: Piece, recipe: Recipe) -> None:
    pixels, layouts = recipe.pixels or Pixels(), [_layout(port) for port in piece.images]
    takes_floats = any("float" in port.dtype for port in piece.images)
    for flag, is_given, has_effect, cause in (
        ("--mean", any(pixels.mean), takes_floats, "takes integers"),
        ("--scale", set(pixels.scale) != {1}, takes_floats, "takes integers"),
        ("--bgr", pixels.reverse_channels, any(x[1] != 1 for x in layouts), "takes one channel"),
        ("--image-size", recipe.image_size, any(None in x[0] for x in layouts), "fixes the size"),
    ):
        if is_given and not has_effect:
            why = (
                f"the model {cause}"
                if layouts
                else "it is not an image file, so its values are used as they are"
            )
            raise RequestError(f"{flag} has no effect on {piece.name}: {why}. Leave out {quoted(flag)}.")


def read_image(file: Path | IO[bytes], port: Port, recipe: Recipe) -> Array:
    """A 16-bit, 32-bit or float image keeps its stored values."""
    from PIL import Image, ImageOps

    size, channels, is_first = _layout(port)
    try:
        with Image.open(file) as opened:
            if _DEEP_COLOUR.search(str(opened.tile)):
                where = file if isinstance(file, Path) else "An image in the records"
                raise RequestError(
                    f"{where} has 16-bit colour, which would lose levels. Give it as an .npy file."
                )
            image = ImageOps.exif_transpose(opened)
    except Image.DecompressionBombError as error:
        raise ValueError(str(error)) from error
    if is_deep := image.mode.startswith(("I", "F")):
        image = Image.fromarray(np.asarray(image).astype("f4" if image.mode == "F" else "i4"))
    else:
        image = image.convert({1: "L", 4: "RGBA"}.get(channels or 3, "RGB"))
    given = recipe.image_size or (image.height, image.width)
    height, width = (dim or other for dim, other in zip(size, given, strict=True))
    values = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(height, width, -1)
    values = as_input(values.repeat(3, -1) if is_deep and channels != 1 else values, port, recipe)
    return values[..., 0] if _lacks_channels(port) else values.transpose(2, 0, 1) if is_first else values
