"""Twins: ops that TensorFlow cannot run on a CPU, or runs wrongly, built from those that it can."""
