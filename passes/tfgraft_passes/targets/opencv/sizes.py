"""OpenCV 4 works out Shape as it reads a file, when free sizes are not known yet. These rules do without it."""

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Step, rule
from tfgraft_passes.graphs import subgraphs
from tfgraft_passes.op_kinds import BROADCASTING, RESHAPES
from tfgraft_passes.simplify.reshapes import reshape_target
from tfgraft_passes.targets.spellings import cast
from tfgraft_passes.tensors import Dim, ints, is_float32, operand, same_dims, scalar_of, value_of


def data_tensors(graph: gs.Graph) -> set[str]:
    """The names of the tensors that depend on the inputs' values, and not only on their sizes."""
    data = {tensor.name for tensor in graph.inputs}
    for node in graph.nodes:
        if subgraphs(node) or (node.op not in ("Shape", "Size") and any(x.name in data for x in node.inputs)):
            data.update(x.name for x in node.outputs if x.name)
    return data


@rule("Equal")
def assume_not_empty(node: gs.Node, editor: Editor) -> bool:
    """OpenCV takes no empty tensor, so what guards against one can go."""
    size = editor.shapes.value(node.inputs[0])
    if size is None or not size.size or scalar_of(node.inputs[1]) != 0:
        return False
    if not all(isinstance(dim, str) for dim in size.ravel()):
        return False
    editor.replace_with_value(node.outputs[0], np.zeros(node.outputs[0].shape, bool))
    return True


@rule("Gather")
def drop_full_gather(node: gs.Node, editor: Editor) -> bool:
    """Gather(x, Range(size of that axis)) -> x."""
    source, places = node.inputs[0], editor.producer(node.inputs[1], "Range")
    if places is None or not source.shape or [*map(scalar_of, places.inputs[::2])] != [0, 1]:
        return False
    count = editor.shapes.value(places.inputs[1])
    is_whole = count is not None and same_dims([count.item()], [source.shape[node.attrs.get("axis", 0)]])
    return is_whole and editor.replace(node.outputs[0], source)


@rule(*RESHAPES)
def reshape_to_constant(node: gs.Node, editor: Editor) -> bool:
    """OpenCV 4 turns Squeeze and Unsqueeze into a Reshape with the sizes that it saw on reading."""
    source, target = node.inputs[0], value_of(operand(node, 1))
    if node.op == "Reshape" and target is not None and "allowzero" not in node.attrs:
        return False
    if editor.shapes.value(source) is not None or not node.outputs[0].shape:
        return False
    target = reshape_target(source.shape, node.outputs[0].shape, never_empty=True)
    return target is not None and editor.become(node, "Reshape", source, target)


@rule(*BROADCASTING)
def broadcast_implicitly(node: gs.Node, editor: Editor) -> bool:
    """x + Expand(y, Shape(x)) -> x + y."""
    for index, tensor in enumerate(node.inputs):
        if (expand := editor.producer(tensor, "Expand")) is None:
            continue
        others = [*node.inputs[:index], *node.inputs[index + 1 :]]
        if any(same_dims(other.shape, node.outputs[0].shape) for other in others):
            return editor.set_inputs(node, *others[:index], expand.inputs[0], *others[index:])
    return False


@rule("Expand", "Tile")
def repeat_by_adding_zeros(node: gs.Node, editor: Editor) -> bool:
    """Their own kernels go wrong, and take no size that is computed."""
    source, after = node.inputs[0], node.outputs[0].shape
    if not is_float32(source) or source.shape is None or not after:
        return False
    before = [1] * (len(after) - len(source.shape)) + list(source.shape)
    if any(old not in (1, new) for old, new in zip(before, after, strict=True)):
        return False
    step, grown = (
        editor.stepper(node),
        [new if old == 1 else 1 for old, new in zip(before, after, strict=True)],
    )
    free = {
        axis: _input_axis(editor.graph, dim) for axis, dim in enumerate(grown) if not isinstance(dim, int)
    }
    if None in free.values():
        return False
    total = source
    for axis, found in free.items():
        assert found is not None
        shape = ints(-1 if other == axis else 1 for other in range(len(after)))
        total = step("Add", total, step("Reshape", _zeros_along(step, *found), shape))
    zeros = np.zeros([1 if axis in free else dim for axis, dim in enumerate(grown)], np.float32)
    return editor.become(node, "Sum", total, zeros)  # an Add of zeros would be taken for a no-op


def _input_axis(graph: gs.Graph, dim: Dim) -> tuple[gs.Tensor, int] | None:
    return next(((x, list(x.shape).index(dim)) for x in graph.inputs if dim in (x.shape or ())), None)


def _zeros_along(step: Step, tensor: gs.Tensor, axis: int) -> gs.Tensor:
    """One zero for each place on an axis of `tensor`, even where that holds NaN."""
    if others := [other for other in range(len(tensor.shape)) if other != axis]:
        tensor = step("Slice", tensor, ints([0] * len(others)), ints([1] * len(others)), ints(others))
    tensor = cast(step, tensor, np.float32)
    return cast(step, step("Less", tensor, tensor), np.float32)


RULES = (broadcast_implicitly, repeat_by_adding_zeros, reshape_to_constant)
