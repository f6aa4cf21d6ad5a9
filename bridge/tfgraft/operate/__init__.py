"""Chooses the passes that a recipe asks for, and runs them on the ONNX graph."""
