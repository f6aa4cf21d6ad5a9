"""Elementwise ops and reductions that OpenCV rejects or computes wrongly."""

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.op_kinds import BROADCASTING, ELEMENTWISE, REDUCTIONS
from tfgraft_passes.simplify.fuse.spell_out import reduced
from tfgraft_passes.targets.spellings import cast, compute_on_both_choices
from tfgraft_passes.tensors import axes_of, dtype_of, ints, is_float, operand, rank_of, value_of, with_rank

_IN_STAGES = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")


@rule("HardSigmoid")
def clip_instead_of_hard_sigmoid(node: gs.Node, editor: Editor) -> bool:
    """OpenCV 4 takes any product with a HardSigmoid for a hard swish, a squeeze-and-excite gate included."""
    step = editor.stepper(node)
    line = step("Add", step("Mul", node.inputs[0], node.attrs.get("alpha", 0.2)), node.attrs.get("beta", 0.5))
    return editor.become(node, "Clip", line, np.float32(0), np.float32(1))


@rule("Softplus")
def keep_softplus_finite(node: gs.Node, editor: Editor) -> bool:
    """OpenCV computes log(1 + exp(x)), which is infinite from 89 on."""
    [x], step = node.inputs, editor.stepper(node)
    if (negated := editor.producer(x, "Neg")) and editor.producer(negated.inputs[0], "Abs"):
        return False
    return editor.become(node, "Add", step("Max", x, 0), step("Softplus", step("Neg", step("Abs", x))))


@rule("MatMul")
def keep_attention_apart(node: gs.Node, editor: Editor) -> bool:
    """OpenCV 5 fuses attention, and then misreads its mask. An Identity hides the pattern."""
    softmax = editor.producer(node.inputs[0], "Softmax")
    if softmax is None or not editor.producer(softmax.inputs[0], "Add", "Where"):
        return False
    return editor.set_inputs(node, editor.stepper(node)("Identity", node.inputs[0]), node.inputs[1])


@rule("And", "Or", "Xor")
def count_flags(node: gs.Node, editor: Editor) -> bool:
    step = editor.stepper(node)
    total = step("Add", *(cast(step, x, np.float32) for x in node.inputs))
    op, bound = {"And": ("Greater", 1.5), "Or": ("Greater", 0.5), "Xor": ("Equal", 1)}[node.op]
    return editor.become(node, op, total, np.float32(bound))


@rule("IsNaN")
def compare_with_itself(node: gs.Node, editor: Editor) -> bool:
    return editor.become(node, "Not", editor.stepper(node)("Equal", node.inputs[0], node.inputs[0]))


@rule("IsInf")
def compare_with_largest(node: gs.Node, editor: Editor) -> bool:
    if not node.attrs.get("detect_negative", 1) or not node.attrs.get("detect_positive", 1):
        return False
    return editor.become(node, "Greater", editor.stepper(node)("Abs", node.inputs[0]), np.finfo("f4").max)


@rule(*REDUCTIONS)
def reduce_one_axis_at_a_time(node: gs.Node, editor: Editor) -> bool:
    """OpenCV 4 mixes up axes that are not the last ones, and crashes when no axis is left."""
    source, step = node.inputs[0], editor.stepper(node)
    if (
        node.op not in _IN_STAGES
        or not (rank := rank_of(source))
        or isinstance(operand(node, 1), gs.Variable)
    ):
        return False
    axes = sorted(axes_of(node, rank) or range(rank))
    is_scalar = len(axes) == rank and not node.attrs.get("keepdims", 1)
    is_plain = len(axes) == 1 or (axes[0] > 0 and axes == list(range(axes[0], rank)))
    if (is_plain and not is_scalar) or (node.op == "ReduceMean" and not is_float(source)):
        return False
    for axis in reversed(axes):
        source = reduced(editor, step, node.op, source, [axis])
    if node.attrs.get("keepdims", 1):
        return editor.become(node, "Identity", source)
    return editor.become(node, "Squeeze", source, ints(axes))


@rule(*ELEMENTWISE)
def keep_axes_of_scalars(node: gs.Node, editor: Editor) -> bool:
    """OpenCV 4 has no scalars, so the result of a full reduction stays a matrix of one element."""
    rank, step = rank_of(node.outputs[0]), editor.stepper(node)
    makers = [editor.producer(x, "Squeeze") if rank_of(x) == 0 else None for x in node.inputs]
    if rank in (None, 1) or not any(x and editor.shapes.value(x.inputs[0]) is None for x in makers):
        return False
    inputs = [
        x if maker is None else step("Reshape", maker.inputs[0], ints([1] * (rank or 2)))
        for x, maker in zip(node.inputs, makers, strict=True)
    ]
    if rank:
        return editor.set_inputs(node, *inputs)
    return editor.forward(node, editor.add_twin(node, inputs, "matrix"), "Squeeze", ints([0, 1]))


@rule("Cast")
def round_before_casting(node: gs.Node, editor: Editor) -> bool:
    """To OpenCV 4 all numbers are floats, and a Cast changes none."""
    [x], step, dtype = node.inputs, editor.stepper(node), dtype_of(node.outputs[0])
    if dtype is None or dtype_of(x) in (None, np.bool_) or editor.shapes.value(x) is not None:
        return False
    if dtype.kind == "b":
        return editor.become(node, "Not", step("Equal", x, np.zeros((), dtype_of(x))))
    if dtype.kind not in "iu" or not is_float(x) or _is_whole(x, editor):
        return False
    return editor.set_inputs(node, step("Mul", step("Sign", x), step("Floor", step("Abs", x))))


def _is_whole(tensor: gs.Tensor, editor: Editor) -> bool:
    if (value := value_of(tensor)) is not None:
        return not (value % 1).any()
    if maker := editor.producer(tensor, "Add", "Clip", "Mul", "Sub"):
        return all(_is_whole(x, editor) for x in maker.inputs if x.name)
    return editor.producer(tensor, "Ceil", "Floor", "Round", "Sign") is not None


@rule("BatchNormalization")
def spell_out_batch_norm(node: gs.Node, editor: Editor) -> bool:
    """OpenCV 4 takes only constant statistics."""
    (x, *vectors), step = node.inputs, editor.stepper(node)
    if all(isinstance(vector, gs.Constant) for vector in vectors) or len(node.outputs) != 1 or not x.shape:
        return False
    shape = ints([1, -1] + [1] * (len(x.shape) - 2))
    gamma, beta, mean, variance = (step("Reshape", vector, shape) for vector in vectors)
    gain = step("Div", gamma, step("Sqrt", step("Add", variance, node.attrs.get("epsilon", 1e-5))))
    return editor.become(node, "Add", step("Mul", step("Sub", x, mean), gain), beta)


@rule(*BROADCASTING - {"PRelu"})
def give_equal_ranks(node: gs.Node, editor: Editor) -> bool:
    """OpenCV 4 holds a vector as a column, and broadcasts it as one."""
    rank, step = rank_of(node.outputs[0]) or 0, editor.stepper(node)

    def is_stored(tensor: gs.Tensor) -> bool:
        maker = editor.producer(tensor, "Cast", "Sub")
        return maker is not None and (isinstance(maker.inputs[0], gs.Constant) or is_stored(maker.inputs[0]))

    for index, tensor in enumerate(node.inputs):
        # It is right on a constant vector beside data, and OpenCV 5 needs a bias to stay one.
        is_bias = isinstance(tensor, gs.Constant) and not any(map(is_stored, node.inputs))
        if rank > 1 and rank_of(tensor) == 1 and tensor.shape[0] != 1 and not is_bias:
            value, shape = value_of(tensor), ints([1] * (rank - 1) + [-1])
            row = step("Reshape", tensor, shape) if value is None else with_rank(value, rank)
            return editor.set_inputs(node, *node.inputs[:index], row, *node.inputs[index + 1 :])
    return False


@rule()
def store_flags_as_floats(node: gs.Node, editor: Editor) -> bool:
    """OpenCV 4 reads no boolean constant."""
    for index, tensor in enumerate(node.inputs):
        if node.op != "Loop" and (value := value_of(tensor)) is not None and value.dtype == bool:
            flags = editor.add(
                "Greater", f"{tensor.name}__flags", value.astype("f4"), np.full(value.shape, 0.5, "f4")
            )
            return editor.set_inputs(node, *node.inputs[:index], flags, *node.inputs[index + 1 :])
    return False


RULES = (
    compute_on_both_choices,
    clip_instead_of_hard_sigmoid,
    keep_softplus_finite,
    spell_out_batch_norm,
    count_flags,
    compare_with_itself,
    compare_with_largest,
    reduce_one_axis_at_a_time,
    keep_axes_of_scalars,
    round_before_casting,
)
# Folding would undo these.
LAST = (keep_attention_apart, give_equal_ranks, store_flags_as_floats)
