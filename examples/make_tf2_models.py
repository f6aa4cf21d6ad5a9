"""Writes a detector, a transformer, a Keras file with its own layers and two TFLite files, with samples for each.

It needs Keras 3, which comes with TensorFlow 2.16 and later.

python examples/make_tf2_models.py FOLDER
"""

import os
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf
from make_models import weights
from my_layers import MEAN, Gate
from PIL import Image

# A convolution's kernel that gives, for each channel of a patch, how much brighter it is than the other two.
COLOURS = np.tile((np.eye(3, dtype="f4") * 1.5 - 0.5) / 256, (16, 16, 1, 1))


def photos(folder):
    """Each shows one red, green or blue square on a dark ground."""
    (folder / "photos").mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    for index in range(12):
        pixels = random.integers(0, 60, (96, 96, 3), np.uint8)
        top, left = 12 * random.integers(0, 7, 2)
        pixels[top : top + 24, left : left + 24, index % 3] += 190
        Image.fromarray(pixels).save(folder / "photos" / f"{index}.png")


def save(function, path, model=None):
    module = tf.Module()
    module.serve, module.model = function, model
    tf.saved_model.save(module, str(path), function.get_concrete_function())


def detector(folder):
    """Finds those squares. Its interface is that of the Object Detection API's exports."""
    corners = np.mgrid[:7, :7].reshape(2, -1).T / 8
    anchors = np.hstack([corners, corners + 0.25]).astype("f4")

    @tf.function(input_signature=[tf.TensorSpec([1, None, None, 3], tf.uint8, "input_tensor")])
    def detect(input_tensor):
        x = tf.image.resize(input_tensor, [64, 64]) / 255
        scores = tf.sigmoid(tf.reshape(tf.nn.conv2d(x, COLOURS, 8, "VALID"), [1, 49, 3]) * 20 - 12)
        offsets = tf.nn.conv2d(x, weights(16, 16, 3, 4) / 100, 8, "VALID")
        boxes = anchors + tf.reshape(offsets, [1, 49, 4])
        found = tf.image.combined_non_max_suppression(boxes[:, :, None], scores, 5, 5, score_threshold=0.5)
        return {
            "detection_boxes": found.nmsed_boxes,
            "detection_scores": found.nmsed_scores,
            "detection_classes": found.nmsed_classes,
            "num_detections": found.valid_detections,
            "raw_detection_boxes": boxes,
            "raw_detection_scores": scores,
        }

    save(detect, folder / "detector")


def transformer(folder):
    """One block of a BERT-style encoder, with random weights and the interface of a Hugging Face export."""
    layers = keras.layers
    ids, mask = (keras.Input([None], dtype="int32", name=name) for name in ("input_ids", "attention_mask"))
    x = layers.Embedding(1000, 64, keras.initializers.RandomNormal(stddev=1))(ids)
    attended = layers.MultiHeadAttention(4, 16, dropout=0.1)(x, x, attention_mask=mask[:, None])
    x = layers.LayerNormalization()(x + attended)
    x = layers.LayerNormalization()(x + layers.Dense(64)(layers.Dense(256, "gelu")(x)))
    model = keras.Model([ids, mask], layers.Dense(64, "tanh")(x[:, 0]), name="encoder")

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32, x.name) for x in model.inputs])
    def encode(input_ids, attention_mask):
        return {"pooler_output": model([input_ids, attention_mask])}

    save(encode, folder / "encoder", model)

    random = np.random.default_rng(0)
    is_token = np.arange(24) < random.integers(4, 25, (64, 1))
    tokens = random.integers(1, 1000, is_token.shape) * is_token
    np.savez(folder / "tokens.npz", input_ids=tokens.astype("i4"), attention_mask=is_token.astype("i4"))


def gated(folder):
    """A Keras file that cannot be loaded without my_layers.py."""
    image = keras.Input((96, 96, 3), name="image")
    x = keras.layers.Lambda(lambda x: x / MEAN - 1, name="centre")(image)
    x = Gate(name="gate")(keras.layers.Conv2D(8, 3, activation="relu")(x))
    scores = keras.layers.Dense(3, "softmax", name="scores")(keras.layers.GlobalMaxPooling2D()(x))
    keras.Model(image, scores).save(folder / "gated.keras")


def lite(folder):
    """Names the colour of a photo's square, in float32 and in integers."""

    @tf.function(input_signature=[tf.TensorSpec([1, 96, 96, 3], tf.float32, "image")])
    def classify(image):
        x = tf.nn.relu(tf.nn.conv2d(image, COLOURS, 8, "VALID"))
        return {"scores": tf.nn.softmax(tf.reduce_max(x, [1, 2]) * 4)}

    save(classify, folder / "colours")
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "colours"))
    (folder / "colours.tflite").write_bytes(converter.convert())

    images = [np.float32(Image.open(path))[None] / 255 for path in folder.glob("photos/*.png")]
    converter.representative_dataset = lambda: ([x] for x in [*images, np.ones_like(images[0])])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.inference_input_type = converter.inference_output_type = tf.uint8
    (folder / "colours_int8.tflite").write_bytes(converter.convert())


def write_all(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for write in (photos, detector, transformer, gated, lite):
        keras.utils.set_random_seed(0)
        write(folder)


if __name__ == "__main__":
    write_all(Path(sys.argv[1]))
    print(f"Wrote the models to {sys.argv[1]}")
