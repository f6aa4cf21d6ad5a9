"""Results as terminal text and as a web page."""
