"""Compute layers in int8.

    static:   x -> QuantizeLinear -> DequantizeLinear -> Conv -> Relu -> QuantizeLinear -> DequantizeLinear
    dynamic:  x -> DynamicQuantizeLinear -> MatMulInteger -> Cast -> Mul

Runtimes fuse each of these into one kernel. A dense layer's result stays float, since logits on 256 levels tie.
"""

from collections.abc import Callable, Container, Mapping, Set

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Operand, rewrite, rule
from tfgraft_passes.simplify.merge_duplicates import merge_constants, merge_nodes
from tfgraft_passes.targets.precision.activations import Grid
from tfgraft_passes.targets.precision.balance import largest_weight
from tfgraft_passes.targets.precision.layers import Linear, matrices_of
from tfgraft_passes.targets.precision.weights import TO_FLOAT, rounded, steps_of, widened
from tfgraft_passes.tensors import Array, constant_operand, is_float32, operand, value_of

# Between two int8 convolutions, these run in int8 too and save a trip through float.
_GLUE = ("Add", "AveragePool", "Concat", "GlobalAveragePool", "MaxPool")
_LARGEST_BIAS = 2**30  # in steps, to fit int32 with room for the sum


def activated(node: gs.Node) -> gs.Tensor:
    """The node's result, after the Relu or Clip that runtimes merge into its rounding."""
    readers = node.outputs[0].outputs
    return (readers[0] if len(readers) == 1 and readers[0].op in ("Relu", "Clip") else node).outputs[0]


def glue_of(graph: gs.Graph, layers: Container[str]) -> dict[str, str]:
    """The weightless nodes that lie between two of `layers`, each with the latest layer before it."""
    glue: dict[str, str] = {}
    makers: dict[str, tuple[int, str]] = {}
    for place, node in enumerate(graph.nodes):
        before = [makers[x.name] for x in node.inputs if x.name in makers]
        if node.op == "Conv" and node.name in layers:
            makers[activated(node).name] = place, node.name
        elif node.op in _GLUE and before and all(isinstance(x, gs.Variable) for x in node.inputs):
            makers[activated(node).name] = max(before)
            glue[node.name] = max(before)[1]
    wanted: set[str] = set()
    for node in reversed(graph.nodes):
        if node.name in glue and activated(node).name not in wanted:
            del glue[node.name]
        if node.name in glue or node.name in layers:
            wanted.update(x.name for x in node.inputs)
    return glue


def _bias_place(node: gs.Node, layer: Linear, editor: Editor) -> tuple[gs.Node, int] | None:
    """The node and the input that hold a layer's bias, or could."""
    if node.op != "MatMul":
        return node, 2
    if (
        not editor.is_private(node.outputs[0])
        or (add := next(iter(editor.readers(node.outputs[0])))).op != "Add"
    ):
        return None
    found = constant_operand(add)
    if found is None or not found[1].shape[-1:] == (found[1].size,) == (layer.outputs,):
        return None
    return add, int(found[0] is add.inputs[0])


def _round_kernel(
    node: gs.Node,
    layer: Linear,
    rounds_input: bool,
    mean: Array | None,
    editor: Editor,
    least: Array | float = 0,
) -> tuple[Array, Array]:
    """(whole, steps). The bias takes up what the rounding shifts the outputs by, for inputs of that `mean`."""
    steps = steps_of(layer.kernel, layer.summed_axes, largest_weight(layer, rounds_input))
    steps = np.maximum(steps.ravel(), least, dtype=np.float32).reshape(steps.shape)
    whole = rounded(layer.kernel, steps)
    if mean is not None and (place := _bias_place(node, layer, editor)):
        holder, index = place
        shift = ((layer.kernel - whole * steps) * layer.spread(mean)).sum(layer.summed_axes)
        bias = value_of(operand(holder, index))
        inputs: list[Operand] = list(holder.inputs)
        inputs[index : index + 1] = [shift if bias is None else bias + shift]
        editor.set_inputs(holder, *inputs)
    return whole, steps


def round_weights(graph: gs.Graph, layers: Container[str], means: Mapping[str, Array]) -> None:
    """int8 weights with float arithmetic and a corrected bias, for those of `layers` that `means` lists."""

    @rule("Conv", "Gemm", "MatMul")
    def store(node: gs.Node, editor: Editor) -> bool:
        is_chosen = node.name in layers and node.name in means and editor.is_private(node.inputs[1])
        if not is_chosen or (layer := Linear.of(node)) is None:
            return False
        kernel = widened(
            node.inputs[1].name, *_round_kernel(node, layer, False, means[node.name], editor), editor
        )
        return editor.set_inputs(node, node.inputs[0], kernel, *node.inputs[2:])

    rewrite(graph, store)


def compute_dynamically(graph: gs.Graph, layers: Container[str], means: Mapping[str, Array]) -> None:
    """Each run finds the range of a dense layer's input for itself."""

    @rule("Gemm", "MatMul")
    def convert(node: gs.Node, editor: Editor) -> bool:
        if node.name not in layers or (layer := Linear.of(node)) is None:
            return False
        whole, steps = _round_kernel(node, layer, True, means.get(node.name), editor)
        names = [f"{node.name}__{part}" for part in ("whole", "step", "zero")]
        x, x_step, zero = editor.add_node(
            "DynamicQuantizeLinear", names[0], node.inputs[:1], {}, names
        ).outputs
        step, kernel = editor.stepper(node), whole if layer.out_axis else np.ascontiguousarray(whole.T)
        sums = step(
            "Cast", step("MatMulInteger", x, kernel, zero, np.zeros(layer.outputs, np.int8)), **TO_FLOAT
        )
        product = sums, step("Mul", x_step, steps.ravel())
        if (bias := operand(node, 2)) is not None:
            return editor.become(node, "Add", step("Mul", *product), bias)
        return editor.become(node, "Mul", *product)

    rewrite(graph, convert, merge_constants, merge_nodes)


def compute_statically(
    graph: gs.Graph,
    layers: Set[str],
    means: Mapping[str, Array],
    grid_of: Callable[[gs.Tensor], Grid | None],
    per_channel: bool = True,
) -> None:
    """Ranges are fixed in the file. `grid_of` gives None for a tensor whose range is not known."""
    glue = glue_of(graph, layers)
    nodes = [node for node in graph.nodes if node.name in layers or node.name in glue]
    grids: dict[str, Grid] = {}
    results: set[str] = set()
    chosen: set[str] = set()
    for node in nodes:
        reads = node.inputs if node.name in glue else node.inputs[:1]
        made = [activated(node)] if node.op not in ("Gemm", "MatMul") else []
        found = {x.name: grids.get(x.name) or grid_of(x) for x in (*reads, *made) if is_float32(x)}
        if len(found) == len({x.name for x in (*reads, *made)}) and all(found.values()):
            if node.op == "MaxPool":  # it only picks among the numbers that it is given
                found[made[0].name] = found[reads[0].name]
            grids |= {name: grid for name, grid in found.items() if grid}
            results.update(x.name for x in made)
            chosen.add(node.name)
    on_grid: dict[str, gs.Tensor] = {}
    kernels: dict[object, gs.Tensor] = {}  # the steps of an unrolled cell share one
    outer = {node.name for node in graph.nodes}

    def snapped(tensor: gs.Tensor, editor: Editor) -> gs.Tensor:
        if tensor.name not in on_grid:
            whole = editor.add("QuantizeLinear", f"{tensor.name}__q", tensor, *grids[tensor.name])
            on_grid[tensor.name] = editor.add(
                "DequantizeLinear", f"{tensor.name}__dq", whole, *grids[tensor.name]
            )
        return on_grid[tensor.name]

    def convert_layer(node: gs.Node, layer: Linear, editor: Editor) -> bool:
        grid, bias = grids[node.inputs[0].name], value_of(operand(node, 2))
        least: Array | float = 0 if bias is None else np.abs(bias).ravel() / grid.scale / _LARGEST_BIAS
        if not per_channel:
            least = max(
                np.max(least), steps_of(layer.kernel, layer.summed_axes, largest_weight(layer, True)).max()
            )
        whole, steps = _round_kernel(node, layer, True, means.get(node.name), editor, least)
        steps, zeros = steps.ravel(), np.zeros(layer.outputs, np.int8)
        if (key := (node.inputs[1].name, layer.out_axis, steps.tobytes())) not in kernels:
            kernels[key] = editor.add(
                "DequantizeLinear", f"{node.name}__w", whole, steps, zeros, axis=layer.out_axis
            )
        rest = node.inputs[2:]
        if rest and grid.zero.dtype == np.uint8:  # runtimes that want symmetric grids want a float bias too
            unit = np.maximum(steps * grid.scale, np.finfo(np.float32).tiny)
            counts = np.rint(rest[0].values.ravel() / unit).astype(np.int32)
            rest = [editor.add("DequantizeLinear", f"{node.name}__b", counts, unit, axis=0)]
        return editor.set_inputs(node, snapped(node.inputs[0], editor), kernels[key], *rest)

    @rule()
    def convert(node: gs.Node, editor: Editor) -> bool:
        if node.name in chosen:
            chosen.remove(node.name)
            if matrices_of(node) and (layer := Linear.of(node)):
                return convert_layer(node, layer, editor)
            return editor.set_inputs(node, *(snapped(x, editor) for x in node.inputs))
        # A result that a float node read directly would keep its layer from being fused.
        if node.name in outer and any(x.name in results for x in node.inputs):
            return editor.set_inputs(
                node, *(snapped(x, editor) if x.name in results else x for x in node.inputs)
            )
        return False

    rewrite(graph, convert, merge_constants)
