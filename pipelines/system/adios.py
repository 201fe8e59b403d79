"""Keep ADIOS2 on the given addresses and ports, and make its messages readable.

This module does not import ADIOS2, so a parent process can use it as well as its child.
"""

import os
import re
import socket
import struct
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
    for entry in Path("/proc/self/fd").iterdir():
        # Most descriptors are not sockets, and before Linux 5.7 only root may choose a device.
        with suppress(OSError):
            found = socket.socket(fileno=int(entry.name))
            try:
                if (found.family, found.type) != (socket.AF_INET, socket.SOCK_STREAM):
                    continue
                if found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    found.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                else:
                    found.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            finally:
                found.detach()


def plain_message(message: str) -> str:
    """Return ADIOS2's message without its colours, time stamp and C++ class names."""
    first_line = re.sub(r"\x1b\[[\d;]*m", "", message).strip().partition("\n")[0]
    return "ADIOS2: " + first_line.rpartition("> : ")[2].rstrip(".")
