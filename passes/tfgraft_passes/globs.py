"""How a glob selects nodes."""

from fnmatch import fnmatchcase


def matches(name: str, glob: str) -> bool:
    """Whether the glob fits the node's whole name, or one of the scopes that it lies in."""
    return any(fnmatchcase(name, form) for form in (glob, f"{glob}/*", f"*/{glob}/*"))
