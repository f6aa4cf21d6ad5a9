"""Repairs on the TensorFlow side, for what ONNX could no longer recover."""
