"""Finds the outputs of a graph that declares none: what its author predicts with."""
