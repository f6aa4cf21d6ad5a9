"""A light, editable form of TensorFlow graphs, with weights held as arrays."""
