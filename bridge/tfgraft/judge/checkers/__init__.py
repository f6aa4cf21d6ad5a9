"""A checker for each kind of claim. `table.py` lists them."""
