"""A model as its user knows it, step by step: for the list of tensors and the drawing."""
