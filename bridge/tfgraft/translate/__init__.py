"""Translation of TensorFlow ops to ONNX."""
