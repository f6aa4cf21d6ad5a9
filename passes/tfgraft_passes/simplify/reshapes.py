"""Replace shape arithmetic by constant targets, and chains of reshapes by one."""

import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.op_kinds import REDUCTIONS, RESHAPES
from tfgraft_passes.origins import swap_names
from tfgraft_passes.simplify.layout.transposes import moves_data
from tfgraft_passes.tensors import Array, Shape, axes_of, constant_operand, ints, perm_of, rank_of, same_dims


def reshape_target(source: Shape | None, result: Shape | None, never_empty: bool = False) -> Array | None:
    """A constant that reshapes `source` to `result`: 0 copies a dimension and -1 takes the rest."""
    if result is None or 0 in result:
        return None
    copied = [*(source or ()), *[None] * len(result)]
    target = [
        dim if isinstance(dim, int) else 0 if dim is not None and dim == copied[axis] else -1
        for axis, dim in enumerate(result)
    ]
    # When a copied dimension is empty, no size for -1 can be worked out.
    is_ambiguous = -1 in target and 0 in target and not never_empty
    return None if is_ambiguous or target.count(-1) > 1 else ints(target)


def _takes_the_rest(node: gs.Node, editor: Editor) -> bool:
    target = editor.shapes.value(node.inputs[1]) if node.op == "Reshape" else None
    return target is not None and -1 in target.tolist()


@rule("Reshape")
def make_target_constant(node: gs.Node, editor: Editor) -> bool:
    """Reshape(x, Concat(Shape(x)[:2], [12, 64])) -> Reshape(x, [0, 0, 12, 64])."""
    if isinstance(node.inputs[1], gs.Constant):
        return False
    target = reshape_target(node.inputs[0].shape, node.outputs[0].shape, _takes_the_rest(node, editor))
    return target is not None and editor.become(node, "Reshape", node.inputs[0], target)


@rule(*RESHAPES)
def cancel_reshapes(node: gs.Node, editor: Editor) -> bool:
    """Unsqueeze(Squeeze(x)) -> x, and any other pair that restores the shape."""
    inner = editor.producer(node.inputs[0], *RESHAPES)
    if inner is None or not same_dims(inner.inputs[0].shape, node.outputs[0].shape):
        return False
    return editor.replace(node.outputs[0], inner.inputs[0])


@rule(*RESHAPES)
def merge_reshapes(node: gs.Node, editor: Editor) -> bool:
    """Reshape(Reshape(x)) -> Reshape(x)."""
    inner = editor.producer(node.inputs[0], *RESHAPES)
    if inner is None:
        return False
    target = reshape_target(inner.inputs[0].shape, node.outputs[0].shape, _takes_the_rest(node, editor))
    return target is not None and editor.become(node, "Reshape", inner.inputs[0], target)


@rule("Reshape")
def skip_inner_reshape(node: gs.Node, editor: Editor) -> bool:
    """Reshape(Reshape(x), target) -> Reshape(x, target), for a target that copies no dimension."""
    inner = editor.producer(node.inputs[0], *RESHAPES) if node.attrs.get("allowzero") else None
    return inner is not None and editor.set_inputs(node, inner.inputs[0], node.inputs[1])


@rule("Transpose")
def reshape_for_transpose(node: gs.Node, editor: Editor) -> bool:
    """A Transpose that only moves axes of size one -> Reshape."""
    source, perm = node.inputs[0], perm_of(node)
    if perm is None or source.shape is None or moves_data(source.shape, perm):
        return False
    target = reshape_target(source.shape, node.outputs[0].shape)
    return target is not None and editor.become(node, "Reshape", source, target)


@rule(*RESHAPES)
def keep_reduced_axes(node: gs.Node, editor: Editor) -> bool:
    """Unsqueeze(Reduce(x, keepdims=0)) -> Reduce(x, keepdims=1)."""
    reduce = editor.private(node.inputs[0], *REDUCTIONS)
    if reduce is None or reduce.attrs.get("keepdims", 1):
        return False
    shape = reduce.inputs[0].shape
    axes = axes_of(reduce, rank_of(reduce.inputs[0]) or 0)
    if axes is None:
        return False
    if not same_dims([1 if axis in axes else dim for axis, dim in enumerate(shape)], node.outputs[0].shape):
        return False
    swap_names(node, reduce)
    return editor.become(node, reduce.op, *reduce.inputs, **{**reduce.attrs, "keepdims": 1})


@rule("Reshape")
def multiply_without_flattening(node: gs.Node, editor: Editor) -> bool:
    """Reshape(MatMul(Reshape(x, [-1, k]), w) + b, [..., n]) -> MatMul(x, w) + b, with or without the bias."""
    add = editor.private(node.inputs[0], "Add")
    product, bias = (add and constant_operand(add)) or (node.inputs[0], None)
    matmul = editor.private(product, "MatMul")
    flatten = matmul and editor.producer(matmul.inputs[0], *RESHAPES)
    if matmul is None or flatten is None:
        return False
    source, weights = flatten.inputs[0], matmul.inputs[1]
    if not source.shape or rank_of(weights) != 2 or source.shape[-1] != weights.shape[0]:
        return False
    if not same_dims([*source.shape[:-1], weights.shape[1]], node.outputs[0].shape):
        return False
    if add is None or bias is None:
        swap_names(node, matmul)
        return editor.become(node, "MatMul", source, weights)
    if bias.size != weights.shape[1] or bias.shape[-1:] != (bias.size,):
        return False
    name = f"{node.name}__unbiased"
    unflattened = editor.add_node("MatMul", name, [source, weights], {}, [name])
    swap_names(unflattened, matmul)
    swap_names(node, add)
    return editor.become(node, "Add", unflattened.outputs[0], bias.ravel())


EARLY = (multiply_without_flattening, make_target_constant, cancel_reshapes)
LATE = (cancel_reshapes, reshape_for_transpose, merge_reshapes, keep_reduced_axes)
