"""Changes to an ONNX file that know nothing of its model. Each changes one node, or returns None."""

import numpy as np
import onnx
from onnx import numpy_helper

ALIKE = [
    ("Add", "Sub", "Mul", "Div", "Max", "Min"),
    ("Relu", "LeakyRelu", "Elu", "Softplus", "Tanh", "Sigmoid", "HardSigmoid", "Abs", "Erf"),
    ("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"),
    ("Round", "Floor", "Ceil"),
    ("And", "Or", "Xor"),
    ("Exp", "Log", "Sqrt", "Reciprocal", "Neg"),
    ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"),
    ("MaxPool", "AveragePool"),
    ("GlobalAveragePool", "GlobalMaxPool"),
    ("Softmax", "LogSoftmax"),
    ("IsNaN", "IsInf"),
]
WORDS = [
    ("linear", "nearest", "cubic"),
    ("half_pixel", "asymmetric", "align_corners"),
    ("SAME_UPPER", "SAME_LOWER"),
]
FEWEST_WEIGHTS = 16


def scopes(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from scopes(attribute.g)


def pick(random, items):
    return items[random.integers(len(items))] if len(items) else None


def op(node, stored, random):
    others = [x for family in ALIKE if node.op_type in family for x in family if x != node.op_type]
    if others and random.random() < 0.6:
        node.op_type = pick(random, others)
        return f"becomes {node.op_type}"
    if len(node.input) == 2 and random.random() < 0.3:
        node.input.reverse()
        return "has its operands swapped"
    if len(node.output) == 1 and node.input and node.op_type != "Identity":
        node.op_type = "Identity"
        del node.input[1:], node.attribute[:]
        return "is lost"


def _stored_operand(node, stored, random, is_wanted):
    tensor = pick(
        random, [stored[x] for x in node.input if x in stored and is_wanted(np.prod(stored[x].dims))]
    )
    return tensor, tensor and numpy_helper.to_array(tensor).copy()


def constant(node, stored, random):
    tensor, value = _stored_operand(node, stored, random, lambda size: 0 < size < FEWEST_WEIGHTS)
    if tensor is None or value.dtype.kind not in "fi":
        return None
    index = random.integers(value.size)
    old = value.flat[index].item()
    is_real = value.dtype.kind == "f"
    news = [old * 1.05, old * 2, -old, old + 0.1, 0] if is_real else [old + 1, old - 1]
    value.flat[index] = pick(random, news) if abs(old) < 2**31 - 1 else old
    tensor.CopyFrom(numpy_helper.from_array(value, tensor.name))
    return f"has {value.flat[index]:g} for {old:g}"


def weights(node, stored, random):
    tensor, value = _stored_operand(node, stored, random, lambda size: size >= FEWEST_WEIGHTS)
    if tensor is None or value.dtype.kind != "f":
        return None
    how, row = (
        pick(random, ["scaled", "rounded", "rolled", "one row lost", "one moved"]),
        random.integers(len(value)),
    )
    if how == "scaled":
        value *= 1.02
    elif how == "rounded":
        value = (np.round(value / (step := np.ptp(value) / 255 or 1)) * step).astype(value.dtype)
    elif how == "rolled":
        value = np.roll(value, 1, random.integers(value.ndim))
    elif how == "one row lost":
        value[row] = 0
    else:
        value.flat[random.integers(value.size)] += value.std()
    tensor.CopyFrom(numpy_helper.from_array(value, tensor.name))
    return f"has weights {how}"


def attribute(node, stored, random):
    found, kinds = pick(random, node.attribute), onnx.AttributeProto
    if found is None:
        return None
    if found.type == kinds.FLOAT:
        found.f = found.f * pick(random, [0.5, 2, 100]) or 0.1
    elif found.type == kinds.INT:
        found.i = 1 - found.i if found.i in (0, 1) else found.i + pick(random, [-1, 1])
    elif found.type == kinds.INTS and len(found.ints) > 1:
        found.ints[:] = (
            random.permutation(found.ints) if len(set(found.ints)) > 1 else [x + 1 for x in found.ints]
        )
    elif words := [x for family in WORDS if found.s.decode() in family for x in family]:
        found.s = pick(random, words).encode()
    else:
        return None
    return f"has another {found.name}"


def branch(node, stored, random):
    if node.op_type == "If":
        first, second = node.attribute
        first.name, second.name = second.name, first.name
        return "has its branches swapped"
    if node.op_type == "Where":
        a, b = node.input[1:]
        how = pick(random, ["has its branches swapped", "is always true", "is always false"])
        node.input[1:] = (b, a) if "swapped" in how else (a, a) if "true" in how else (b, b)
        return how
    if node.op_type == "Clip" and len(node.input) == 3:
        side = random.integers(1, 3)
        node.input[side] = ""
        return f"loses bound {side}"


KINDS = (op, constant, attribute, branch, weights)


def mutate(model, kind, random):
    """A changed copy and what was changed, or None where the node that was drawn has nothing of that kind."""
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    graphs = list(scopes(changed.graph))
    node = pick(random, [node for graph in graphs for node in graph.node])
    name = f"{node.op_type} {node.name}"
    what = kind(node, {x.name: x for graph in graphs for x in graph.initializer}, random)
    return (changed, f"{name} {what}") if what and changed != model else None
