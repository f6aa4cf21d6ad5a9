"""Windows, images, detection and signals: name -> (function, *inputs)."""

import numpy as np
import tensorflow as tf
from translation import floats, integers, normal, uniform

raw, v1 = tf.raw_ops, tf.compat.v1
IMAGE, RGB, VOLUME = normal(2, 7, 9, 4), uniform(0, 1, 2, 5, 6, 3), normal(1, 5, 4, 6, 2)
KERNEL, POINT = normal(3, 2, 4, 6), normal(1, 1, 4, 3)
CHANNELS = [uniform(0.5, 2, 4) for _ in range(4)]
CORNERS = uniform(0, 0.5, 2, 12, 3, 2)
BOXES = np.concatenate([CORNERS, CORNERS + uniform(0.3, 0.7, 2, 12, 3, 2)], -1)
SCORES = uniform(0, 1, 2, 12, 3)
SOUND = normal(2, 200)
PADDINGS = ("SAME", "VALID")


def transposed(kernel, stride, padding, extra):
    def function(x):
        reach = [k if padding == "VALID" else 1 for k in kernel.shape[:2]]
        size = (tf.shape(x)[1:3] - 1) * stride + reach + extra
        shape = [tf.shape(x)[0], size[0], size[1], kernel.shape[2]]
        return tf.nn.conv2d_transpose(x, kernel, shape, stride, padding)

    return function


def parts(function):
    return lambda x: [f(z) for z in tf.nest.flatten(function(x)) for f in (tf.math.real, tf.math.imag)]


def mixed(x):
    return tf.complex(x, x[::-1] * 0.5)


def mfcc(x):
    spectrum = tf.abs(tf.signal.stft(x, 64, 32))
    mel = spectrum @ tf.signal.linear_to_mel_weight_matrix(10, 33, 8000, 100, 3800)
    return tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(mel + 1e-3))


CASES = {
    **{
        f"conv_{padding}_{stride}": (
            lambda x, p=padding, s=stride: [tf.nn.conv2d(x, k, s, p) for k in (KERNEL, POINT)],
            IMAGE,
        )
        for padding in PADDINGS
        for stride in (1, 2, 4)
    },
    "conv_explicit": (lambda x: tf.nn.conv2d(x, KERNEL, 2, [[0, 0], [3, 0], [1, 2], [0, 0]]), IMAGE),
    "conv_dilated": (lambda x: tf.nn.conv2d(x, KERNEL, 2, "SAME", dilations=2), IMAGE),
    "conv_float64": (lambda x: tf.nn.conv2d(x, KERNEL.astype(float), 1, "SAME"), IMAGE.astype(float)),
    "fixed_conv_grouped": (lambda x: tf.nn.conv2d(x, KERNEL[:, :, :2], 1, "SAME"), IMAGE),
    "fixed_conv_batch_axes": (lambda x: tf.nn.conv2d(x, KERNEL, 1, "SAME"), IMAGE[None]),
    "conv_mirrored": (
        lambda x: raw.FusedPadConv2D(
            input=x,
            paddings=[[0, 0], [1, 2], [2, 0], [0, 0]],
            filter=KERNEL,
            mode="SYMMETRIC",
            strides=[1] * 4,
            padding="VALID",
        ),
        IMAGE[:1],  # for later images TensorFlow's fused kernel disagrees with its own MirrorPad and Conv2D
    ),
    "fixed_conv_any_rank": (
        lambda x: raw.Conv(input=x, filter=KERNEL, strides=[1, 2, 1, 1], padding="SAME"),
        IMAGE,
    ),
    "older_signatures": (
        lambda x, boxes: [
            blocks := raw.SpaceToBatch(input=x, paddings=[[1, 0], [0, 1]], block_size=2),
            raw.BatchToSpace(input=blocks, crops=[[0, 1], [2, 0]], block_size=2),
            raw.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 2, 2, 1], padding="SAME"),
            raw.NonMaxSuppression(boxes=boxes, scores=boxes[:, 0], max_output_size=5, iou_threshold=0.3),
            raw.InTopK(predictions=x[0, :2, 0], targets=[1, 3], k=2),
            raw.MatrixSetDiag(input=raw.MatrixDiag(diagonal=x) + 1, diagonal=-x),
            raw.MatrixDiagPart(input=x),
            raw.Gather(params=x, indices=[1, 1]),
            raw.Bincount(arr=[1, 1, 3], size=5, weights=x[0, 0, :3, 0]),
            raw.QuantizeAndDequantizeV3(input=x, input_min=-1, input_max=1, num_bits=5),
            raw.EluGrad(gradients=x[::-1], outputs=x),
            raw.SeluGrad(gradients=x[::-1], outputs=x),
        ],
        IMAGE,
        BOXES[0, :, 0],
    ),
    "fft_volumes": (
        parts(
            lambda x: [
                z := tf.signal.rfft3d(x),
                tf.signal.irfft3d(z * z),
                tf.linalg.adjoint(tf.signal.ifft(z)),
            ]
        ),
        normal(3, 4, 6),
    ),
    "conv3d": (lambda x: tf.nn.conv3d(x, KERNEL.reshape(3, 2, 2, 2, 6), [1, 2, 3, 1, 1], "SAME"), VOLUME),
    "depthwise": (lambda x: tf.nn.depthwise_conv2d(x, KERNEL, [1, 2, 2, 1], "SAME"), IMAGE),
    **{
        f"atrous_{padding}": (
            lambda x, p=padding: [
                tf.nn.atrous_conv2d(x := tf.ensure_shape(x, [None, None, None, 4]), KERNEL, 2, p),
                tf.nn.depthwise_conv2d(x, KERNEL, [1] * 4, p, dilations=[2, 3]),
                tf.nn.convolution(x[:, 0], KERNEL[:, 0], padding=p, dilations=3),
                tf.nn.pool(x, [2, 2], "MAX", padding="VALID", dilations=[2, 2]),
            ],
            IMAGE,
        )
        for padding in PADDINGS
    },
    **{
        f"transposed_{padding}_{stride}_{extra}": (
            lambda x, options=(stride, padding, extra): [
                transposed(k.transpose(0, 1, 3, 2), *options)(x) for k in (KERNEL, POINT)
            ],
            IMAGE,
        )
        for padding in PADDINGS
        for stride, extra in ((1, 0), (2, 0), (2, 1), (4, 1), (4, 3))
    },
    "fixed_image_gradient": (
        lambda x: tf.gradients(
            tf.sin(tf.nn.max_pool2d(tf.nn.depthwise_conv2d(x, KERNEL, [1, 2, 2, 1], "SAME"), 2, 1, "SAME")), x
        ),
        IMAGE,
    ),
    **{
        f"pool_{padding}_{size}_{stride}": (
            lambda x, o=(size, stride, padding): [
                *(tf.nn.max_pool2d(x, *o), tf.nn.avg_pool2d(x, *o)),
                *tf.nn.max_pool_with_argmax(x, *o, include_batch_in_index=o[0] == 3),
            ],
            IMAGE - 3,
        )
        for padding in PADDINGS
        for size, stride in ((3, 1), (3, 2), (2, 3), (1, 2), (2, 5))
    },
    "saliency": (
        lambda x: tf.gradients(
            tf.sin(
                tf.nn.avg_pool2d(v1.nn.fused_batch_norm(x, *CHANNELS, is_training=False)[0], 3, 2, "SAME")
            ),
            x,
        ),
        IMAGE,
    ),
    "pool3d": (lambda x: [f(x, 2, 2, "SAME") for f in (tf.nn.max_pool3d, tf.nn.avg_pool3d)], VOLUME),
    "pool_channels": (lambda x: tf.nn.max_pool(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"), IMAGE),
    "pool_integers": (lambda x: tf.nn.max_pool2d(x, 2, 2, "SAME"), integers(-9, 0, 1, 5, 5, 2)),
    "morphology": (
        lambda x: [
            f(x, KERNEL[..., 0], [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1])
            for f in (tf.nn.dilation2d, tf.nn.erosion2d)
        ],
        IMAGE,
    ),
    "patches": (
        lambda x: [
            tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 3, 1], [1, 1, 2, 1], p) for p in PADDINGS
        ],
        IMAGE,
    ),
    "volume_patches": (
        lambda x: tf.extract_volume_patches(x, [1, 2, 3, 2, 1], [1, 2, 1, 3, 1], "SAME"),
        VOLUME,
    ),
    "depth_and_space": (
        lambda x: [y := tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(y[:, 1:13], 3)],
        IMAGE,
    ),
    "batch_and_space": (
        lambda x: [y := tf.space_to_batch(x, [2, 3], [[1, 0], [2, 1]]), tf.batch_to_space(y, [3], [[1, 2]])],
        IMAGE,
    ),
    "batch_norm": (lambda x: v1.nn.fused_batch_norm(x, *CHANNELS, is_training=False)[0], IMAGE),
    "batch_statistics": (lambda x: v1.nn.fused_batch_norm(x, *CHANNELS[:2]), IMAGE),
    "lrn": (lambda x: [tf.nn.lrn(x), tf.nn.lrn(x, 1, 2, 0.3, 0.75), tf.nn.lrn(x, 1, 2, 0.3, -1)], IMAGE),
    **{
        f"{op}_{'_'.join(grid)}": (
            lambda x, op=op, grid=grid: [
                getattr(raw, op)(images=x, size=size, **dict.fromkeys(grid, True))
                for size in ([30, 33], [13, 13], [52, 117], [1, 7], [22, 6])
            ],
            uniform(0, 1, 1, 26, 39, 2),
        )
        for op in ("ResizeNearestNeighbor", "ResizeBilinear", "ResizeBicubic", "ResizeArea")
        for grid in ([], ["align_corners"], ["half_pixel_centers"])
        if (op, grid) != ("ResizeArea", ["half_pixel_centers"])
    },
    **{
        f"antialias_{method}": (
            lambda x, m=method: [tf.image.resize(x, size, m, antialias=True) for size in ([3, 4], [10, 5])],
            IMAGE,
        )
        for method in ("bilinear", "bicubic", "lanczos3", "lanczos5", "gaussian", "mitchellcubic")
    },
    "resize_bytes": (
        lambda x: [tf.image.resize(x, [7, 4], m) for m in ("nearest", "bilinear", "area")],
        (RGB * 255).astype(np.uint8),
    ),
    "resize_labels": (
        lambda x: tf.image.resize(x, tf.shape(x)[1:3] * 3, "nearest"),
        integers(0, 9, 1, 3, 4, 1, dtype=np.int64),
    ),
    "crop_and_resize": (
        lambda x, boxes: [
            tf.image.crop_and_resize(x, boxes, [1, 0, 1], size, method, -2)
            for size in ([3, 4], [1, 1])
            for method in ("bilinear", "nearest")
        ],
        IMAGE,
        floats([0, 0, 1, 1], [0.9, -0.2, 0.1, 0.7], [0.3, 0.4, 1.3, 0.6]),
    ),
    **{
        f"projective_{mode}": (
            lambda x, t, m=mode: [
                raw.ImageProjectiveTransformV3(
                    images=x, transforms=t, output_shape=[8, 6], fill_value=3, interpolation=kind, fill_mode=m
                )
                for kind in ("NEAREST", "BILINEAR")
            ],
            IMAGE,
            floats([1.93, -1.31, 2.1, 1.27, 2.11, -9.3, 0.01, 0], [1, 0, -20.3, 0, 1, 17.2, 0, 0]),
        )
        for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
    },
    "hsv": (lambda x: [tf.image.rgb_to_hsv(x), tf.image.hsv_to_rgb(x)], np.round(RGB * 4) / 4),
    "colour": (
        lambda x: [
            *(
                tf.image.adjust_hue(x, -0.3),
                tf.image.adjust_saturation(x, 1.7),
                tf.image.adjust_contrast(x, 2),
            ),
            *(tf.image.rgb_to_yuv(x), tf.image.per_image_standardization(x), tf.image.total_variation(x)),
        ],
        RGB,
    ),
    "geometry": (
        lambda x: [tf.image.rot90(x, 3), tf.image.resize_with_pad(x, 8, 8), tf.image.central_crop(x, 0.5)],
        RGB,
    ),
    "fixed_ssim": (lambda x: tf.image.ssim(x, x[::-1], 1.0, filter_size=3), RGB),
    "nms": (
        lambda boxes, scores: [
            tf.image.non_max_suppression(boxes, scores, 9, 0.4),
            *raw.NonMaxSuppressionV4(
                boxes=boxes,
                scores=scores,
                max_output_size=9,
                iou_threshold=0.3,
                score_threshold=0.2,
                pad_to_max_output_size=True,
            ),
            *tf.image.non_max_suppression_with_scores(boxes, scores, 20, 0.3, 0.1, 0.4),
            *tf.image.non_max_suppression_with_scores(boxes, scores, 5, soft_nms_sigma=0.1),
            tf.image.non_max_suppression(boxes, scores, 9, 0.4, 2.0),
            tf.image.non_max_suppression_overlaps(tf.sin(boxes @ tf.transpose(boxes) * 9), scores, 9),
        ],
        BOXES[0, :, 0],
        SCORES[0, :, 0],
    ),
    **{
        f"nms_combined_{sets}": (
            lambda boxes, scores: [
                *tf.image.combined_non_max_suppression(boxes, scores, 3, 7, 0.4, 0.3),
                *tf.image.combined_non_max_suppression(boxes, scores, 2, 50, 0.4, 0.8, True, False),
                *tf.image.combined_non_max_suppression(boxes, scores, 20, 50),
            ],
            BOXES[:, :, :sets],
            SCORES,
        )
        for sets in (1, 3)
    },
    "fft": (
        parts(lambda x: [f(mixed(x)) for f in (tf.signal.fft, tf.signal.ifft2d, tf.signal.fft3d)]),
        normal(3, 4, 6),
    ),
    "rfft": (
        parts(
            lambda x: [tf.signal.rfft(x, [n]) for n in (7, 200, 1024, 1000)] + [tf.signal.rfft2d(x, [3, 8])]
        ),
        SOUND,
    ),
    "irfft": (
        lambda x: [tf.signal.irfft(mixed(x), [n]) for n in (7, 8, 1024)] + [tf.signal.irfft2d(mixed(x))],
        SOUND,
    ),
    "stft": (lambda x: tf.signal.inverse_stft(tf.signal.stft(x, 50, 20, pad_end=True), 50, 20), SOUND),
    "dct": (
        lambda x: [tf.signal.dct(x, kind) for kind in (1, 2, 3, 4)] + [tf.signal.fftshift(x)],
        SOUND[:, :12],
    ),
    "mfcc": (mfcc, SOUND),
    "audio_ops": (
        lambda x: [
            power := raw.AudioSpectrogram(input=x, window_size=200, stride=90, magnitude_squared=True),
            raw.Mfcc(spectrogram=power, sample_rate=16000, filterbank_channel_count=20),
        ],
        normal(600, 2),
    ),
    "complex": (
        parts(
            lambda x: [
                *(
                    (z := mixed(x)) * z[0] / (z + 1),
                    tf.exp(z),
                    tf.sqrt(z),
                    tf.math.log(z),
                    z**2,
                    tf.math.conj(z),
                ),
                *(
                    tf.matmul(z, z, adjoint_b=True),
                    tf.reduce_mean(z, 0),
                    tf.math.angle(z),
                    tf.concat([z, -z], 1),
                ),
            ]
        ),
        normal(3, 4),
    ),
    "lstm_block": (
        lambda x: raw.BlockLSTMV2(
            seq_len_max=2,
            x=x,
            cs_prev=x[0],
            h_prev=x[1],
            w=np.resize(KERNEL, (8, 16)),
            b=KERNEL.ravel()[:16],
            wci=CHANNELS[0],
            wcf=CHANNELS[1],
            wco=CHANNELS[2],
            use_peephole=True,
            cell_clip=1,
        )[-1],
        normal(3, 2, 4),
    ),
    "gru_block": (
        lambda x: raw.GRUBlockCell(
            x=x[0],
            h_prev=x[1],
            w_ru=np.resize(KERNEL, (8, 8)),
            w_c=np.resize(KERNEL, (8, 4)),
            b_ru=KERNEL.ravel()[:8],
            b_c=CHANNELS[0],
        ),
        normal(2, 2, 4),
    ),
}
