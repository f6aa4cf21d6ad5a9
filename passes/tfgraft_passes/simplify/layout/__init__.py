"""Carry a layout from one convolution to the next, so that the Transposes between them cancel."""
