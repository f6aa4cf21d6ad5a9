"""Exact integer division and reduction. OpenVINO does these in float32, which holds 24 bits."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Step, rule
from tfgraft_passes.tensors import DType, axes_of, dtype_of, ints, operand, rank_of, value_of

_EXACT = 1 << 24
_COUNTERS = ("ArgMax", "ArgMin", "NonZero", "Shape", "Size")
_MOVERS = ("Expand", "Gather", "Reshape", "Slice", "Squeeze", "Tile", "Unsqueeze")
_LOW_PART = 1 << 12  # a 32-bit multiple of this is exact in float32
_DONE = "reduced exactly"


def _may_be_large(tensor: gs.Tensor, editor: Editor) -> bool:
    """Arithmetic on sizes and flags is left alone: it is exact, and OpenVINO infers shapes through it."""
    if dtype_of(tensor) not in (np.int32, np.int64):
        return False
    pending, seen = [tensor], set()
    while pending:
        x = pending.pop()
        if id(x) in seen or not x.name or dtype_of(x) == np.bool_:
            continue
        seen.add(id(x))
        maker, value = editor.producer(x), value_of(x)
        if value is not None:
            if ((value > _EXACT) | (value < -_EXACT)).any():
                return True
        elif maker is None or maker.op in ("If", "Loop"):
            return True
        elif maker.op not in _COUNTERS:
            pending += maker.inputs[:1] if maker.op in _MOVERS else maker.inputs
    return False


def _nearest(step: Step, x: gs.Tensor, y: gs.Tensor, dtype: DType) -> tuple[gs.Tensor, gs.Tensor]:
    """A quotient within one of the true one, and its remainder. A second estimate corrects the first."""
    whole = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    reciprocal = step("Reciprocal", step("Cast", y, to=onnx.TensorProto.FLOAT))
    parts = []
    for _ in range(2):
        estimate = step("Mul", step("Cast", x, to=onnx.TensorProto.FLOAT), reciprocal)
        parts.append(step("Cast", step("Round", estimate), to=whole))
        x = step("Sub", x, step("Mul", parts[-1], y))
    return step("Add", *parts), x


@rule("Div", "Mod")
def divide_integers(node: gs.Node, editor: Editor) -> bool:
    (x, y), step = node.inputs, editor.stepper(node)
    dtype = dtype_of(x)
    if dtype is None or not (_may_be_large(x, editor) or _may_be_large(y, editor)):
        return False
    quotient, rest = _nearest(step, x, y, dtype)
    # The remainder must have the divisor's sign for Mod, and the dividend's otherwise.
    wanted = step("Sign", y if node.op == "Mod" and not node.attrs.get("fmod") else x)
    is_over = step("Less", step("Mul", step("Sign", rest), wanted), np.zeros((), dtype))
    excess = step("Where", is_over, step("Mul", wanted, step("Sign", y)), np.zeros((), dtype))
    if node.op == "Div":
        return editor.become(node, "Sub", quotient, excess)
    return editor.become(node, "Add", rest, step("Mul", excess, y))


@rule("ReduceSum")
def sum_integers(node: gs.Node, editor: Editor) -> bool:
    """As the last of the running sums, which are exact."""
    x, step, rank = node.inputs[0], editor.stepper(node), rank_of(node.inputs[0])
    if not rank or not _may_be_large(x, editor):
        return False
    if (axes := axes_of(node, rank) if operand(node, 1) else list(range(rank))) is None:
        return False
    for axis in axes:
        totals = step("CumSum", step("Pad", x, ints(np.arange(2 * rank) == axis)), np.int64(axis))
        x = step("Gather", totals, ints([-1]), axis=axis)
    if node.attrs.get("keepdims", 1):
        return editor.become(node, "Identity", x)
    return editor.become(node, "Squeeze", x, ints(axes))


@rule("ReduceMax", "ReduceMin")
def find_extreme_integers(node: gs.Node, editor: Editor) -> bool:
    """The extreme of the high bits, and then of the low bits among the elements that have it."""
    (x, *axes), step = node.inputs, editor.stepper(node)
    dtype = dtype_of(x)
    if (_DONE, id(x)) in editor.notes or not _may_be_large(x, editor):
        return False

    def extreme(part: gs.Tensor, **attrs: int) -> gs.Tensor:
        editor.notes[_DONE, id(part)] = part
        return step(node.op, part, *axes, **node.attrs | attrs)

    low = step("Mod", x, np.array(_LOW_PART, dtype))
    high = step("Sub", x, low)
    loser = np.array(0 if node.op == "ReduceMax" else _LOW_PART, dtype)
    best = extreme(step("Where", step("Equal", high, extreme(high, keepdims=1)), low, loser))
    # With no elements, the high part alone is the type's limit.
    is_found = step("Equal", best, step("Clip", best, np.zeros((), dtype), np.array(_LOW_PART, dtype)))
    return editor.become(node, "Add", extreme(high), step("Where", is_found, best, np.zeros((), dtype)))


@rule("Where")
def select_integers(node: gs.Node, editor: Editor) -> bool:
    """OpenVINO fuses a selection with its condition, in the condition's precision."""
    (condition, x, y), step = node.inputs, editor.stepper(node)
    dtype = dtype_of(x)
    if dtype is None or not (_may_be_large(x, editor) or _may_be_large(y, editor)):
        return False
    flag = step("Cast", condition, to=onnx.helper.np_dtype_to_tensor_dtype(dtype))
    return editor.become(node, "Add", y, step("Mul", flag, step("Sub", x, y)))


RULES = (select_integers, divide_integers, sum_integers, find_extreme_integers)
