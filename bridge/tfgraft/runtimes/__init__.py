"""The libraries that run models, and the child process that keeps their crashes from us."""
