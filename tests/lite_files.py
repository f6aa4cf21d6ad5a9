"""Writes TensorFlow Lite files, with the converter or op by op, and runs them as their users do."""

from pathlib import Path

import flatbuffers
import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

from old_graphs import values

OPS = tf.lite.OpsSet
KERNELS = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


def converted(function, *specs, kind="float", path="model.tflite", **settings):
    """A shape stands for a float input of that shape."""
    specs = [
        x if isinstance(x, tf.TensorSpec) else tf.TensorSpec(x, name=f"x{i}") for i, x in enumerate(specs)
    ]
    traced = tf.function(function, input_signature=specs, autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced.get_concrete_function()])
    if kind != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if kind in ("int8", "uint8", "int16", "float ports"):
        samples = [[values(*(n or 1 for n in x.shape), seed=seed) for x in specs] for seed in range(8)]
        converter.representative_dataset = lambda: samples
    if kind == "int16":
        converter.target_spec.supported_ops = [
            OPS.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        ]
    if kind in ("int8", "uint8"):
        converter.inference_input_type = converter.inference_output_type = tf.as_dtype(kind)
    if settings.pop("flex", False):
        converter.target_spec.supported_ops = [OPS.TFLITE_BUILTINS, OPS.SELECT_TF_OPS]
        converter._experimental_lower_tensor_list_ops = False
    vars(converter).update(settings)
    Path(path).write_bytes(converter.convert())
    return path


def table(kind, **fields):
    vars(made := getattr(schema, f"{kind}T")()).update(fields)
    return made


class ByHand:
    """A file of one subgraph, for what today's converter does not write."""

    def __init__(self):
        self.graph = table("SubGraph", tensors=[], operators=[], inputs=[])
        self.model = table(
            "Model", version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[table("Buffer")]
        )

    def tensor(self, shape=(), dtype="float32", grid=None, **fields):
        """`grid` is a scale and a zero."""
        fields = {
            "name": f"t{len(self.graph.tensors)}",
            "type": getattr(schema.TensorType, dtype.upper()),
        } | fields
        if grid:
            fields["quantization"] = table("QuantizationParameters", scale=[grid[0]], zeroPoint=[grid[1]])
        self.graph.tensors.append(table("Tensor", shape=list(shape), **fields))
        return len(self.graph.tensors) - 1

    def input(self, *args, **fields):
        self.graph.inputs.append(self.tensor(*args, **fields))
        return self.graph.inputs[-1]

    def constant(self, value, grid=None, shape=None, **fields):
        self.model.buffers.append(table("Buffer", data=np.frombuffer(value.tobytes(), "u1")))
        return self.tensor(
            shape or value.shape, value.dtype.name, grid, buffer=len(self.model.buffers) - 1, **fields
        )

    def op(self, kind, inputs, outputs, options=None):
        """Bytes are a custom op's options."""
        code = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        custom = None if hasattr(schema.BuiltinOperator, kind) else kind
        entry = table(
            "OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), customCode=custom
        )
        made = table("Operator", opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=outputs)
        if isinstance(options, bytes):
            made.customOptions = list(options)
        elif options:
            made.builtinOptions = options
            made.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        self.model.operatorCodes.append(entry)
        self.graph.operators.append(made)
        self.graph.outputs = outputs
        return outputs[0]

    def save(self, path="model.tflite"):
        return write(self.model, path)


def write(model, path="model.tflite"):
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), b"TFL3")
    Path(path).write_bytes(builder.Output())
    return path


def read(path):
    return flatbuffer_utils.read_model(path)


def operators_in(path):
    model = read(path)
    return {
        flatbuffer_utils.opcode_to_name(model, x.opcodeIndex)
        for y in model.subgraphs
        for x in y.operators or ()
    }


def interpret(path, *inputs):
    interpreter = tf.lite.Interpreter(path, experimental_op_resolver_type=KERNELS)
    for port, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(port["index"], value.shape)
    interpreter.allocate_tensors()
    for port, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(port["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def run_all(path, *inputs):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)})


def stored_arrays(path):
    return list(map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer))
