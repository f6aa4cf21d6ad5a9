"""The runtimes that a file can be delivered for, one module for each."""
