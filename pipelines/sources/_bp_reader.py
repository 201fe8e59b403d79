"""Read a BP file through a supervised child process, with a bound on every wait."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from intershot.pipelines.adios import plain_message
from intershot.pipelines.source import Samples

_PATIENCE_S = 60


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
            stack.enter_context(self._socket).settimeout(_PATIENCE_S)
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
                        str(_PATIENCE_S),
                    ],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    process_group=0,  # Ctrl-C is for the parent, which then ends the child
                )
            stack.callback(process.wait, _PATIENCE_S)
            stack.callback(process.kill)
            self._child = stack.pop_all()
