"""Rewrites for OpenCV's dnn module. They aim at 4.10 and at 5 alike, so that one file serves both."""
