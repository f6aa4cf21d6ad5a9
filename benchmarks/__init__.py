"""Measurements of tfgraft beside its peers."""
