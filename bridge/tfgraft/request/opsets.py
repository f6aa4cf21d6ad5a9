"""The range of opsets that translation serves."""

OLDEST = 13
NEWEST = 28
"""The newest that onnxruntime runs."""
NEWEST_RANDOM = 21
"""The newest at which onnxruntime has kernels for random ops."""
