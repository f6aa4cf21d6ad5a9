"""Keras files: which are meant, how their model is built without running their code, and its trace."""
