"""Decides whether a file is right. It opens the original model itself, and uses none of the converter's code."""
