"""Einsum -> MatMul between Transposes: the form in which runtimes recognise attention and int8 layers."""

import string

import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.origins import swap_names
from tfgraft_passes.simplify.reshapes import reshape_target
from tfgraft_passes.tensors import Dim, Shape, is_float, rank_of, same_dims


def _labels(node: gs.Node) -> tuple[str, str, str] | None:
    """The labels of both operands and of the result, with any ellipsis written out."""
    equation = node.attrs["equation"].replace(" ", "")
    ranks = [rank_of(tensor) for tensor in (*node.inputs, *node.outputs)]
    terms = equation.replace("->", ",").split(",")
    if "->" not in equation or len(terms) != 3:
        return None
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    spelled = []
    for term, rank in zip(terms, ranks, strict=True):
        if rank is None:
            return None
        term = term.replace("...", spare[: max(rank - len(term) + 3, 0)][::-1])
        if len(set(term)) != rank or len(term) != rank:
            return None
        spelled.append(term)
    left, right, result = spelled
    # A label that one operand sums by itself is no part of a matrix product.
    return (left, right, result) if set(left) ^ set(right) <= set(result) else None


@rule("Einsum")
def einsum_to_matmul(node: gs.Node, editor: Editor) -> bool:
    """Arrange the operands as [batch, rows, sum] and [batch, sum, columns], and multiply them."""
    labels = _labels(node) if is_float(node.outputs[0]) else None
    if labels is None:
        return False
    left, right, result = labels
    first, second = node.inputs
    free = [label for label in result if (label in left) != (label in right)]
    if isinstance(first, gs.Constant) or (isinstance(second, gs.Variable) and free and free[0] in right):
        left, right, first, second = right, left, second, first
    batch = [label for label in result if label in left and label in right]
    rows, columns = ([label for label in free if label in side] for side in (left, right))
    summed = [label for label in left if label not in result]
    of_left, of_right = dict(zip(left, first.shape, strict=True)), dict(zip(right, second.shape, strict=True))
    if not summed or any((of_left[label] == 1) != (of_right[label] == 1) for label in summed):
        return False

    def sizes(known: dict[str, Dim], *groups: list[str]) -> list[Dim]:
        return [editor.shapes.dims.product(known[label] for label in group) for group in groups]

    each = [[label] for label in batch]
    # Without batch axes, MatMul takes any number of row axes as they are.
    row_groups = [rows] if batch or not rows else [[label] for label in rows]
    of_result = dict(zip(result, node.outputs[0].shape, strict=True))
    left_order, right_order, order = batch + rows + summed, batch + summed + columns, batch + rows + columns
    steps: list[tuple[Shape, Shape]] = [
        ([of_left[label] for label in left_order], sizes(of_left, *each, *row_groups, summed)),
        ([of_right[label] for label in right_order], sizes(of_right, *each, summed, columns)),
        (sizes(of_result, *each, *row_groups, columns), [of_result[label] for label in order]),
    ]
    if any(not same_dims(*step) and reshape_target(*step) is None for step in steps):
        return False

    def reshaped(tensor: gs.Tensor, step: tuple[Shape, Shape]) -> gs.Tensor:
        if same_dims(*step):
            return tensor
        return editor.add("Reshape", f"{node.name}__reshape", tensor, reshape_target(*step))

    operands = [
        reshaped(editor.transpose(f"{node.name}__transpose", tensor, [*map(term.index, wanted)]), step)
        for tensor, term, wanted, step in (
            (first, left, left_order, steps[0]),
            (second, right, right_order, steps[1]),
        )
    ]
    matmul = editor.add_node("MatMul", f"{node.name}__result", operands, {}, [f"{node.name}__product"])
    product = reshaped(matmul.outputs[0], steps[2])
    swap_names(matmul, node)
    return editor.become(node, "Transpose", product, perm=[*map(order.index, result)])
