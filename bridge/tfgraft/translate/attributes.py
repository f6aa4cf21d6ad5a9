"""An attribute that a handler did not read must be at its default, unless it cannot change a result."""

from collections.abc import Container

from tfgraft.errors import CannotTranslateError
from tfgraft.graph.attrs import declared, decode, field_of
from tfgraft.graph.ir import Node
from tfgraft.runtimes.tensorflow import op_def

# Why each of these leaves the result of a run that succeeds as it is.
_WITHOUT_EFFECT = {
    "names and messages": """container shared_name use_node_name_sharing tensor_array_name message first_n
        summarize device_name tensor_name debug_urls gated_grpc op_name output_slot tfdbg_context_id
        tfdbg_run_id circular_buffer_size""",
    "hints for speed or for gradients": """use_cudnn_on_gpu parallel_iterations a_is_sparse b_is_sparse
        partial_pivoting grad_a grad_b grad_x grad_y sparse_gradient""",
    "checks": """validate_indices incompatible_shape_error clear_after_read dynamic_size
        identical_element_shapes num_elements""",
    "what TensorFlow leaves open otherwise": "init sorted",
    "seeds, since only the distribution is kept": "seed seed2",
}
_IGNORED = frozenset(" ".join(_WITHOUT_EFFECT.values()).split())
_DESCRIPTIONS = ("type", "shape", "func", "tensor")  # these reach a handler as its inputs, types and bodies


def require_read(node: Node, read: Container[str]) -> None:
    """Refuse the node if it sets an attribute that its translation took no account of."""
    for name, definition in declared(node.op).items():
        if name in read or name in _IGNORED or name not in node.attrs:
            continue
        if field_of(definition)[0] in _DESCRIPTIONS or _counts_tensors(node.op, name):
            continue
        value = node.attr(name)
        if not definition.HasField("default_value") or value != decode(definition.default_value):
            raise CannotTranslateError(f"it has no translation with {name}={value!r}")


def _counts_tensors(op: str, name: str) -> bool:
    definition = op_def(op)
    return any(port.number_attr == name for port in (*definition.input_arg, *definition.output_arg))
