"""The reference for a TensorFlow Lite file: its interpreter."""
