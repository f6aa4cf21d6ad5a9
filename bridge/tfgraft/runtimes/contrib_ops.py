"""Definitions of the ops from tf.contrib, TensorFlow Addons and Lite that tfgraft knows, and TensorFlow 2 does not."""

from typing import Any

from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow_protos import OpDef

# The inputs of each. All have one output, which is of type T like every input that is not a length.
_INPUTS = {"GatherTree": "step_ids parent_ids max_sequence_lengths end_token", "Resampler": "data warp"}
_OUTPUTS = {"GatherTree": "beams", "Resampler": "output"}
CONTRIB_OPS = frozenset(prefix + op for op in _INPUTS for prefix in ("", "Addons>"))
DETECTION = "TFLite_Detection_PostProcess"


def detection_op_def() -> Any:
    numbers = ("nms_score_threshold", "nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale")
    attrs: list[dict[str, Any]] = [{"name": name, "type": "float"} for name in numbers]
    attrs += [
        {"name": name, "type": "int"}
        for name in ("max_detections", "max_classes_per_detection", "num_classes")
    ]
    attrs += [{"name": "detections_per_class", "type": "int", "default_value": {"i": 100}}]
    attrs += [{"name": "use_regular_nms", "type": "bool", "default_value": {"b": False}}]
    inputs, outputs = (
        [{"name": name, "type": DType.float32} for name in names.split()]
        for names in ("encodings predictions anchors", "boxes classes scores count")
    )
    return OpDef(name=DETECTION, input_arg=inputs, output_arg=outputs, attr=attrs)


def contrib_op_def(op: str) -> Any:
    plain = op.removeprefix("Addons>")
    inputs = [
        {"name": name, **({"type": DType.int32} if name.endswith("lengths") else {"type_attr": "T"})}
        for name in _INPUTS[plain].split()
    ]
    outputs = [{"name": _OUTPUTS[plain], "type_attr": "T"}]
    return OpDef(name=op, input_arg=inputs, output_arg=outputs, attr=[{"name": "T", "type": "type"}])
