"""Training noise: recognised by what a region computes, and replaced by its expectation."""
