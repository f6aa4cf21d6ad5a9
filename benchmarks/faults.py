"""Seeds faults into delivered files, and counts how many `verify` catches with no data.

python -m benchmarks.faults [--seed N] [--each N]

Whether a fault changes an output is decided without tfgraft: onnxruntime runs the file before and after it, on
inputs that `fault_models.py` makes for that model.
"""

import argparse
import itertools
import sys
import tempfile
from collections import Counter
from pathlib import Path

import keras
import numpy as np
import onnx
import onnxruntime
import tensorflow as tf

import tfgraft
from benchmarks.fault_models import FIELDS
from benchmarks.mutations import KINDS, mutate

TRIALS = 200  # inputs on which a fault may show
DRAWS = 4000  # after which a model is taken to have no more faults
TARGET = 0.98


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def changes_an_output(model, trials):
    """By more than 1e-3 of the value plus 1e-4 of its column. A file that cannot load or run is too easy to count."""
    try:
        session = session_of(model)
        session.run(None, trials[0][0])
    except Exception:
        return False
    for feeds, wanted in trials:
        try:
            answers = session.run(None, feeds)
        except Exception:
            return True
        for got, want in zip(answers, wanted, strict=True):
            scale = np.abs(want).reshape(-1, want.shape[-1] or 1).max(axis=0, initial=0)
            scale = np.maximum(scale, min(1, scale.max())) if want.ndim > 1 else scale.max()
            if (
                got.shape != want.shape
                or not (np.abs(got - want) <= 1e-3 * np.abs(want) + 1e-4 * scale).all()
            ):
                return True
    return False


def passes(source, path):
    try:
        tfgraft.verify(source, path)
    except tfgraft.ParityError:
        return False
    return True


def try_model(build, seed, count, folder):
    """Whether the clean file passes, and then each fault's kind with whether it was caught."""
    random, source, path = np.random.default_rng(seed), folder / build.__name__, folder / "model.onnx"
    keras.utils.set_random_seed(seed)
    call, specs, make = build(random)
    module = tf.Module()
    module.held = [x.value for x in getattr(call, "variables", ())]
    module.serve = tf.function(lambda *inputs: call(*inputs), input_signature=specs, autograph=False)
    tf.saved_model.save(module, source, module.serve)
    tfgraft.convert(source, path, verify=False)
    is_clean, model = passes(source, path), onnx.load(path)
    session = session_of(model)
    inputs = [dict(zip((x.name for x in specs), make(random), strict=True)) for _ in range(TRIALS)]
    trials, seen, results = [(feeds, session.run(None, feeds)) for feeds in inputs], set(), []
    for kind in itertools.islice(itertools.cycle(KINDS), DRAWS):
        found = mutate(model, kind, random) if len(results) < count else None
        if found and found[1] not in seen and not seen.add(found[1]) and changes_an_output(found[0], trials):
            onnx.save(found[0], path)
            results.append((kind.__name__, not passes(source, path)))
            if not results[-1][1]:
                print(f"  missed in {build.__name__}: {found[1]}", flush=True)
    return is_clean, results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", type=int, default=45, help="faults in each model")
    options, seeded, caught, alarms = parser.parse_args(), Counter(), Counter(), []
    with tempfile.TemporaryDirectory() as folder:
        for field, builders in FIELDS.items():
            for build in builders:
                is_clean, results = try_model(build, options.seed, options.each, Path(folder))
                alarms += [build.__name__] * (not is_clean)
                for kind, is_caught in results:
                    seeded.update([field, kind, "all"])
                    caught.update([field, kind, "all"] * is_caught)
    for key in (*FIELDS, *(kind.__name__ for kind in KINDS), "all"):
        print(f"{key}: {caught[key]} of {seeded[key]} caught")
    print(f"clean files that failed: {', '.join(alarms) or 'none'}")
    return 0 if caught["all"] >= TARGET * seeded["all"] and not alarms else 1


if __name__ == "__main__":
    sys.exit(main())
