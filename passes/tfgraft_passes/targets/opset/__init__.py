"""Write a finished graph for an older operator set."""
