"""HOST:PORT, and the listening socket. IPv4 only, as SST is."""

import ipaddress
import re
import socket

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.streams.security import HOW_TO_SET, StreamKey

SCHEME = "stream://"


def split_address(address: str, form: str, *, least_port: int = 1) -> tuple[str, int]:
    match = re.fullmatch(r"((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?):(\d{1,5})/?", address, re.ASCII)
    if not match or not least_port <= int(match[2]) < 2**16:
        raise InputError(
            f"The address '{address}' should be {form}, with a host name or an IPv4 address, and "
            "a port up to 65535."
        )
    return match[1], int(match[2])


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def listen(address: str, key: StreamKey) -> socket.socket:
    """Port 0 takes any that is free."""
    host, port = split_address(address.removeprefix(SCHEME), "HOST:PORT", least_port=0)
    try:
        resolved = socket.gethostbyname(host)
        if not is_loopback(resolved) and not key.has_secret:
            raise InputError(
                f"Other hosts could reach {address}, so it needs a shared secret. {HOW_TO_SET}"
            )
        return socket.create_server((resolved, port))
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise InputError(f"Cannot listen on {address}: {reason}.") from None
