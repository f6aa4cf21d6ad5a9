"""Change the layout of a whole connected region of nodes, if that leaves fewer Transposes.

Conv -> T -> Relu -+-> T -> Conv -> T -> Add -> T -> Conv      Conv -> Relu -+-> Conv -> Add -> Conv
                   +----------------------^                =>                +------------^
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.simplify.layout.flip import (
    FLIPPABLE,
    accepts,
    data_inputs,
    flip,
    layout_rank,
    output_perm,
)
from tfgraft_passes.simplify.layout.transposes import compose, moves_data
from tfgraft_passes.tensors import Shape, inverse, perm_of

Region = dict[int, gs.Node]
_COPY = 100  # the cost of a Transpose, where one that is only a reshape costs 1
_CANDIDATES = 3


@rule(*FLIPPABLE)
def flip_regions(node: gs.Node, editor: Editor) -> bool:
    """The first node of a region decides for all of them."""
    if ("layout", id(node)) not in editor.notes:
        if layout_rank(node) is None:
            return False
        region = _region(node, editor)
        best = _best_perm(region, editor)
        editor.notes |= {("layout", key): (member, best) for key, member in region.items()}
    perm = editor.notes["layout", id(node)][1]
    if perm is None or layout_rank(node) != len(perm):
        return False
    flipped = flip(node, perm, editor)
    editor.notes["layout", id(flipped)] = (flipped, None)
    return True


def _passes_layout_on(node: gs.Node) -> bool:
    return bool(node.attrs.get("keepdims", 1))


def _in_layout(node: gs.Node) -> list[gs.Tensor]:
    return data_inputs(node) + (list(node.outputs) if _passes_layout_on(node) else [])


def _region(start: gs.Node, editor: Editor) -> Region:
    rank = layout_rank(start)
    region, pending, seen = {id(start): start}, [start], set()
    while pending:
        node = pending.pop()
        for tensor in _in_layout(node):
            if id(tensor) in seen:
                continue
            seen.add(id(tensor))
            maker = editor.producer(tensor)
            for other in [*editor.readers(tensor), *([maker] if maker else [])]:
                if id(other) in region or ("layout", id(other)) in editor.notes or not editor.is_local(other):
                    continue
                if layout_rank(other) == rank and any(t is tensor for t in _in_layout(other)):
                    region[id(other)] = other
                    pending.append(other)
    return region


def _borders(region: Region, editor: Editor) -> tuple[list[gs.Tensor], list[gs.Tensor]]:
    """The tensors that come into the region, and those that it makes."""
    made = {id(t): t for node in region.values() if _passes_layout_on(node) for t in node.outputs}
    read = {id(t): t for node in region.values() for t in data_inputs(node) if id(t) not in made}
    return list(read.values()), list(made.values())


def _best_perm(region: Region, editor: Editor) -> list[int] | None:
    entering, made = _borders(region, editor)
    before = (editor.producer(tensor, "Transpose") for tensor in entering)
    after = (node for tensor in made for node in editor.readers(tensor) if node.op == "Transpose")
    votes = Counter(tuple(perm_of(node) or ()) for node in before if node is not None)
    votes.update(tuple(inverse(perm_of(node) or ())) for node in after)
    best, most = None, 0
    for perm, _ in votes.most_common(_CANDIDATES):
        if perm and all(accepts(node, perm) for node in region.values()):
            saved = sum(_savings(region, entering, made, list(perm), editor))
            if saved > most:
                best, most = list(perm), saved
    return best


def _cost(shape: Shape | None, perm: Sequence[int]) -> int:
    if list(perm) == sorted(perm):
        return 0
    return _COPY if moves_data(shape, perm) else 1


def _savings(
    region: Region, entering: list[gs.Tensor], made: list[gs.Tensor], perm: list[int], editor: Editor
) -> Iterator[int]:
    """The cost of each Transpose that flipping removes, and minus that of each that it adds."""
    back = inverse(perm)

    def outside(tensor: gs.Tensor) -> list[gs.Node]:
        return [n for n in editor.readers(tensor) if id(n) not in region and n.op != "Shape"]

    for tensor in entering:
        transpose = editor.producer(tensor, "Transpose")
        first = transpose and perm_of(transpose)
        if transpose is None or not first:
            yield -_cost(tensor.shape, back)
            continue
        yield -_cost(transpose.inputs[0].shape, compose(first, back))
        if not outside(tensor) and not editor.is_result(tensor):
            yield _cost(transpose.inputs[0].shape, first)
    for tensor in made:
        flipped = tensor.shape and [tensor.shape[axis] for axis in back]
        needed_as_it_was = editor.is_result(tensor)
        for reader in outside(tensor):
            then = perm_of(reader) if reader.op == "Transpose" and editor.is_local(reader) else None
            if then is None:
                needed_as_it_was = True
            else:
                yield _cost(tensor.shape, then) - _cost(flipped, compose(perm, then))
        if needed_as_it_was:
            yield -_cost(flipped, perm)
    for node in region.values():
        if not _passes_layout_on(node):
            yield -_cost(None, output_perm(node, perm))
