"""Reads the Python code that a Lambda layer stores, from any Python since 2.7, without letting Python run it."""
