"""A BERT-sized encoder in onnxruntime: our files beside the best of tf2onnx and the transformer optimiser.

python -m benchmarks.encoder [--saved-model FOLDER] [--threads N]
"""

import argparse
import logging
import math
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from benchmarks.models import CACHE
from benchmarks.processes import must, python, tfgraft
from benchmarks.table import print_table

_LAYERS, _WIDTH, _HEADS, _POSITIONS = 12, 768, 12, 512
_VOCABULARY = 2000  # its size costs no time, only tf2onnx's memory
_SIZES = ((1, 16), (1, 128), (1, 384), (8, 64))  # batch and length
_MODEL_TYPES = ("bert", "bert_tf", "bert_keras")
_AGREEMENT = 1e-3  # as a share of the largest output


def build(folder: Path) -> None:
    """BERT-base with random weights, in plain TensorFlow ops that tf2onnx translates well."""
    import tensorflow as tf

    rng, module = np.random.default_rng(0), tf.Module()
    module.weights_by_name = {}

    def weight(name: str, *shape: int, mean: float = 0) -> Any:
        if name not in module.weights_by_name:
            module.weights_by_name[name] = tf.Variable(rng.normal(mean, 0.03, shape).astype(np.float32))
        return module.weights_by_name[name]

    def dense(x: Any, name: str, width: int = _WIDTH) -> Any:
        return tf.matmul(x, weight(name, x.shape[-1], width)) + weight(f"{name}_bias", width)

    def norm(x: Any, name: str) -> Any:
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        beta, gamma = weight(f"{name}_beta", _WIDTH), weight(f"{name}_gamma", _WIDTH, mean=1)
        return tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-12)

    def encode(input_ids: Any, attention_mask: Any) -> dict[str, Any]:
        batch, length = tf.unstack(tf.shape(input_ids))
        positions = tf.gather(weight("positions", _POSITIONS, _WIDTH), tf.range(length))
        x = norm(tf.gather(weight("words", _VOCABULARY, _WIDTH), input_ids) + positions, "embedded")
        mask = (1 - tf.cast(attention_mask[:, None, None, :], tf.float32)) * -10000
        for layer in range(_LAYERS):
            split = [batch, length, _HEADS, _WIDTH // _HEADS]
            q, k, v = (tf.transpose(tf.reshape(dense(x, f"{n}{layer}"), split), [0, 2, 1, 3]) for n in "qkv")
            weights = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / math.sqrt(_WIDTH // _HEADS) + mask)
            joined = tf.reshape(tf.transpose(weights @ v, [0, 2, 1, 3]), [batch, length, _WIDTH])
            x = norm(dense(joined, f"out{layer}") + x, f"attended{layer}")
            hidden = dense(x, f"up{layer}", 4 * _WIDTH)
            hidden = hidden * 0.5 * (1 + tf.math.erf(hidden / math.sqrt(2)))
            x = norm(dense(hidden, f"down{layer}") + x, f"fed{layer}")
        return {"hidden": x}

    specs = [tf.TensorSpec([None, None], tf.int32, name) for name in ("input_ids", "attention_mask")]
    tf.saved_model.save(module, str(folder), tf.function(encode).get_concrete_function(*specs))


def _spell_out_erfc(path: Path) -> None:
    """tf2onnx leaves Erfc in the file, which then does not load. Write 1 - Erf for it."""
    model, nodes = onnx.load(path), []
    for node in model.graph.node:
        nodes.append(node)
        if node.op_type == "Erfc":
            one, erf = f"{node.name}/one", f"{node.name}/erf"
            nodes.append(onnx.helper.make_node("Constant", [], [one], value_float=1.0))
            nodes.append(onnx.helper.make_node("Sub", [one, erf], node.output))
            node.op_type, node.output[0] = "Erf", erf
    if len(nodes) > len(model.graph.node):
        model.graph.ClearField("node")
        model.graph.node.extend(nodes)
        onnx.save(model, path)


def optimised(path: Path, model_type: str) -> Path:
    """The optimiser's own two steps. Its entry point for the first one needs PyTorch."""
    from onnxruntime.transformers.optimizer import FusionOptions, optimize_model

    result = path.with_name(f"{path.stem}+{model_type}.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(result)
    onnxruntime.InferenceSession(path, options, disabled_optimizers=["ConstantSharing"])
    fusions = FusionOptions(model_type)
    fusions.use_raw_attention_mask()  # by default it takes any padding to be on the right
    model = optimize_model(str(result), model_type, optimization_options=fusions, opt_level=0)
    model.save_model_to_file(str(result))
    return result


def files_of(source: Path, folder: Path) -> Iterator[Path]:
    """Our files first. Those that are in `folder` already are kept."""
    for opset in (18, 23):
        if not (path := folder / f"tfgraft-{opset}.onnx").exists():
            must(tfgraft("convert", source, "-o", path, "--opset", opset))
        yield path
    if not (peer := folder / "tf2onnx.onnx").exists():
        must(python("-m", "tf2onnx.convert", "--saved-model", source, "--opset", 18, "--output", peer))
    _spell_out_erfc(peer)
    yield peer
    for path, model_type in [(folder / "tfgraft-18.onnx", "bert"), *((peer, name) for name in _MODEL_TYPES)]:
        try:
            done = path.with_name(f"{path.stem}+{model_type}.onnx")
            yield done if done.exists() else optimised(path, model_type)
        except Exception as error:  # a peer's failure is a result
            done.unlink(missing_ok=True)
            print(f"The optimiser fails on {path.name} as {model_type}: {error!r:.100}")


def _feeds(session: Any, batch: int, length: int) -> dict[str, Any]:
    """Token ids, and a mask that pads the last quarter of each row."""
    ids = np.random.default_rng(0).integers(1, _VOCABULARY, (batch, length), np.int32)
    mask = np.tile(np.arange(length) < length - length // 4, (batch, 1)).astype(np.int32)
    return {port.name: mask if "mask" in port.name else ids for port in session.get_inputs()}


def _sessions(paths: list[Path], threads: int) -> dict[Path, Any]:
    """A session for each file that loads, and agrees with the first."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it would slow the next file
    sessions: dict[Path, Any] = {}
    for path in paths:
        try:
            session = onnxruntime.InferenceSession(path, options)
            got = session.run(None, _feeds(session, 2, 12))[0]
            if not sessions:
                want = got
            np.testing.assert_allclose(got, want, atol=_AGREEMENT * np.abs(want).max())
            sessions[path] = session
        except Exception as error:
            if "+" not in path.stem:
                raise
            print(f"{path.name} is left out: {error!r:.100}")
    return sessions


def _milliseconds(sessions: list[Any], feeds: dict[str, Any], rounds: int, threads: int) -> Any:
    """The median of each, run in turns. With one thread it is CPU time, which a busy machine changes least."""
    clock = time.thread_time if threads == 1 else time.perf_counter
    times = np.zeros((rounds + 1, len(sessions)))
    for turn in times:
        for index, session in enumerate(sessions):
            start = clock()
            session.run(None, feeds)
            turn[index] = clock() - start
    return 1000 * np.median(times[1:], axis=0)


def compare(paths: list[Path], rounds: int, threads: int) -> None:
    sessions = _sessions(paths, threads)
    loaded = list(sessions.values())
    table = np.array([_milliseconds(loaded, _feeds(loaded[0], *size), rounds, threads) for size in _SIZES]).T
    best = table[[path.stem.startswith("tf2onnx") for path in sessions]].min(axis=0)
    rows = []
    for path, times in zip(sessions, table, strict=True):
        ops = Counter(node.op_type for node in onnx.load(path).graph.node)
        cells = [f"{ms:.1f} ms, {peer / ms:.2f}x" for ms, peer in zip(times, best, strict=True)]
        rows.append([path.stem, ops["Attention"], *cells])
    header = ["File", "Attention ops", *(f"{batch} x {length}" for batch, length in _SIZES)]
    print_table("Latency by batch and length, and speed beside the best file from tf2onnx", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--saved-model", type=Path, help="an encoder that takes int32 ids and a mask")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the files, or find them again")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    source = args.saved_model or CACHE / "encoder"
    if not args.saved_model and not source.exists():
        must(python("-c", f"from benchmarks.encoder import *; build(Path({str(source)!r}))"))
    with tempfile.TemporaryDirectory() as scratch:
        (folder := args.keep or Path(scratch)).mkdir(exist_ok=True)
        compare(list(files_of(source, folder)), args.rounds, args.threads)


if __name__ == "__main__":
    main()
