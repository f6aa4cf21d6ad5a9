"""What to type in place of a flag of the tf2onnx command."""

_MODEL = "give the model itself as the first argument"
_NONE = "none is needed"

TF2ONNX_FLAGS = {
    "--saved-model": _MODEL,
    "--graphdef": _MODEL,
    "--keras": _MODEL,
    "--inputs": "--input NAME or --input 'NAME[1,224,224,3]', once for each",
    "--outputs": "--output NAME, once for each; -o names the file",
    "--signature_def": "--signature KEY",
    "--concrete_function": "--signature KEY, or pass the function to tfgraft.convert",
    "--inputs-as-nchw": "--nchw NAME",
    "--outputs-as-nchw": "--nchw NAME",
    "--rename-inputs": "--rename OLD=NEW",
    "--rename-outputs": "--rename OLD=NEW",
    "--use-graph-names": "--rename OLD=NEW",
    "--ignore_default": "--input NAME",
    "--use_default": f"{_NONE}: defaults are used unless they select training; --set NAME=VALUE overrides",
    "--large_model": f"{_NONE}: weights past 2 GB go to OUT.onnx.data",
    "--fold_const": f"{_NONE}: constants are always folded",
    "--custom-ops": "handlers= in tfgraft.convert",
    "--extra_opset": "handlers= in tfgraft.convert",
    "--load_op_libraries": "tf.load_op_library, then tfgraft.convert with handlers=",
    "--continue_on_error": "there is none: a file that may be wrong is never written",
    "--tflite": "give the file as MODEL",
    "--tfjs": "give the file as MODEL",
    "--dequantize": "there is none: quantisation is kept",
    "--output_frozen_graph": "there is none",
    "--debug": "-v",
}


def foreign_flag(words: list[str]) -> str | None:
    """Advice, if the command line holds one of tf2onnx's flags."""
    for flag, following in zip(words, [*words[1:], ""], strict=False):
        name, _, attached = flag.partition("=")
        if name in TF2ONNX_FLAGS:
            return f"{name} is a flag of tf2onnx. In tfgraft: {TF2ONNX_FLAGS[name]}."
        if name == "--output" and (attached or following).endswith(".onnx"):
            return f"--output names a tensor. To name the file, write -o {attached or following}."
    return None
