"""What a user of `ovc` would write to compare its result with TensorFlow: SAVED_MODEL MODEL.xml"""

import sys

import numpy as np
import openvino
import tensorflow as tf

from benchmarks.models import sample


def main(saved_model: str, xml: str) -> None:
    model = tf.saved_model.load(saved_model)
    signature = model.signatures["serving_default"]
    specs = signature.structured_input_signature[1]
    feeds = {name: sample(tuple(spec.shape), spec.dtype.name) for name, spec in specs.items()}
    [expected] = signature(**feeds).values()
    compiled = openvino.Core().compile_model(xml, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    got = compiled(list(feeds.values()))[0]
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())


if __name__ == "__main__":
    main(*sys.argv[1:])
