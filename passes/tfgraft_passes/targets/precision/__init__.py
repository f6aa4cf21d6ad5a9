"""Rewrites that trade precision for size. Their callers judge the result."""
