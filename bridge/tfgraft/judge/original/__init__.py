"""The user's own TensorFlow model, as the judge opens and runs it."""
