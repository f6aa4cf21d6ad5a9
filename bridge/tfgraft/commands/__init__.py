"""The commands that write no model, and the checks made before any command starts."""
