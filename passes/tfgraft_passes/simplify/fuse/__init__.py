"""Fusions into the standard ONNX ops that runtimes have fast kernels for."""
