"""The runtimes that `bench` times, each served from a child process of its own."""
