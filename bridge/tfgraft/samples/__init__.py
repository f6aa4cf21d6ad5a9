"""Inputs to compare on: the user's own data, or generated samples."""
