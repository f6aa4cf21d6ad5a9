"""onnx-graphsurgeon passes, one a file, and their runner."""
