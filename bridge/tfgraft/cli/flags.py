"""Every flag, by its key in a recipe, and the commands that take it."""

from pathlib import Path
from typing import Any

import click


def _value(flags: str, metavar: str, text: str, kind: Any = str, **settings: Any) -> dict[str, Any]:
    return {"param_decls": flags.split(), "metavar": metavar, "help": text, "type": kind, **settings}


def _many(flags: str, metavar: str, text: str) -> dict[str, Any]:
    return _value(flags, metavar, text, multiple=True)


def _switch(flags: str, text: str) -> dict[str, Any]:
    return {"param_decls": flags.split(), "help": text, "is_flag": True, "default": None}


_FLAGS = {
    "output": _value("--out -o", "OUT.onnx", "The file to write, or a folder."),
    "inputs": _many("--input", "NAME[DIMS]", "Any tensor. A dim is a number, a name, ? or -1."),
    "outputs": _many("--output", "NAME", "Any tensor or layer."),
    "checkpoint": _value("--checkpoint", "PREFIX", "Where the variables' values are.", Path),
    "signature": _value("--signature", "KEY", "Which signature of a SavedModel."),
    "tags": _many("--tag", "TAG", "Which graph of a SavedModel: all of its tags."),
    "set": _many("--set", "NAME=VALUE", "Pin a tensor, such as a training switch."),
    "trust_code": _switch("--trust-code", "Let the model's stored Python code run."),
    "imports": _many("--import", "MODULE_OR_FILE", "Python code that defines the model's own layers."),
    "resize": _many("--resize", "[GLOB=]MODE", "Make resizes nearest, linear or cubic."),
    "activation": _many("--activation", "GLOB=NAME", "Swap activations, as in swish=hard_swish."),
    "passes": _many("--pass", "FILE.py:FUNCTION", "Run an onnx-graphsurgeon pass of your own."),
    "keep_dropout": _switch("--keep-dropout", "Monte Carlo dropout: a new mask each run."),
    "keep_random": _many("--keep-random", "GLOB", "Leave these random ops in."),
    "bypass": _many("--bypass", "LAYER", "Take out a layer, such as augmentation."),
    "keep_batch_stats": _switch("--keep-batch-stats", "Leave batch norm in training mode."),
    "averaged_weights": _switch("--averaged-weights/--no-averaged-weights", "The weights' moving averages."),
    "extensions": _switch("--extensions", "Allow ops of onnxruntime-extensions, as for hashing text."),
    "opset": _value("--opset", "N", "11 or later; 18 by default.", int),
    "verify": _switch("--verify/--no-verify", "Compare with TensorFlow (the default)."),
    "data": _value("--data", "PATH", "Samples: .npz, .npy, CSV, WAV, images, TFRecords, or a folder.", Path),
    "labels": _value("--labels", "FILE", "Class numbers, names, one-hot rows or a file,label table.", Path),
    "image_size": _value("--image-size", "HxW", "For images, where the model leaves it free."),
    "mean": _value("--mean", "M[,M,M]", "Pixels become (pixel - mean) * scale."),
    "scale": _value("--scale", "S[,S,S]", "See --mean; 1/255 is a valid number."),
    "bgr": _switch("--bgr", "The model takes blue first."),
    "rtol": _value("--rtol", "R", "Error allowed, as a share of each element (1e-3).", float),
    "atol": _value("--atol", "A", "Plus this share of the tensor's largest value (1e-4).", float),
    "thresholds": _many("--threshold", "[OUTPUT:]KEY=V", "Such as logits:top1=0.99 or psnr=40."),
    "map": _many("--map", "NAME=FILE_NAME", "Pair an input or output with the file's."),
    "time_limit": _value("--time-limit", "SECONDS", "For one run of a model with loops (30).", float),
    "targets": _many("--target", "RUNTIME", "onnxruntime (the default), openvino, opencv or tensorrt."),
    "openvino": _switch("--openvino/--no-openvino", "Also write OUT.xml and OUT.bin."),
    "device": _value("--device", "NAME", "The OpenVINO device to run on (CPU)."),
    "bounds": _many("--bounds", "DIM=MIN..MAX", "Bound a named dimension for OpenVINO."),
    "precision": _value("--precision", "fp32|fp16|int8|int8-dynamic", "int8 is calibrated on --data."),
    "weights_only": _switch("--weights-only", "Reduce only the weights; needs no data."),
    "budget": _many("--budget", "KEY=V", "The accuracy to keep, such as top1=0.995."),
    "append": _many("--append", "[OUTPUT=]OP", "End an output with softmax, sigmoid, argmax or topk:K."),
    "cast": _many("--cast", "NAME=DTYPE", "Give an input or output another type."),
    "nchw": _many("--nchw", "NAME", "Give this input or output its channels first."),
    "image_input": _many("--image-input", "NAME", "Take uint8, with --mean, --scale and --bgr built in."),
    "rename": _many("--rename", "OLD=NEW", "Rename an input or output."),
    "recipe": _value("--recipe", "FILE.toml", "Options from a file; flags override it.", Path),
    "save_recipe": _value("--save-recipe", "FILE.toml", "Write these options as a recipe.", Path),
    "report": _value(
        "--report", "FILE.html", "A page that draws the graph; written if a check fails too.", Path
    ),
    "save_failing": _value("--save-failing", "FILE.npz", "Keep a failing input, for --data.", Path),
    "npz": _value("--out -o", "FILE.npz", "Save the values.", Path),
    "tensors": _switch("--tensors", "List each layer's output, ready for --input and --output."),
    "threads": _value("--threads", "N", "All cores by default.", click.IntRange(1)),
    "batch": _value("--batch", "N", "For a free first axis (1).", click.IntRange(1)),
    "seconds": _value("--seconds", "S", "How long to time each file (2).", click.FloatRange(0)),
    "json": _switch("--json", "Print one JSON document."),
    "verbose": _switch("--verbose -v", "Show every edit, each rule that fires, and the libraries' logs."),
}
_MODEL = "inputs checkpoint signature tags set trust_code imports"
_EDITS = "outputs resize activation passes append cast keep_random bypass keep_batch_stats averaged_weights"
_DATA = "data image_size mean scale bgr time_limit"
_JUDGING = "labels rtol atol thresholds targets device recipe report save_failing"
_KEYS = {
    "convert": f"""output {_MODEL} {_EDITS} keep_dropout extensions opset verify {_DATA} {_JUDGING}
        openvino bounds precision weights_only budget nchw image_input rename save_recipe""",
    "inspect": f"{_MODEL} outputs tensors report",
    "get": f"npz {_MODEL} {_DATA}",
    "verify": f"{_MODEL} {_EDITS} {_DATA} {_JUDGING} map budget",
    "bench": "threads batch seconds inputs device",
}


def flags_of(command: str) -> list[click.Option]:
    taken = {*_KEYS[command].split(), "json", "verbose"} if command in _KEYS else set()
    flags = {key: dict(flag) for key, flag in _FLAGS.items() if key in taken}
    return [click.Option([*flag.pop("param_decls"), key], **flag) for key, flag in flags.items()]
