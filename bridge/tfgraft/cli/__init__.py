"""The `tfgraft` command."""
