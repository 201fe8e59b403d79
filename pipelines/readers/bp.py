"""Read a BP file through a supervised child process, with a bound on every wait."""

import json
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Samples
from intershot.pipelines.system.adios import plain_message

_TIMEOUT_S = 60
_HEADER_BYTES = 64
_BYTE_ORDER_AT, _VERSION_AT = 36, 37
_WRITER_IS_ACTIVE_AT = {4: 38, 5: 39}


class BpReader:
    """Any failure ends the child and raises OSError. The next call starts another."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._child: ExitStack | None = None

    def describe(self) -> dict[str, Any]:
        """`variables`, each 2-D one with its `dtype` and every step's shape; `stream_attrs`."""
        return self._ask({}, None)

    def read(self, variable: str, step: int, rows: range, columns: range, dtype: str) -> Samples:
        samples = np.empty((len(rows), len(columns)), dtype)
        start = [rows.start, columns.start]
        self._ask(
            {"variable": variable, "step": step, "start": start, "count": samples.shape}, samples
        )
        return samples

    def close(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None

    def _ask(self, request: dict[str, Any], into: Samples | None) -> dict[str, Any]:
        try:
            return self._exchange(request, into)
        except (ConnectionError, TimeoutError):
            # The child was killed or frozen, which says nothing about the file.
            return self._exchange(request, into)

    def _exchange(self, request: dict[str, Any], into: Samples | None) -> dict[str, Any]:
        if self._child is None:
            self._start()
        try:
            self._socket.sendall(json.dumps(request).encode() + b"\n")
            line = self._replies.readline()
            reply: dict[str, Any] = json.loads(line) if line.endswith(b"\n") else {}
            if "error" in reply:
                raise OSError(plain_message(reply["error"]))
            n_expected = 0 if into is None else into.nbytes
            n_received = 0 if into is None else self._replies.readinto(into.data.cast("B"))
            if not line.endswith(b"\n") or n_received != n_expected:
                raise ConnectionError("the ADIOS2 reader process ended without an answer")
        except BaseException:
            self.close()
            raise
        return reply

    def _start(self) -> None:
        with ExitStack() as stack:
            self._socket, theirs = socket.socketpair()
            stack.enter_context(self._socket).settimeout(_TIMEOUT_S)
            self._replies = stack.enter_context(self._socket.makefile("rb"))
            script = Path(__file__).with_name("_bp_process.py")
            with theirs:
                process = subprocess.Popen(
                    [
                        sys.executable,
                        "-P",
                        script,
                        self._path,
                        str(theirs.fileno()),
                        str(_TIMEOUT_S),
                    ],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    process_group=0,  # Ctrl-C is for the parent, which then ends the child
                )
            stack.callback(process.wait, _TIMEOUT_S)
            stack.callback(process.kill)
            self._child = stack.pop_all()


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
