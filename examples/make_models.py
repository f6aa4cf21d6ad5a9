"""Writes the small models that the README and the how-to use, in TensorFlow 1's formats.

python examples/make_models.py FOLDER
"""

import os
import shutil
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1


def weights(*shape):
    spread = np.prod(shape[:-1]) ** -0.5
    return np.random.default_rng(shape).normal(0, spread, shape).astype("f4")


def conv(x, filters, name, stride=1):
    with tf.name_scope(name):
        kernel = tf.constant(weights(3, 3, x.shape[-1], filters), name="weights")
        return tf.nn.conv2d(x, kernel, stride, "SAME")


def dropout(x, keep):
    """As `tf.nn.dropout` spelled it in 2016."""
    with tf.name_scope("dropout"):
        keep = tf.constant(keep, name="keep_prob")
        return x / keep * tf.floor(keep + tf.random.uniform(x.shape if None not in x.shape else tf.shape(x)))


def decoder(folder):
    """Frozen, with dropout on and nearest-neighbour upsampling, and saved as text under a `.pb` name."""
    x = tf.nn.relu(conv(v1.placeholder(tf.float32, [None, None, None, 3], "image"), 8, "encode", stride=2))
    x = v1.image.resize_nearest_neighbor(dropout(x, 0.8), tf.shape(x)[1:3] * 2, name="upsample")
    tf.sigmoid(conv(x, 3, "decode"), "restored")
    tf.io.write_graph(v1.get_default_graph(), str(folder), "decoder.pb", as_text=True)


def classifier(folder):
    """Frozen behind a queue, with a batch size of 32 in its constants."""
    queue = tf.queue.FIFOQueue(4, [tf.float32, tf.int64], [[32, 299, 299, 3], [32]])
    x = tf.nn.relu(conv(queue.dequeue("fifo_queue_Dequeue")[0], 8, "conv", stride=4))
    x = tf.reshape(dropout(tf.reduce_max(x, [1, 2], keepdims=True), 0.8), [32, -1])
    tf.nn.softmax(x @ weights(8, 5), name="predictions")
    tf.io.write_graph(v1.get_default_graph(), str(folder), "classifier.pb", as_text=False)


def tagger(folder):
    """A SavedModel whose author ignored the Estimator's mode."""
    tokens = v1.placeholder(tf.int32, [None, None], "tokens")
    x = dropout(tf.gather(v1.Variable(weights(50, 8), name="embedding"), tokens), 0.7)
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        outputs = {"tags": tf.nn.softmax(x @ weights(8, 3))}
        shutil.rmtree(folder / "tagger", ignore_errors=True)  # simple_save replaces nothing
        v1.saved_model.simple_save(session, str(folder / "tagger"), {"tokens": tokens}, outputs)


def logs(folder):
    """A training run's log folder, with its loss and optimiser."""
    x, target = v1.placeholder(tf.float32, [None, 6], "x"), v1.placeholder(tf.float32, [None, 3], "target")
    scores = tf.matmul(dropout(x, 0.5), v1.Variable(weights(6, 3), name="layer/weights"), name="scores")
    step = v1.Variable(300, trainable=False, name="global_step")
    v1.train.MomentumOptimizer(0.1, 0.9).minimize(tf.reduce_mean((scores - target) ** 2), step)
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "logs" / "model.ckpt"), 300)
    np.savez(folder / "inputs.npz", x=weights(2, 6))


def noisy(folder):
    """Frozen, with noise on its input, and nothing that says whether that was only for training."""
    x = v1.placeholder(tf.float32, [None, 6], "x")
    tf.matmul(x + tf.random.normal(tf.shape(x), stddev=0.1), weights(6, 3), name="scores")
    tf.io.write_graph(v1.get_default_graph(), str(folder), "noisy.pb", as_text=False)


def write_all(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for write in (decoder, classifier, tagger, logs, noisy):
        with tf.Graph().as_default():
            write(folder)


if __name__ == "__main__":
    write_all(Path(sys.argv[1]))
    print(f"Wrote the models to {sys.argv[1]}")
