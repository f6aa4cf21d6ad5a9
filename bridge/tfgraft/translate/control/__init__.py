"""Loops, conditionals and the tensor lists that they carry."""
