"""What TensorRT's ONNX parser documents, and rewrites that bring a graph within it."""

RELEASE = "TensorRT 10.1"
OLDEST_OPSET, NEWEST_OPSET = 9, 20
