"""Symbolic shape inference that never copies a weight."""
