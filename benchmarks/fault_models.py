"""Small models of five fields, each with a maker of the inputs that its users would give it."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers


def spec(name, *shape, dtype=tf.float32):
    return tf.TensorSpec(shape, dtype, name)


def weights(random, *shape):
    return (random.standard_normal(shape) * 1.4 / np.sqrt(np.prod(shape[:-1]))).astype("f4")


def trained(model, random):
    """Keras starts biases at 0 and scales at 1, where many faults would change nothing."""
    for variable in model.weights:
        if len(variable.shape) == 1:
            variable.assign(variable + random.uniform(-0.3, 0.3, variable.shape).astype("f4"))
    return model


def pictures(random, height, width):
    """Flat patches with grain, from dark to bright."""
    rows = random.integers(1, 4)
    patches = random.uniform(0, 255, (rows, height // 4 + 1, width // 4 + 1, 3)).repeat(4, 1).repeat(4, 2)
    grain = random.normal(0, random.uniform(0, 40), (rows, height, width, 3))
    return np.clip(patches[:, :height, :width] * random.uniform(0.2, 1.5) + grain, 0, 255).astype("f4")


def sentences(random, words, longest):
    ids = (random.integers(1, words, (random.integers(1, 9), random.integers(1, longest)))).astype("i4")
    ids[:, 0] = random.integers(1, 5, len(ids))
    return ids * (np.arange(ids.shape[1]) < random.integers(1, ids.shape[1] + 1, (len(ids), 1)))


def classifier(random):
    image = keras.Input((24, 24, 3))
    x = layers.Conv2D(8, 3, 2, "same")(layers.Rescaling(1 / 127.5, -1)(image))
    x = layers.ReLU(6)(layers.BatchNormalization()(x))
    y = layers.DepthwiseConv2D(3, padding="same", activation="hard_silu")(x)
    gate = layers.Dense(8, "sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(y))
    x = layers.MaxPooling2D()(x + layers.Conv2D(8, 1)(y * gate))
    x = layers.AveragePooling2D(3, 2, "same")(layers.LeakyReLU(0.1)(layers.Conv2D(12, 3)(x)))
    model = trained(keras.Model(image, layers.Dense(10, "softmax")(layers.Flatten()(x))), random)
    return model, [spec("image", None, 24, 24, 3)], lambda r: [pictures(r, 24, 24)]


def segmenter(random):
    down, middle, head = (
        weights(random, 3, 3, 3, 6),
        weights(random, 3, 3, 6, 6),
        weights(random, 1, 1, 12, 4),
    )

    def segment(image):
        x = (image - [124.0, 116.0, 104.0]) / [58.0, 57.0, 57.5]
        skip = tf.nn.elu(tf.nn.conv2d(x, down, 1, "SAME"))
        x = tf.nn.relu(tf.nn.conv2d(tf.nn.max_pool2d(skip, 2, 2, "SAME"), middle, 1, "SAME", dilations=2))
        x = tf.concat([skip, tf.image.resize(x, tf.shape(image)[1:3])], -1)
        return tf.clip_by_value(tf.nn.conv2d(x, head, 1, "SAME"), -4, 4)

    return segment, [spec("image", None, None, None, 3)], lambda r: [pictures(r, *r.integers(8, 40, 2))]


def tagger(random):
    stack = [layers.Embedding(3000, 8, mask_zero=True), layers.LSTM(6), layers.Dense(3)]
    model = trained(keras.Sequential([keras.Input((None,), dtype="int32"), *stack]), random)
    return model, [spec("ids", None, None, dtype=tf.int32)], lambda r: [sentences(r, 3000, 30)]


def encoder(random):
    table, places = random.standard_normal((1000, 8), "f4"), random.standard_normal((48, 8), "f4")
    query, key, value, dense = (weights(random, 8, 8) for _ in range(4))

    def encode(ids):
        ids = ids[:, :48]
        is_word = tf.not_equal(ids, 0)
        x = tf.gather(table, ids) + tf.constant(places)[: tf.shape(ids)[1]]
        scores = tf.matmul(x @ query, x @ key, transpose_b=True) / 8**0.5
        x += tf.nn.softmax(tf.where(is_word[:, None], scores, -1e9)) @ (x @ value)
        mean, variance = tf.nn.moments(x, -1, keepdims=True)
        x = tf.nn.gelu((x - mean) * tf.math.rsqrt(variance + 1e-5) @ dense)
        mask = tf.cast(is_word, tf.float32)[..., None]
        return tf.reduce_sum(x * mask, 1) / tf.maximum(tf.reduce_sum(mask, 1), 1)

    return encode, [spec("ids", None, None, dtype=tf.int32)], lambda r: [sentences(r, 1000, 70)]


def scorer(random):
    mean, spread = np.float32([40, 52000, 0.3, 700, 3, 12]), np.float32([12, 21000, 0.2, 80, 2, 9])
    first, second, bands = weights(random, 6, 12), weights(random, 12, 3), weights(random, 5, 12)
    shops = weights(random, 97, 12)

    def score(row, shop, is_member):
        row = tf.where(tf.math.is_nan(row) | (row == -999), mean, row)
        x = tf.clip_by_value((row - mean) / spread, -3, 3) @ first
        x += tf.gather(bands, tf.raw_ops.Bucketize(input=row[:, 0], boundaries=[18, 30, 50, 65]))
        logits = tf.nn.relu(x + tf.gather(shops, shop % 97)) @ second
        limit = tf.where(row[:, 3:4] >= 800, 2.5, 1.0) * row[:, 1:2] * tf.where(is_member, 1.2, 1.0)
        return tf.concat([tf.round(limit / 500) * 500, logits], 1)

    def make(r):
        row = (mean + spread * r.standard_normal((16, 6)) * r.choice([1, 2])).astype("f4")
        row[:, [0, 3]] = row[:, [0, 3]].round(-1 if r.random() < 0.5 else 0)
        row[r.random(row.shape) < 0.05] = r.choice([np.nan, -999])
        return [row, r.integers(0, 10 ** r.integers(2, 10), 16), np.array(r.random() < 0.5)]

    return (
        score,
        [spec("row", None, 6), spec("shop", None, dtype=tf.int64), spec("member", dtype=tf.bool)],
        make,
    )


def forecaster(random):
    calm, storm, head = weights(random, 5, 8), weights(random, 5, 8), weights(random, 8, 2)

    def forecast(readings):
        x = (readings - 1013) / 9
        is_storm = tf.reduce_min(readings) < 985
        x = tf.cond(is_storm, lambda: tf.nn.softplus(x @ storm) * 1.5, lambda: tf.tanh(x @ calm))
        y = x @ head
        return tf.where(y > 2.5, 2.5 + 0.1 * (y - 2.5), y)

    def make(r):
        return [(r.normal(1010, 15) + r.normal(0, 8, (r.integers(1, 9), 5))).astype("f4")]

    return forecast, [spec("readings", None, 5)], make


def listener(random):
    mel = tf.signal.linear_to_mel_weight_matrix(12, 129, 8000, 100, 3800).numpy()
    kernel, head = weights(random, 3, 12, 8), weights(random, 16, 4)

    def listen(sound):
        sound = tf.clip_by_value(sound[:, 1:] - 0.97 * sound[:, :-1], -1, 1)
        x = tf.math.log(tf.abs(tf.signal.stft(sound, 256, 128)) @ mel + 1e-3)
        x = tf.nn.relu(tf.nn.conv1d(tf.maximum(x, -4), kernel, 1, "SAME"))
        return tf.concat([tf.reduce_mean(x, 1), tf.reduce_max(x, 1)], 1) @ head

    def make(r):
        time = np.arange(r.integers(400, 4000))
        sound = np.sin(time * r.uniform(0.05, 2.5)) + r.normal(0, 0.3, (r.integers(1, 3), len(time)))
        return [np.clip(sound * 10 ** r.uniform(-3, 0), -1, 1).astype("f4")]

    return listen, [spec("sound", None, None)], make


def detector(random):
    stem, head = weights(random, 3, 3, 3, 8), weights(random, 3, 3, 8, 5)
    centres = (np.stack(np.mgrid[:8, :8], -1).reshape(-1, 2).astype("f4") + 0.5) / 8

    def detect(image):
        x = tf.nn.relu6(tf.nn.conv2d(image / 127.5 - 1, stem, 2, "SAME"))
        x = tf.reshape(tf.nn.conv2d(x, head, 2, "SAME"), [64, 5])
        middle, size = centres + 0.1 * x[:, :2], 0.15 * tf.exp(tf.minimum(0.5 * x[:, 2:4], 1))
        boxes = tf.clip_by_value(tf.concat([middle - size, middle + size], 1), 0, 1)
        scores, best = tf.math.top_k(tf.sigmoid(x[:, 4]), 40)
        kept = tf.image.non_max_suppression(boxes := tf.gather(boxes, best), scores, 12, 0.4, 0.55)
        return {"boxes": tf.gather(boxes, kept), "scores": tf.gather(scores, kept)}

    return detect, [spec("image", 1, 32, 32, 3)], lambda r: [pictures(r, 32, 32)[:1]]


FIELDS = {
    "image": (classifier, segmenter),
    "text": (tagger, encoder),
    "tabular": (scorer, forecaster),
    "audio": (listener,),
    "detection": (detector,),
}
