"""Integer grids, and the detection op of TensorFlow Lite."""

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.runtimes.contrib_ops import DETECTION
from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.reduction import top
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor

_NO_KERNELS_SINCE = 28  # the opset from which onnxruntime runs neither op


def _along(b: Builder, x: Tensor, values: Tensor) -> Tensor:
    axis = b.attr("quantization_axis")
    return (
        values.cast(np.float32) if axis < 0 else values.cast(np.float32).unsqueeze(*range(1, x.rank - axis))
    )


def _axis(b: Builder) -> dict[str, int]:
    return {"axis": axis} if (axis := b.attr("quantization_axis")) >= 0 else {}


@handles("UniformQuantize")
def quantize(b: Builder, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    dtype, ends = b.result_types[0].dtype, (b.attr("quantization_min_val"), b.attr("quantization_max_val"))
    if (
        dtype.itemsize == 1
        and ends == (np.iinfo(dtype).min, np.iinfo(dtype).max)
        and b.opset < _NO_KERNELS_SINCE
    ):
        return x.apply("QuantizeLinear", scale, zero.cast(dtype), **_axis(b))
    return ((x / _along(b, x, scale)).apply("Round") + _along(b, x, zero)).clip(*ends)


@handles("UniformDequantize")
def dequantize(b: Builder, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    b.ignore("quantization_min_val", "quantization_max_val")
    is_bias = x.value is not None and zero.value is not None and not zero.value.any()
    if (x.dtype.itemsize == 1 or is_bias) and b.opset < _NO_KERNELS_SINCE:
        return x.apply("DequantizeLinear", scale, zero.cast(x.dtype), **_axis(b))
    return (x.cast(np.float32) - _along(b, x, zero)) * _along(b, x, scale)


def _corners(b: Builder, encodings: Tensor, anchors: Tensor) -> Tensor:
    """Both hold a centre and a size. Key points may follow an encoding's four numbers."""
    shift = encodings.slice(0, 2, 1) / np.array([b.attr("y_scale"), b.attr("x_scale")], "f4")
    growth = encodings.slice(2, 4, 1) / np.array([b.attr("h_scale"), b.attr("w_scale")], "f4")
    centre, size = anchors.slice(0, 2, 1), anchors.slice(2, 4, 1)
    centre, half = shift * size + centre, growth.exp() * (size * 0.5)
    return b.concat([centre - half, centre + half], 1)


@handles(DETECTION)
def detect(b: Builder, encodings: Tensor, scores: Tensor, anchors: Tensor) -> list[Tensor]:
    """Boxes, classes, scores and their count, for one image. Rows past the count are zeros."""
    classes, most, each = b.attr("num_classes"), b.attr("max_detections"), b.attr("max_classes_per_detection")
    is_regular, per_class = b.attr("use_regular_nms"), min(b.attr("detections_per_class"), most)
    if each > 1 and (is_regular or each > classes):
        raise CannotTranslateError("the interpreter leaves some of its rows undefined")
    boxes = _corners(b, encodings.hint([1, None, None]).squeeze(0), anchors.hint([None, 4]))
    scores = scores.hint([1, None, None]).squeeze(0).slice(-classes, axis=1)  # without the background
    # Lite keeps a score that equals the threshold, and ONNX does not.
    least = np.nextafter(np.array([b.attr("nms_score_threshold")], "f4"), np.float32(-np.inf))
    ranked = scores.transpose([1, 0]) if is_regular else scores.reduce("Max", 1).unsqueeze(0)
    limits = [per_class if is_regular else most], np.array([b.attr("nms_iou_threshold")], "f4"), least
    picks = boxes.unsqueeze(0).apply("NonMaxSuppression", ranked.unsqueeze(0), *limits)
    _, labels, kept = picks.hint([None, 3]).unstack(1)
    if is_regular:
        marks = scores.flat().gather(kept * classes + labels).pad(0, 0, most, -np.inf)
        count = kept.dim(0).minimum(most)
        marks, order = (x.slice(0, count) for x in top(marks, b.constant(most, np.int64)))
        labels, kept = labels.gather(order), kept.gather(order)
    else:
        count = kept.dim(0)
        rows = scores.gather(kept.pad(0, 0, most - count).hint([most]))  # TopK takes no empty tensor
        marks, labels = (x.flat().slice(0, count * each) for x in top(rows, b.constant(each, np.int64)))
        kept = kept.gather(b.range(count * each) / each)
    found = boxes.gather(kept), labels.cast(np.float32), marks
    padded = [x.pad(0, 0, (most - count) * each).unsqueeze(0) for x in found]
    return [*(x.hint([1, most * each, 4][: x.rank]) for x in padded), count.cast(np.float32).unsqueeze(0)]
