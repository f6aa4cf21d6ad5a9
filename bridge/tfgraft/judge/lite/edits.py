"""Changes to a Lite file that the reference needs, each spelt in the interpreter's own operators."""

from collections.abc import Callable
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from tfgraft.judge.original.lite.stored import StoredModel, changed, is_quantised, new, type_name
from tfgraft.runtimes.lite import indices, names_of, schema
from tfgraft.runtimes.tensorflow_protos import AttrValue, NodeDef

RESIZE_MODES = {"RESIZE_BILINEAR": "linear", "RESIZE_NEAREST_NEIGHBOR": "nearest"}
# The interpreter's operator for an op of TensorFlow's. Any other runs as a Flex op.
_FLOAT = {"T": AttrValue(type="DT_FLOAT")}
_BUILT_IN = {"AddV2": "ADD", "Sigmoid": "LOGISTIC", "LeakyRelu": "LEAKY_RELU"}
_BUILT_IN |= {op: op.upper() for op in ("Mul", "Relu", "Relu6", "Elu", "Tanh")}
_TAKE_ANY_TYPES = ("WHILE", "IF", "STABLEHLO_COMPOSITE")


def dequantise_weights(stored: StoredModel) -> bool:
    """Have each layer with float inputs and integer weights compute in floats. False if there is none.

    As stored, such a layer rounds its input to 8 bits for speed, in a way that differs between the interpreter's
    own sets of kernels.
    """
    is_changed = False
    for number, subgraph in enumerate(stored.model.subgraphs):
        operators, subgraph.operators, tensors = subgraph.operators, [], subgraph.tensors
        for operator in operators:
            inputs = indices(operator.inputs)
            is_float = any(x >= 0 and type_name(tensors[x]) == "float32" for x in inputs)
            if is_float and stored.kind(operator) not in _TAKE_ANY_TYPES:
                inputs = [x if x < 0 else _as_floats(stored, number, x) for x in inputs]
            is_changed |= inputs != indices(operator.inputs)
            subgraph.operators.append(changed(operator, inputs=inputs))
    return is_changed


def _as_floats(stored: StoredModel, number: int, index: int) -> int:
    subgraph = stored.model.subgraphs[number]
    if not is_quantised(weights := subgraph.tensors[index]) or stored.data(weights) is None:
        return index
    if type_name(weights) == "uint8":  # which such a layer reads as signed
        weights.type, weights.quantization.zeroPoint = schema().TensorType.INT8, [0]
    if weights.sparsity:
        dense = stored.add_tensor(number, "int8", shape=weights.shape, quantization=weights.quantization)
        subgraph.operators.append(stored.operator("DENSIFY", [index], [index := dense]))
    floats = stored.add_tensor(number, "float32", shape=weights.shape)
    subgraph.operators.append(stored.operator("DEQUANTIZE", [index], [floats]))
    return floats


def _place_of(subgraph: Any, tensor: int) -> int:
    """Of the operator that makes a tensor."""
    return next(i for i, x in enumerate(subgraph.operators) if tensor in indices(x.outputs))


def expose_variable(stored: StoredModel, number: int, tensor: int, dtype: str) -> tuple[int, int]:
    """The tensors that set a variable before a call and read it afterwards. `tensor` is it, or a handle of it."""
    subgraph = stored.model.subgraphs[number]
    if subgraph.tensors[tensor].isVariable:
        return tensor, tensor
    before, after = (stored.add_tensor(number, dtype) for _ in range(2))
    operators, handle = subgraph.operators, subgraph.operators.pop(_place_of(subgraph, tensor))
    start = sum(stored.kind(x) == "CALL_ONCE" for x in operators)
    operators[start:start] = handle, stored.operator("ASSIGN_VARIABLE", [tensor, before], [])
    operators.append(stored.operator("READ_VARIABLE", [tensor], [after]))
    subgraph.inputs = [*indices(subgraph.inputs), before]
    return before, after


def resize_by_factors(
    stored: StoredModel, number: int, small: int, large: int, factors: tuple[int, int]
) -> int:
    """Make `large` by a nearest resize. Returns the tensor that now holds what it was."""
    subgraph = stored.model.subgraphs[number]
    place, old = _place_of(subgraph, large), len(subgraph.tensors)
    subgraph.tensors.append(subgraph.tensors[large])
    subgraph.operators[place].outputs = [old]
    shape, sizes, size = (stored.add_tensor(number, "int32") for _ in range(3))
    axes, by = (stored.add_tensor(number, "int32", np.array(x, "i4")) for x in ((1, 2), factors))
    options = new("ResizeNearestNeighborOptions", halfPixelCenters=True)
    subgraph.operators[place + 1 : place + 1] = (
        stored.operator("SHAPE", [small], [shape], new("ShapeOptions", outType=schema().TensorType.INT32)),
        stored.operator("GATHER", [shape, axes], [sizes], new("GatherOptions")),
        stored.operator("MUL", [sizes, by], [size], new("MulOptions")),
        stored.operator("RESIZE_NEAREST_NEIGHBOR", [small, size], [large], options),
    )
    return old


def swap_resize(stored: StoredModel, number: int, tensor: int, mode: str) -> None:
    """Lite has no bicubic kernel, so that is TensorFlow's, on floats."""
    subgraph = stored.model.subgraphs[number]
    old = subgraph.operators[place := _place_of(subgraph, tensor)]
    (image, size), flags = old.inputs, vars(old.builtinOptions or new("ResizeBilinearOptions"))
    if mode != "cubic":
        kind = next(kind for kind, its in RESIZE_MODES.items() if its == mode)
        options = new(kind.title().replace("_", "") + "Options", **flags)
        subgraph.operators[place] = stored.operator(kind, [image, size], [tensor], options)
        return
    attrs = {"align_corners": flags["alignCorners"], "half_pixel_centers": flags["halfPixelCenters"]}
    node = NodeDef(op="ResizeBicubic", attr=_FLOAT | {key: AttrValue(b=x) for key, x in attrs.items()})
    ends, before, after = [image, tensor], [], []
    if is_quantised(subgraph.tensors[tensor]):
        ends = [stored.add_tensor(number, "float32") for _ in ends]
        before = [stored.operator("DEQUANTIZE", [image], ends[:1])]
        after = [stored.operator("QUANTIZE", ends[1:], [tensor])]
    subgraph.operators[place : place + 1] = *before, _flex(stored, node, [ends[0], size], ends[1]), *after


def _flex(stored: StoredModel, node: Any, inputs: list[int], output: int) -> Any:
    options = bytes(flexbuffers.Dumps([node.op, node.SerializeToString()]))
    return stored.operator(f"Flex{node.op}", inputs, [output], options)


def _twin(subgraph: Any, tensor: int) -> int:
    subgraph.tensors.append(changed(subgraph.tensors[tensor]))
    return len(subgraph.tensors) - 1


def unfuse(stored: StoredModel, number: int, tensor: int, activation: str) -> int | None:
    """Take an activation out of the operator that makes `tensor`, if it has that one.

    Returns the index at which `stand_in` will then keep the operator's result.
    """
    subgraph = stored.model.subgraphs[number]
    options = subgraph.operators[_place_of(subgraph, tensor)].builtinOptions
    if (
        names_of("ActivationFunctionType")[getattr(options, "fusedActivationFunction", 0)]
        != activation.upper()
    ):
        return None
    options.fusedActivationFunction = schema().ActivationFunctionType.NONE
    return len(subgraph.tensors)


def stand_in(
    stored: StoredModel, number: int, tensor: int, build: Callable[[Callable[..., int]], int]
) -> None:
    """Make a float tensor anew, with TensorFlow's names for ops. What it was goes to the next free index."""
    subgraph, added = stored.model.subgraphs[number], list[Any]()
    place = _place_of(subgraph, tensor)
    maker, old = subgraph.operators[place], _twin(subgraph, tensor)
    maker.outputs = [old if x == tensor else x for x in indices(maker.outputs)]

    def op(name: str, *inputs: int | float, **attrs: float) -> int:
        reads = [
            stored.add_tensor(number, "float32", np.array(x, "f4")) if isinstance(x, float) else x
            for x in inputs
        ]
        result = _twin(subgraph, tensor)
        if name in _BUILT_IN:
            has_options = name in ("AddV2", "Mul", "LeakyRelu")
            options = new(f"{name.removesuffix('V2')}Options", **attrs) if has_options else None
            added.append(stored.operator(_BUILT_IN[name], reads, [result], options))
        else:
            added.append(_flex(stored, NodeDef(op=name, attr=_FLOAT), reads, result))
        return result

    build(op)
    added[-1].outputs = [tensor]
    subgraph.operators[place + 1 : place + 1] = added
