"""How the flags that were typed become a recipe's options."""

from typing import Any

from tfgraft.errors import RequestError
from tfgraft.request.notation import parse_pair, parse_value

_NOT_IN_RECIPES = {"model", "models", "converted", "names", "recipe", "save_recipe", "json", "verbose", "npz"}
_NOT_IN_RECIPES |= {"tensors"}


def recipe_options(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, as the fields of a recipe."""
    given = {key: x for key, x in flags.items() if x not in (None, [], ()) and key not in _NOT_IN_RECIPES}

    def pairs(key: str) -> list[tuple[str, str]]:
        return [parse_pair("--threshold" if key == "thresholds" else f"--{key}", text) for text in given[key]]

    for key in given.keys() & {"rename", "cast", "map", "budget"}:
        given[key] = dict(pairs(key))
    if "set" in given:
        given["set"] = {name: parse_value(value) for name, value in pairs("set")}
    if "bounds" in given:
        given["bounds"] = {name: _two("--bounds", value, "..") for name, value in pairs("bounds")}
    if "image_size" in given:
        given["image_size"] = _two("--image-size", given["image_size"].lower().replace(",", "x"), "x")
    if "thresholds" in given:
        found: dict[str, dict[str, str]] = {}
        for key, value in pairs("thresholds"):
            output, _, measure = key.rpartition(":")
            found.setdefault(output or "*", {})[measure] = value
        given["thresholds"] = found
    pixels: dict[str, Any] = {x: _numbers(f"--{x}", given.pop(x)) for x in ("mean", "scale") if x in given}
    pixels |= {"reverse_channels": True} if given.pop("bgr", False) else {}
    if "image_input" in given:
        given["image_input"] = dict.fromkeys(given["image_input"], pixels)
    elif pixels:
        given["pixels"] = pixels
    return given


def _two(flag: str, text: str, separator: str) -> tuple[int, int]:
    first, _, second = text.partition(separator)
    try:
        return int(first), int(second or first)
    except ValueError:
        raise RequestError(f"Cannot read {flag} {text!r}. Write it as in 1{separator}512.") from None


def _numbers(flag: str, text: str) -> list[float]:
    try:
        fractions = [word.partition("/") for word in text.strip("[]() ").split(",")]
        return [float(above) / float(below or 1) for above, _, below in fractions]
    except (ValueError, ZeroDivisionError):
        raise RequestError(f"Cannot read {flag} {text!r}. Write it as 0.5, or as 1,2,3 by channel.") from None
