"""Parsing HOST:PORT, and listening there. Only IPv4 is supported, because SST has no IPv6."""

import ipaddress
import os
import re
import socket

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.streams.security import HOW_TO_SET_SECRET, StreamKey

SCHEME = "stream://"

_HOST_AND_PORT = r"(?P<host>(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?):(?P<port>\d{1,5})/?"


def split_address(address: str, form: str, *, least_port: int = 1) -> tuple[str, int]:
    """Return the host and the port of HOST:PORT. An error shows `form` as the way to write it."""
    match = re.fullmatch(_HOST_AND_PORT, address, re.ASCII)
    if not match or not least_port <= int(match["port"]) < 2**16:
        raise InputError(
            f"The address '{address}' should be {form}, with a host name or an IPv4 address, and "
            "a port up to 65535."
        )
    return match["host"], int(match["port"])


def listen(address: str, key: StreamKey) -> socket.socket:
    """Return a socket that listens on HOST:PORT, where port 0 means any free port.

    Any address but loopback is refused unless the key comes from a secret.
    """
    host, port = split_address(address.removeprefix(SCHEME), "HOST:PORT", least_port=0)
    try:
        resolved = socket.gethostbyname(host)
        if not is_loopback(resolved) and not key.has_secret:
            raise InputError(
                f"Other hosts could reach {address}, so it needs a shared secret. "
                f"{HOW_TO_SET_SECRET}"
            )
        return socket.create_server((resolved, port))
    except OSError as error:
        raise InputError(f"Cannot listen on {address}: {describe_socket_error(error)}.") from None


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def describe_socket_error(error: OSError) -> str:
    """Return the system's words for an error, without the address that Python adds to them."""
    if error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return str(error.strerror)  # The resolver's codes are negative, and unknown to `strerror`.
