"""ONNX ops spelt in other ops, for the types that onnxruntime could only run them in by losing digits."""
