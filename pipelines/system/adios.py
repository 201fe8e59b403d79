"""Keep ADIOS2 on the given addresses and ports, keep it from spinning, and tidy its messages.

This module does not import ADIOS2, so a parent process can use it as well as its child.
"""

import os
import re
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def sst_environment(advertised: str = "127.0.0.1", port: int | None = None) -> dict[str, str]:
    """Build the environment of a child that uses SST.

    A writer tells its readers to connect to `advertised` and `port`. The defaults suit a reader,
    to which nothing ever connects.
    """
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ADIOS2_", "INTERSHOT_"))
    }
    return inherited | {
        "ADIOS2_IP": advertised,
        # SST never uses the range's upper end, and crashes if both ends are the same.
        "ADIOS2_PORT_RANGE": "ANY" if port is None else f"{port}:{port + 1}",
        # Without this, SST looks up a server of its authors' and sends datagrams to it.
        "ATOM_SERVER_HOST": "",
        # These make glibc reuse the buffer that SST allocates for every step, and not map and
        # page in a new one.
        "MALLOC_MMAP_THRESHOLD_": str(2**25),
        "MALLOC_TRIM_THRESHOLD_": str(2**28),
    }


def with_overrides(defaults: dict[str, str], overrides: dict[str, str]) -> dict[str, str]:
    """Merge the user's engine parameters into ours, matching their names in any letter case.

    Our spelling is kept, since SST silently ignores a parameter that is spelt in another case.
    """
    spellings = {name.lower(): name for name in defaults}
    respelt = {spellings.get(name.lower(), name): value for name, value in overrides.items()}
    return defaults | respelt


def seal_sockets() -> None:
    """Shut out other hosts, and have the port freed at once on exit. Call it once SST has its peer.

    SST listens on every interface, so this process's listening sockets are tied to loopback. SST
    also cannot bind a port on which a closed connection lingers, so connections do not linger.
    """
    for found in _tcp_sockets():
        with suppress(OSError):  # Before Linux 5.7, only root may choose a device.
            if _is_listening(found):
                found.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            else:
                found.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


class BlockingReads:
    """Lets an SST reader sleep, and not spin, while the rest of a step is on its way.

    EVPath, which is SST's transport, retries a non-blocking read until a message is whole. That
    takes a whole core for as long as the link is the bottleneck. So its connections are made to
    block. Make this object before the engine opens, and call `enforce` before each step.
    """

    def __init__(self) -> None:
        # EVPath otherwise looks for a further message after each, which would block for ever.
        os.environ["CMReadAheadMsgLimit"] = "0"  # noqa: SIM112  (EVPath's spelling)
        self._connections: list[int] = []

    def enforce(self) -> None:
        """Make the connections block. EVPath undoes that whenever it has learnt a new format."""
        if not self._connections:
            self._connections = [it.fileno() for it in _tcp_sockets() if not _is_listening(it)]
        for descriptor in self._connections:
            with suppress(OSError):  # SST has closed it, and the next step reports that.
                os.set_blocking(descriptor, True)


def _tcp_sockets() -> Iterator[socket.socket]:
    """Lend out each of this process's TCP sockets in turn. They stay their library's to close."""
    for entry in Path("/proc/self/fd").iterdir():
        try:
            found = socket.socket(fileno=int(entry.name))
        except OSError:  # Most descriptors are not sockets.
            continue
        try:
            if (found.family, found.type) == (socket.AF_INET, socket.SOCK_STREAM):
                yield found
        finally:
            found.detach()


def _is_listening(found: socket.socket) -> bool:
    with suppress(OSError):  # Its library may close it at any moment.
        return bool(found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))
    return False


def plain_message(message: str) -> str:
    """Return ADIOS2's message without its colours, time stamp and C++ class names."""
    first_line = re.sub(r"\x1b\[[\d;]*m", "", message).strip().partition("\n")[0]
    return "ADIOS2: " + first_line.rpartition("> : ")[2].rstrip(".")
