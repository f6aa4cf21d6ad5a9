"""Change the interpolation of Resize nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_graphsurgeon as gs

from tfgraft_passes.claims import Resize
from tfgraft_passes.globs import matches
from tfgraft_passes.graphs import walk
from tfgraft_passes.origins import is_helper
from tfgraft_passes.records import Edit, PassError, Skip
from tfgraft_passes.tensors import dtype_of

GRID = "coordinate_transformation_mode"
_MODE_ATTRS = ("nearest_mode", "cubic_coeff_a", "exclude_outside", "antialias")


def resize_sites(graph: gs.Graph) -> list[gs.Node]:
    """Every Resize but those that only help to spell out another op."""
    return [node for node in walk(graph) if node.op == "Resize" and not is_helper(node)]


def grid_of(node: gs.Node) -> str:
    # This grid is specific to nearest; any other mode on it would be shifted.
    return str(node.attrs.get(GRID, "half_pixel")).replace("tf_half_pixel_for_nn", "half_pixel")


@dataclass(frozen=True)
class SwapResize:
    """Resize(nearest) -> Resize(linear), and so on, with TensorFlow's kernel for the same sampling grid.

    `rules` are (glob, mode) pairs; where several match a node, the last one counts.
    """

    rules: Sequence[tuple[str, str]]

    def __call__(self, graph: gs.Graph) -> Iterator[Edit | Skip]:
        sites = resize_sites(graph)
        for glob, _ in self.rules:
            if not any(matches(node.name, glob) for node in sites):
                known = f"Its sites are: {', '.join(x.name for x in sites)}." if sites else "Drop --resize."
                which = "" if glob == "*" else f" that matches {glob!r}"
                raise PassError(f"--resize has nothing to change: the model has no resize op{which}. {known}")
        for node in sites:
            modes = [mode for glob, mode in self.rules if matches(node.name, glob)]
            before, dtype = node.attrs.get("mode", "nearest"), dtype_of(node.inputs[0])
            if not modes:
                continue
            if modes[-1] == before:
                yield Skip(node.name, f"it is {before} already")
            elif dtype is not None and dtype.kind != "f":
                yield Skip(node.name, f"it resizes {dtype} values, which cannot be interpolated")
            else:
                grid = grid_of(node)
                node.attrs = {key: value for key, value in node.attrs.items() if key not in _MODE_ATTRS}
                node.attrs |= resize_attributes(modes[-1], grid)
                claim = Resize(modes[-1], node.outputs[0].name)
                yield Edit("resize", node.name, before, claim.mode, claim=claim)


def resize_attributes(mode: str, grid: str) -> dict[str, Any]:
    """Those with which ONNX's Resize has TensorFlow's kernel."""
    is_keys = "half_pixel" in grid
    nearest = {"nearest_mode": "floor" if grid == "asymmetric" else "round_prefer_ceil"}
    cubic = {"cubic_coeff_a": -0.5 if is_keys else -0.75, "exclude_outside": int(is_keys)}
    return {"mode": mode, GRID: grid, **(nearest if mode == "nearest" else cubic if mode == "cubic" else {})}
