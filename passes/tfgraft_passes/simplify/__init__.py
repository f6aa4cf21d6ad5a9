"""Passes that keep a model's meaning."""
