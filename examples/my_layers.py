"""What `gated.keras` needs and does not hold: a layer of our own, and a constant that its Lambda reads."""

import keras

MEAN = 127.5


class Gate(keras.layers.Layer):
    """Scales each channel by a learned function of the channels' means."""

    def build(self, shape):
        self.kernel = self.add_weight(shape=(shape[-1], shape[-1]), name="kernel")

    def call(self, x):
        return x * keras.ops.sigmoid(keras.ops.mean(x, (1, 2), keepdims=True) @ self.kernel)
