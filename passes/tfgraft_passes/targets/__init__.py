"""Passes for one runtime or one precision."""
