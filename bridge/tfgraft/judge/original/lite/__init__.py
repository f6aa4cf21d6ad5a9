"""Opens a TensorFlow Lite file and runs it, or parts of it, in the interpreter."""
