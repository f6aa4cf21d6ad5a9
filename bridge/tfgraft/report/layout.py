"""Places the boxes of one scope, and routes the arrows between them. Graphviz sees numbers only, never a name."""

from functools import lru_cache
from typing import NamedTuple

import pygraphviz

_POINTS_PER_INCH = 72
# The last three bound the rounds that dot spends on a neater picture.
_SETTINGS = "nodesep=0.28; ranksep=0.36; nslimit=8; nslimit1=8; mclimit=0.5"
_MAIN_WEIGHT = 8  # keeps the path of the data straight

Size = tuple[int, int]


class Arrow(NamedTuple):
    """From one box to another, by their places in the scope. The data's path is made of the main ones."""

    start: int
    end: int
    is_main: bool


class Layout(NamedTuple):
    """In pixels, from the top left. A curve is the points of a cubic Bezier spline."""

    size: Size
    centres: list[Size]
    curves: list[tuple[Arrow, list[Size]]]


def rows_crossed(arrows: list[Arrow]) -> int:
    """What dot's time grows with: it adds a node wherever an arrow passes a row."""
    rows: dict[int, int] = {}
    for start, end, _ in sorted(arrows):
        if start < end:
            rows[end] = max(rows.get(end, 0), rows.get(start, 0) + 1)
    return sum(abs(rows.get(end, 0) - rows.get(start, 0)) or 1 for start, end, _ in arrows)


@lru_cache(256)  # a model repeats its layers
def lay_out(sizes: tuple[Size, ...], arrows: tuple[Arrow, ...]) -> Layout:
    """The first box goes above all others, and the last below."""
    lines = [_SETTINGS, 'node [shape=box, fixedsize=true, label=""]', "edge [arrowhead=none]"]
    lines += [
        f"{i} [width={width / _POINTS_PER_INCH:.3f}, height={height / _POINTS_PER_INCH:.3f}]"
        for i, (width, height) in enumerate(sizes)
    ]
    nearest = {x.end: x for x in sorted(arrows) if x.is_main}
    lines += [
        f"{x.start} -> {x.end} [weight={_MAIN_WEIGHT if nearest.get(x.end) == x else 1}]" for x in arrows
    ]
    lines += ["{rank=source; 0}", f"{{rank=sink; {len(sizes) - 1}}}"]
    graph = pygraphviz.AGraph(string="digraph {" + "\n".join(lines) + "}")
    plain = graph.draw(format="plain", prog="dot").decode().replace("\r", "").replace("\\\n", "")
    (_, _, width, height), *rows = map(str.split, plain.splitlines())

    def point(x: str, y: str) -> Size:
        return round(float(x) * _POINTS_PER_INCH), round((float(height) - float(y)) * _POINTS_PER_INCH)

    centres = {int(row[1]): point(row[2], row[3]) for row in rows if row[0] == "node"}
    by_ends, curves = {(str(x.start), str(x.end)): x for x in arrows}, []
    for _, start, end, count, *numbers in (row for row in rows if row[0] == "edge"):
        curves.append((by_ends[start, end], [*map(point, numbers[::2], numbers[1::2][: int(count)])]))
    return Layout(point(width, "0"), [centres[i] for i in range(len(sizes))], curves)
