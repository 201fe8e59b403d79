"""A child process that exchanges lines of JSON on a socket, and samples in shared memory.

Every call to ADIOS2 is made in such a child. Its bindings hold the GIL while they wait, which
would freeze a Dask worker, and a damaged file or a lost peer can hang or crash them.

The parent makes a `Child` from the name of a module, and that module calls `attach`. Each then
has its end of a `Link`. Children import this module, so it must import nothing heavy but NumPy.
"""

import ctypes
import json
import logging
import math
import mmap
import os
import signal
import socket
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

if TYPE_CHECKING:
    from concurrent.futures import Executor

_LOG = logging.getLogger(__name__)

# The longest wait for the other process to take a message, or for a child to exit.
_TIMEOUT_S = 60
# How much of the end of a child's output is searched for its last line.
_TAIL_BYTES = 300
# From <linux/prctl.h> and <linux/memfd.h>.
_PR_SET_PDEATHSIG = 1
_MFD_CLOEXEC = 1
_SPAWNERS: "dict[int, Executor]" = {}


class Child:
    """Runs `python -m module` until `close` is called, which kills the process and waits for it.

    The kernel kills the child if this process dies first. A child with `is_independent` is never
    killed: it ends by itself once its link has closed, and writes to our standard error.
    """

    def __init__(
        self, module: str, environment: Mapping[str, str], *, is_independent: bool = False
    ) -> None:
        # Only a parent needs these, and a child starts sooner without them.
        import subprocess
        import tempfile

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
                self.process = spawn() if is_independent else _spawner().submit(spawn).result()
            stack.callback(self.process.wait, _TIMEOUT_S)
            if not is_independent:
                stack.callback(self.process.kill)
            stack.callback(ours.close)
            self.link = Link(ours, memory)
            self.close = stack.pop_all().close
        _LOG.debug("Started %s as process %d.", module, self.process.pid)

    def quote_last_output(self) -> str:
        """Quote the child's last line of output, if any, as a clause for a message on its end."""
        if self._output is None:
            return ""
        size = os.fstat(self._output.fileno()).st_size
        tail = os.pread(self._output.fileno(), _TAIL_BYTES, max(0, size - _TAIL_BYTES))
        line = tail.decode(errors="replace").strip().rpartition("\n")[2]
        return f", last saying '{line}'" if line else ""


def attach() -> "Link":
    """In the child, return its end of the link, and have the child killed if its parent dies."""
    connection, memory, parent = map(int, sys.argv[1:])
    if parent:
        # A call that blocks with the GIL held would never notice that the socket has closed.
        die_with_parent(parent)
    return Link(socket.socket(fileno=connection), memory)


def die_with_parent(parent: int) -> None:
    """Have the kernel kill this process when its parent, which has this id, ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:  # the parent died before the signal was asked for
        sys.exit()


class Link:
    """One end of the connection between a parent and its child.

    Sending and receiving raise ConnectionError once the other process has gone. The link's shared
    memory is used either through `slots` or through `shared_array`, and not through both.
    """

    def __init__(self, connection: socket.socket, memory: int) -> None:
        self.connection = connection
        self._memory = memory
        self._mapped: mmap.mmap | None = None
        self._unread = bytearray()

    def send(self, **message: Any) -> None:
        self.connection.settimeout(_TIMEOUT_S)
        self.connection.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)

    def receive(self, timeout: float) -> dict[str, Any] | None:
        """Return the next message, or None if nothing arrives for `timeout` seconds."""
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
        """In the child, wait for the next message for as long as the parent lives."""
        while (message := self.receive(_TIMEOUT_S)) is None:
            pass
        return message

    def slots(self, n_slots: int, shape: tuple[int, int], dtype: DTypeLike) -> "Slots":
        """Divide the shared memory into slots. Both ends must give the same arguments."""
        return Slots(self._memory, n_slots, shape, dtype)

    def shared_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """View the start of the shared memory as an array, and enlarge the memory if need be.

        Both ends must ask for the same sizes in the same order.
        """
        n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        if self._mapped is None or len(self._mapped) < n_bytes:
            self._mapped = _map(self._memory, n_bytes)
        return np.ndarray(shape, dtype, self._mapped)


class Slots:
    """Room for a few chunks, which both processes see. Pages take memory once they are used."""

    def __init__(self, memory: int, n_slots: int, shape: tuple[int, int], dtype: DTypeLike) -> None:
        self._n_channels = shape[0]
        n_bytes = n_slots * shape[0] * shape[1] * np.dtype(dtype).itemsize
        self._values = np.frombuffer(_map(memory, n_bytes), dtype).reshape(n_slots, -1)

    def chunk(self, slot: int, n_samples: int) -> NDArray[Any]:
        """View a slot as (channel, sample). The view is contiguous even for a short chunk."""
        return self._values[slot, : self._n_channels * n_samples].reshape(self._n_channels, -1)


def _map(memory: int, n_bytes: int) -> mmap.mmap:
    os.ftruncate(memory, n_bytes)
    return mmap.mmap(memory, n_bytes)


def _spawner() -> "Executor":
    """Return the one lasting thread that starts this process's children.

    Linux sends the parent-death signal when the thread that started a child ends. A fork inherits
    no threads, so there is one for each process id.
    """
    # This import fails once the main thread has ended, when a Sender may still need its child.
    from concurrent.futures import ThreadPoolExecutor

    return _SPAWNERS.setdefault(os.getpid(), ThreadPoolExecutor(1, "intershot-spawner"))


def _anonymous_file() -> int:
    """Create a file in memory that, unlike one in /dev/shm, cannot be left behind."""
    # conda's Python lacks `os.memfd_create`.
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"intershot", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
