"""Definitions of the ops from tf.contrib and TensorFlow Addons that tfgraft knows, and TensorFlow 2 does not."""

from typing import Any

from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow_protos import OpDef

# The inputs of each. All have one output, which is of type T like every input that is not a length.
_INPUTS = {"GatherTree": "step_ids parent_ids max_sequence_lengths end_token", "Resampler": "data warp"}
_OUTPUTS = {"GatherTree": "beams", "Resampler": "output"}
CONTRIB_OPS = frozenset(prefix + op for op in _INPUTS for prefix in ("", "Addons>"))


def contrib_op_def(op: str) -> Any:
    plain = op.removeprefix("Addons>")
    inputs = [
        {"name": name, **({"type": DType.int32} if name.endswith("lengths") else {"type_attr": "T"})}
        for name in _INPUTS[plain].split()
    ]
    outputs = [{"name": _OUTPUTS[plain], "type_attr": "T"}]
    return OpDef(name=op, input_arg=inputs, output_arg=outputs, attr=[{"name": "T", "type": "type"}])
