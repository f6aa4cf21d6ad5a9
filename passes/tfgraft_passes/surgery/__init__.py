"""Passes that change what a model computes, or how it is called. Each edit makes a claim."""
