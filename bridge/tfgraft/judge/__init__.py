"""TensorFlow on the user's own model, against the files that we deliver."""
