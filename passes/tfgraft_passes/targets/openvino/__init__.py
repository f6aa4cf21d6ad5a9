"""Rewrites of what OpenVINO rejects, or silently computes another way."""
