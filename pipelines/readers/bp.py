"""Read an ADIOS2 BP file through a child process, and check that its index is whole."""

import logging
import os
import struct
from pathlib import Path
from typing import Any

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Samples
from intershot.pipelines.system.child import Child

_LOG = logging.getLogger(__name__)

# A child that has not replied by then is taken to be frozen.
_TIMEOUT_S = 60
# The header of the index file, md.idx: its size, and the offsets of three of its bytes.
_HEADER_BYTES = 64
_BYTE_ORDER_AT, _VERSION_AT = 36, 37
_WRITER_IS_ACTIVE_AT = {4: 38, 5: 39}  # by BP version


class BpReader:
    """Reads one BP file, with a timeout on every wait.

    A child that dies or freezes is replaced, and the request repeated once. Any other failure
    ends the child and raises OSError, and the next call starts another.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._child: Child | None = None

    def describe(self) -> dict[str, Any]:
        """Return the file's 2-D `variables`, and its attribute `stream_attrs` or None.

        Each variable has a `dtype`, and `shapes` with its shape in every step.
        """
        return self._request()

    def read(self, variable: str, step: int, rows: range, columns: range, dtype: str) -> Samples:
        """Read a rectangle of a variable from one step."""
        start, shape = (rows.start, columns.start), (len(rows), len(columns))
        self._request(variable=variable, step=step, start=start, shape=shape, dtype=dtype)
        assert self._child is not None
        return self._child.link.shared_array(shape, dtype).copy()

    def close(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None

    def _request(self, **request: Any) -> dict[str, Any]:
        try:
            return self._request_once(request)
        except (ConnectionError, TimeoutError) as error:
            # The child was killed or frozen, which says nothing about the file.
            _LOG.debug("Replacing the process that reads %s: %s.", self._path, error)
            return self._request_once(request)

    def _request_once(self, request: dict[str, Any]) -> dict[str, Any]:
        if self._child is None:
            self._child = Child(f"{__package__}._bp_process", os.environ)
        try:
            return _exchange(self._child, {"path": str(self._path), **request})
        except BaseException:
            self.close()
            raise


def _exchange(child: Child, request: dict[str, Any]) -> dict[str, Any]:
    try:
        child.link.send(**request)
        reply = child.link.receive(_TIMEOUT_S)
    except ConnectionError:
        raise ConnectionError(
            f"the ADIOS2 reader process ended without an answer{child.quote_last_output()}"
        ) from None
    if reply is None:
        raise TimeoutError(f"the ADIOS2 reader process timed out after {_TIMEOUT_S} s")
    if "error" in reply:
        raise OSError(reply["error"])
    return reply


def check_index(folder: Path) -> tuple[str, ...]:
    """Refuse a closed file whose index lacks steps, and return a note for one that is not closed.

    ADIOS2 itself would read a file with a truncated index as a shorter shot.
    """
    index = (folder / "md.idx").read_bytes()
    truncated = InputError(f"{folder} is truncated: its md.idx and md.0 do not end together.")
    if len(index) < _HEADER_BYTES:
        raise truncated
    version = index[_VERSION_AT]
    order = ">" if index[_BYTE_ORDER_AT] else "<"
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
    """Return the size that md.0 should have, by a BP4 index."""
    # Each step has eight numbers, of which the sixth is where its metadata ends.
    steps = list(struct.iter_unpack(f"{order}8Q", index[_HEADER_BYTES:]))
    return int(steps[-1][5]) if steps else _HEADER_BYTES


def _bp5_metadata_end(index: bytes, order: str) -> int:
    """Return the size that md.0 should have, by a BP5 index."""
    position, end = _HEADER_BYTES, 0
    while position < len(index):
        # A record starts with a letter and a length, in 9 bytes. That of a step, "s", goes on
        # with the offset and the size of the step's metadata.
        kind, length, offset, size = struct.unpack_from(f"{order}c3Q", index, position)
        position += 9 + length
        if kind == b"s" and position <= len(index):
            end = offset + size
    return end
