"""Readers that turn each model format into one graph."""
