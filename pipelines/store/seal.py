"""JSON files that carry their own checksum, so that a changed digit is an error and not a number.

Zarr has no checksum for metadata, and JSON has no comments. So the seal is a last line of 32 blanks
and tabs, which spell the CRC-32C of the text before it. Every JSON parser ignores that line, and a
program that rewrites the file drops it. A deliberate change therefore never looks like damage,
as it would if the checksum were one of the keys. The first release wrote no seals.
"""

import json
import re
from typing import Any

import google_crc32c

_SEAL = re.compile(rb"\n[ \t]{32}\n")
_SEAL_BYTES = 34


def sealed(document: dict[str, Any], indent: int | None = None) -> bytes:
    """Return the content of a JSON file, with its seal."""
    text = json.dumps(document, indent=indent, allow_nan=False).encode()
    return text + _seal_of(text)


def is_sealed(content: bytes) -> bool:
    return _SEAL.fullmatch(content[-_SEAL_BYTES:]) is not None


def unsealed(content: bytes) -> dict[str, Any]:
    """Parse a JSON file, sealed or not, or raise a ValueError that says what is wrong with it."""
    if not content:
        raise ValueError("is empty")
    if is_sealed(content) and content[-_SEAL_BYTES:] != _seal_of(content[:-_SEAL_BYTES]):
        raise ValueError("fails its checksum")
    try:
        document = json.loads(content)
    except ValueError:
        raise ValueError("is cut short or garbled") from None
    if not isinstance(document, dict):
        raise ValueError("is cut short or garbled")
    return document


def _seal_of(text: bytes) -> bytes:
    bits = f"{google_crc32c.value(text):032b}"
    return f"\n{bits}\n".replace("0", " ").replace("1", "\t").encode()
