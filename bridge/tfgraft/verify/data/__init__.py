"""The user's own samples."""
