"""The index, which caches a folder's outcomes in one hidden file.

Nothing depends on it. Each entry has the stamps of the files that it was read from, and is used
only while those are unchanged. So any process may replace it with its own view, without a lock.
"""

import logging
import zlib
from pathlib import Path
from typing import NamedTuple

import msgpack

from intershot.pipelines.catalogue.outcome import UNICODE_ERRORS, Outcome
from intershot.pipelines.catalogue.record import State
from intershot.pipelines.store.lease import draft_beside

INDEX_NAME = ".outcomes.index"
# An index with other fields fails its checksum. Raise the number if a field changes its meaning.
_SEED = zlib.crc32(repr((1, Outcome._fields)).encode())
_STATES = {state.value: state for state in State}

_LOG = logging.getLogger(__name__)


class Entry(NamedTuple):
    stamp: tuple[int, ...]
    outcome: Outcome | None
    """None for what is not a shot, such as another program's Zarr store."""


def load_index(folder: Path) -> dict[str, Entry]:
    """Return the entries by their stores' places, or none if the index is lost or damaged."""
    file = folder / INDEX_NAME
    try:
        content = memoryview(file.read_bytes() if file.is_file() else b"")
        if content[:4] != _checksum(content[4:]):
            return {}
        rows = msgpack.unpackb(content[4:], use_list=False, unicode_errors=UNICODE_ERRORS)
        return {
            place: Entry(stamp, Outcome(folder, place, _STATES[rest[0]], *rest[1:]))
            for stamp, place, *rest in rows
        }
    except (OSError, ValueError, TypeError, LookupError) as error:
        _LOG.debug("The index %s is rebuilt: %s", file, error)
        return {}


def save_index(folder: Path, entries: dict[str, Entry]) -> None:
    """Replace the index in one step, if the folder can be written."""
    rows = [(stamp, *outcome[1:]) for stamp, outcome in entries.values() if outcome]
    content = msgpack.packb(rows, unicode_errors=UNICODE_ERRORS)
    try:
        draft = draft_beside(folder / INDEX_NAME)
        try:
            draft.write_bytes(_checksum(content) + content)
            draft.replace(folder / INDEX_NAME)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        _LOG.debug("%s gets no index: %s", folder, error)


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, _SEED).to_bytes(4, "little")
