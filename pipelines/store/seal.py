"""JSON files that carry their own checksum, so that a changed digit is an error and not a number.

Zarr has no checksum for metadata, and JSON has no comments. So the seal is a last line of 64 blanks
and tabs, which spell the length and the CRC-32C of the text before it. Every JSON parser ignores
that line, and a program that rewrites the file drops it. A text editor keeps it, but then the
length shows the edit: a fault changes bytes in place, or cuts the seal off. So a deliberate change
seldom looks like damage, as it would if the checksum were a key. The first release wrote no seals.
"""

import json
import re
from typing import Any

import google_crc32c

_BROKEN = "fails its checksum (if you edited it by hand, delete its blank last line)"
_SEAL = re.compile(rb"\n[ \t]{64}\n")
_SEAL_BYTES = 66


def sealed(document: dict[str, Any], indent: int | None = None) -> bytes:
    """Return the content of a JSON file, with its seal."""
    text = json.dumps(document, indent=indent, allow_nan=False).encode()
    return text + _seal_of(text)


def is_sealed(content: bytes) -> bool:
    """Say whether a file ends in a seal for a text of its length."""
    seal, length = content[-_SEAL_BYTES:], len(content) - _SEAL_BYTES
    return _SEAL.fullmatch(seal) is not None and seal.startswith(_spelled(length), 1)


def unsealed(content: bytes) -> dict[str, Any]:
    """Parse a JSON file, sealed or not, or raise a ValueError that says what is wrong with it."""
    if not content:
        raise ValueError("is empty")
    if is_sealed(content) and content[-_SEAL_BYTES:] != _seal_of(content[:-_SEAL_BYTES]):
        raise ValueError(_BROKEN)
    try:
        document = json.loads(content)
    except ValueError:
        raise ValueError("is cut short or garbled") from None
    if not isinstance(document, dict):
        raise ValueError("is cut short or garbled")
    return document


def _seal_of(text: bytes) -> bytes:
    return b"\n" + _spelled(len(text)) + _spelled(google_crc32c.value(text)) + b"\n"


def _spelled(number: int) -> bytes:
    return f"{number:032b}".replace("0", " ").replace("1", "\t").encode()
