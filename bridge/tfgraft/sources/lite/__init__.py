"""TensorFlow Lite files, which are rewritten in TensorFlow's ops."""
