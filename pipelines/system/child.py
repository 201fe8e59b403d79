"""A child process that takes lines of JSON on a socket, and samples in shared memory."""

import ctypes
import json
import mmap
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_TIMEOUT_S = 60
_PR_SET_PDEATHSIG = 1
# Linux signals a child when the thread that started it ends, so that thread must last.
_SPAWNER = ThreadPoolExecutor(1, "intershot-spawner")


class Link:
    """One end of the connection. A peer that has gone is a ConnectionError."""

    def __init__(self, connection: socket.socket, memory: int) -> None:
        self.connection, self._memory = connection, memory
        self._unread = bytearray()

    def send(self, **message: Any) -> None:
        self.connection.settimeout(_TIMEOUT_S)
        self.connection.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)

    def receive(self, timeout: float) -> dict[str, Any] | None:
        self.connection.settimeout(timeout)
        while (end := self._unread.find(b"\n")) < 0:
            try:
                data = self.connection.recv(2**16)
            except (TimeoutError, BlockingIOError):
                return None
            if not data:
                raise ConnectionError("the process has ended")
            self._unread += data
        message: dict[str, Any] = json.loads(self._unread[:end])
        del self._unread[: end + 1]
        return message

    def await_parent(self) -> dict[str, Any]:
        """For the child, whose waits end when its parent does."""
        while (message := self.receive(_TIMEOUT_S)) is None:
            pass
        return message

    def slots(self, n_slots: int, shape: tuple[int, int], dtype: DTypeLike) -> "Slots":
        return Slots(self._memory, n_slots, shape, dtype)


class Slots:
    """Room for a few chunks, which both processes see. Pages take memory once they are used."""

    def __init__(self, memory: int, n_slots: int, shape: tuple[int, int], dtype: DTypeLike) -> None:
        self._n_channels = shape[0]
        n_bytes = n_slots * shape[0] * shape[1] * np.dtype(dtype).itemsize
        os.ftruncate(memory, n_bytes)
        self._values = np.frombuffer(mmap.mmap(memory, n_bytes), dtype).reshape(n_slots, -1)

    def chunk(self, slot: int, n_samples: int) -> NDArray[Any]:
        """Contiguous, however short."""
        return self._values[slot, : self._n_channels * n_samples].reshape(self._n_channels, -1)


class Child:
    def __init__(
        self, module: str, environment: Mapping[str, str], *, is_independent: bool = False
    ) -> None:
        """An independent child shares our standard error, and ends by itself after we do."""
        with ExitStack() as stack:
            ours, theirs = socket.socketpair()
            stack.enter_context(ours)
            memory = _anonymous_file()
            stack.callback(os.close, memory)
            self._output = None if is_independent else stack.enter_context(tempfile.TemporaryFile())
            descriptors = [theirs.fileno(), memory]
            parent = 0 if is_independent else os.getpid()

            def spawn() -> subprocess.Popen[bytes]:
                return subprocess.Popen(
                    [sys.executable, "-P", "-m", module, *map(str, [*descriptors, parent])],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output or subprocess.DEVNULL,
                    stderr=self._output,
                    env={**environment, "OPENBLAS_NUM_THREADS": "1"},
                    pass_fds=descriptors,
                    start_new_session=True,  # Ctrl-C is for the parent, which then ends the child
                )

            with theirs:
                self.process = spawn() if is_independent else _SPAWNER.submit(spawn).result()
            stack.callback(self.process.wait, _TIMEOUT_S)
            if not is_independent:
                stack.callback(self.process.kill)
            stack.callback(ours.close)
            self.link = Link(ours, memory)
            self.close = stack.pop_all().close

    def last_words(self) -> str:
        """To append to a sentence about its end."""
        if self._output is None:
            return ""
        size = os.fstat(self._output.fileno()).st_size
        tail = os.pread(self._output.fileno(), 300, max(0, size - 300))
        line = tail.decode(errors="replace").strip().rpartition("\n")[2]
        return f", last saying '{line}'" if line else ""


def attach() -> Link:
    """The child's end."""
    connection, memory, parent = map(int, sys.argv[1:])
    if parent:
        # A call that blocks with the GIL held would never notice that the socket has closed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            sys.exit()
    return Link(socket.socket(fileno=connection), memory)


def _anonymous_file() -> int:
    """Unlike /dev/shm, it cannot be left behind. conda's Python lacks `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"intershot", 1)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
