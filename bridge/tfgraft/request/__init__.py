"""What the user asks for: the recipe, the notations that it is typed in, and the limits."""
