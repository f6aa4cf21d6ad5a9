"""Single ops that OpenVINO reads differently from the ONNX specification, or runs slowly."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.evaluate import evaluate
from tfgraft_passes.simplify.fuse.algebra import close
from tfgraft_passes.simplify.gathered_resize import gather_pixels
from tfgraft_passes.surgery.swap_resize import GRID
from tfgraft_passes.targets.spellings import gather_instead_of_compressing
from tfgraft_passes.tensors import Array, axes_of, dtype_of, ints, is_float32, operand, value_of

_FAR = 2**30  # past any axis, and still within the 32 bits that OpenVINO computes in
# For these, an empty input means one that is left out.
_EMPTY_IS_ABSENT = ("Resize", "Reshape", "Expand", "ConstantOfShape", "Reduce", "Squeeze")


@rule()
def compute_empty_constants(node: gs.Node, editor: Editor) -> bool:
    """OpenVINO reads a constant of no elements as a scalar."""
    empty = [(value := value_of(tensor)) is not None and value.size == 0 for tensor in node.inputs]
    if not any(empty) or node.op.startswith(_EMPTY_IS_ABSENT):
        return False
    step = editor.stepper(node)
    inputs = [
        step("Slice", np.zeros(np.maximum(t.shape, 1), t.dtype), ints([0] * len(t.shape)), ints(t.shape))
        if is_empty
        else t
        for t, is_empty in zip(node.inputs, empty, strict=True)
    ]
    return editor.set_inputs(node, *inputs)


@rule("Cast")
def compare_instead_of_casting(node: gs.Node, editor: Editor) -> bool:
    """A Cast to bool of a later output of a node, such as a Split, silently reads its first output."""
    source, dtype = node.inputs[0], dtype_of(node.inputs[0])
    maker = editor.producer(source)
    if maker is None or maker.outputs[0] is source or dtype is None or dtype_of(node.outputs[0]) != np.bool_:
        return False
    return editor.become(node, "Not", editor.stepper(node)("Equal", source, np.zeros((), dtype)))


@rule("HardSigmoid")
def spell_out_hard_sigmoid(node: gs.Node, editor: Editor) -> bool:
    """OpenVINO fuses this arithmetic into the convolution before it, but runs HardSigmoid by itself."""
    alpha, beta, step = node.attrs.get("alpha", 0.2), node.attrs.get("beta", 0.5), editor.stepper(node)
    if not is_float32(node.inputs[0]) or not close(alpha, 1 / 6) or beta != 0.5:
        return False
    return editor.become(node, "Mul", step("Clip", step("Add", node.inputs[0], 3), 0, 6), np.float32(1 / 6))


@rule("DFT")
def transform_in_float32(node: gs.Node, editor: Editor) -> bool:
    """OpenVINO rejects a DFT of float64, a type that it computes in float32 anyway."""
    if dtype_of(node.inputs[0]) != np.float64:
        return False
    signal = editor.stepper(node)("Cast", node.inputs[0], to=onnx.TensorProto.FLOAT)
    twin = editor.add_twin(node, [signal, *node.inputs[1:]], "float32")
    return editor.forward(node, twin, "Cast", to=onnx.TensorProto.DOUBLE)


@rule("IsNaN", "IsInf")
def compare_instead_of_classifying(node: gs.Node, editor: Editor) -> bool:
    """When OpenVINO fuses these with their neighbours, they silently overwrite their input."""
    [source], step, dtype = node.inputs, editor.stepper(node), dtype_of(node.inputs[0])
    if node.op == "IsNaN":
        return editor.become(node, "Not", step("Equal", source, source))
    below, above = (
        step("Equal", source, np.array(limit if node.attrs.get(f"detect_{side}", 1) else np.nan, dtype))
        for side, limit in (("negative", -np.inf), ("positive", np.inf))
    )
    return editor.become(node, "Or", below, above)


@rule("Slice")
def gather_instead_of_reversing(node: gs.Node, editor: Editor) -> bool:
    """OpenVINO bounds a reversed dynamic axis by nearly 2**63. Cast to int32, that makes later slices empty."""
    starts, ends, steps = (value_of(operand(node, index)) for index in (1, 2, 4))
    source = node.inputs[0]
    if starts is None or ends is None or steps is None or source.shape is None:
        return False
    axes = axes_of(node, len(source.shape), 3) if operand(node, 3) else list(range(len(steps)))
    backwards = [i for i, x in enumerate(axes or ()) if steps[i] < 0 and isinstance(source.shape[x], str)]
    if axes is None or not backwards:
        return False
    step, index = editor.stepper(node), backwards[0]
    size = step("Gather", step("Shape", source), np.int64(axes[index]))

    def bound(number: int, lowest: int) -> gs.Tensor:
        near = np.int64(np.clip(number, -_FAR, _FAR))
        position = step("Add", size, near) if number < 0 else near
        return step("Min", step("Max", position, np.int64(lowest)), step("Sub", size, np.int64(1)))

    taken = step("Range", bound(starts[index], 0), bound(ends[index], -1), np.int64(steps[index]))
    rest = [np.delete(ints(part), index) for part in (starts, ends, axes, steps)]
    source = step("Slice", source, *rest) if len(axes) > 1 else source
    return editor.become(node, "Gather", source, taken, axis=axes[index])


def _widened(tensor: gs.Tensor, editor: Editor) -> Array | None:
    """The value of a constant, or of weights that are made from smaller ones."""
    if (maker := editor.producer(tensor, "DequantizeLinear", "Cast", "Mul")) is None:
        return value_of(tensor)
    inputs = [_widened(x, editor) for x in maker.inputs]
    values = evaluate(maker, inputs, editor.opset) if all(x is not None for x in inputs) else None
    return values[0] if values else None


@rule("Conv")
def widen_pointwise_kernel(node: gs.Node, editor: Editor) -> bool:
    """With int8 weights it becomes a MatMul, and whatever moved the axes before it is taken for a change of layout."""
    x, kernel, *bias = node.inputs
    is_moved = editor.producer(x, "Reshape", "Transpose", "Squeeze", "Unsqueeze") and editor.producer(kernel)
    value = _widened(kernel, editor) if is_moved else None
    return value is not None and value.shape[2:] == (1, 1) and editor.set_inputs(node, x, value, *bias)


RULES = (
    widen_pointwise_kernel,
    gather_instead_of_reversing,
    compare_instead_of_classifying,
    gather_instead_of_compressing,  # its result has an unknown rank, which the CPU plugin rejects
    transform_in_float32,
    compare_instead_of_casting,
    spell_out_hard_sigmoid,
)


@rule("Resize")
def resize_by_gathering(node: gs.Node, editor: Editor) -> bool:
    """OpenVINO ignores `exclude_outside` and `antialias`, and rejects `tf_crop_and_resize`."""
    attrs = node.attrs
    is_misread = attrs.get("mode", "nearest") != "nearest" and (
        attrs.get("exclude_outside") or attrs.get("antialias")
    )
    return bool(is_misread or attrs.get(GRID) == "tf_crop_and_resize") and gather_pixels(node, editor)
