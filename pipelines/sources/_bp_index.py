"""Whether a BP file is whole. ADIOS2 reads one with a cut index as a shorter file, in silence."""

import struct
from pathlib import Path

from intershot.pipelines.errors import InputError

_HEADER_BYTES = 64
_BYTE_ORDER_AT, _VERSION_AT = 36, 37
_WRITER_IS_ACTIVE_AT = {4: 38, 5: 39}


def check_index(folder: Path) -> tuple[str, ...]:
    """Refuse a closed file whose index lacks steps. Return a note for one that is not closed."""
    index = (folder / "md.idx").read_bytes()
    truncated = InputError(f"{folder} is truncated: its md.idx and md.0 do not end together.")
    if len(index) < _HEADER_BYTES:
        raise truncated
    version, order = index[_VERSION_AT], ">" if index[_BYTE_ORDER_AT] else "<"
    if version not in _WRITER_IS_ACTIVE_AT:
        return ()
    if index[_WRITER_IS_ACTIVE_AT[version]]:
        return (
            f"{folder} is still being written, or its writer was killed. "
            "The shot ends with the last whole step that is there now.",
        )
    try:
        end = _bp4_metadata_end(index, order) if version == 4 else _bp5_metadata_end(index, order)
    except struct.error:
        raise truncated from None
    if end != (folder / "md.0").stat().st_size:
        raise truncated
    return ()


def _bp4_metadata_end(index: bytes, order: str) -> int:
    """Each step has eight numbers, of which the sixth is where its metadata ends."""
    steps = list(struct.iter_unpack(f"{order}8Q", index[_HEADER_BYTES:]))
    return int(steps[-1][5]) if steps else _HEADER_BYTES


def _bp5_metadata_end(index: bytes, order: str) -> int:
    """Records have a letter and a length; a step's begins with its metadata's place and size."""
    position, end = _HEADER_BYTES, 0
    while position < len(index):
        kind, length, place, size = struct.unpack_from(f"{order}c3Q", index, position)
        position += 9 + length
        if kind == b"s" and position <= len(index):
            end = place + size
    return end
