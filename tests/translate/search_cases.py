"""CTC beam search: name -> (function, *inputs)."""

import numpy as np
import tensorflow as tf
from translation import integers, normal


def beam_search(width, paths, merge):
    def decode(logits, lengths):
        options = {"beam_width": width, "top_paths": paths, "merge_repeated": merge}
        return list(tf.raw_ops.CTCBeamSearchDecoder(inputs=logits, sequence_length=lengths, **options))

    return decode


# Narrow beams over flat scores are where the order of TensorFlow's offers decides the result.
CASES = {
    f"ctc_beam_{width}_of_{classes}": (
        beam_search(width, paths, merge),
        normal(12, 200, classes, dtype=dtype) * spread,
        integers(3 * (paths > 1), 13, 200),
    )
    for width, paths, classes, merge, spread, dtype in [
        (1, 1, 4, True, 1, np.float32),
        (3, 3, 4, False, 1, np.float64),
        (6, 2, 3, True, 3, np.float32),
        (10, 4, 12, False, 2, np.float64),
        (40, 1, 2, False, 1, np.float32),
    ]
}
