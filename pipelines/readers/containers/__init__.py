"""The general-purpose file formats that can hold a generic input, one module for each.

Each has a function `is_...(path)`, and a context manager `open_...(path)` that yields the file's
arrays as `Variable`s, by name. The name of an array in a group or a struct is a path, `ece/Te`.
"""

from pathlib import Path


def starts_with(path: Path, signature: bytes) -> bool:
    """Return whether `path` is a regular file that begins with these bytes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(signature)) == signature
