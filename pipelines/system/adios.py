"""What every process that calls ADIOS2 needs. It does not import ADIOS2."""

import os
import re
import socket
import struct
from contextlib import suppress
from pathlib import Path


def sst_environment(advertised: str = "127.0.0.1", port: int | None = None) -> dict[str, str]:
    """A reader is never called back, so what it advertises does not matter."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ADIOS2_", "INTERSHOT_"))
    }
    return inherited | {
        "ADIOS2_IP": advertised,
        # The upper end is never used, and a range of one port crashes.
        "ADIOS2_PORT_RANGE": "ANY" if port is None else f"{port}:{port + 1}",
        # Or else SST looks up a name server of its authors', and sends datagrams to it.
        "ATOM_SERVER_HOST": "",
        # SST allocates a buffer for every step, which glibc would map and fault in afresh.
        "MALLOC_MMAP_THRESHOLD_": str(2**25),
        "MALLOC_TRIM_THRESHOLD_": str(2**28),
    }


def with_overrides(usual: dict[str, str], overrides: dict[str, str]) -> dict[str, str]:
    """SST ignores, without a word, a parameter whose name is in another letter case."""
    spellings = {name.lower(): name for name in usual}
    return usual | {spellings.get(name.lower(), name): value for name, value in overrides.items()}


def seal_sockets() -> None:
    """Once SST has its one peer: admit no other host, and free the port at once on exit.

    SST listens on every interface, and cannot bind a port that a closed connection lingers on.
    """
    for entry in Path("/proc/self/fd").iterdir():
        # Most are not sockets, and kernels before 5.7 let only root choose a device.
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
    """ADIOS2's message without its colours, time stamp and C++ class names."""
    first_line = re.sub(r"\x1b\[[\d;]*m", "", message).strip().partition("\n")[0]
    return "ADIOS2: " + first_line.rpartition("> : ")[2].rstrip(".")
