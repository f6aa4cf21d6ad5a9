"""Attention, found by what it computes: `scores` and `block` read it, and the other modules write it."""
