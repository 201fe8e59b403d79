"""Choose the addresses on which a cluster listens, and make its TLS key."""

import errno
import os
import secrets
import socket
from pathlib import Path

from distributed import Security

from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.core.errors import InputError, RunStoppedError
from intershot.pipelines.streams.security import self_signed
from intershot.pipelines.system.dask_internals import interface_address

LOOPBACK = "127.0.0.1"
_USUAL_DASHBOARD_PORT = 8787
KEY_FILE_ENTRY = "intershot_key_file"
"""The entry that Intershot adds to Dask's scheduler file. It holds the TLS key's path."""
_ROLES = ("client", "scheduler", "worker")


def scheduler_host(config: ClusterConfig) -> str:
    """Return the one address at which other nodes reach the scheduler.

    Left to itself, Dask would listen on every address of this node.
    """
    if config.interface and not config.host:
        try:
            return interface_address(config.interface)
        except ValueError as error:
            raise InputError(
                f"Bad setting cluster.interface: {error}. If this node's interfaces differ from "
                "the workers', set cluster.host to its address."
            ) from None
    name = config.host or socket.gethostname()
    try:
        host = socket.gethostbyname(name)
        socket.create_server((host, 0)).close()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"The scheduler cannot listen on {name}: {error}. Set cluster.interface, or "
            "cluster.host to an address of this node that the workers can reach."
        ) from None
    return host


def dashboard_address(chosen: str | None, scheduler_host: str) -> str:
    """Return the dashboard's HOST:PORT for the setting `chosen`.

    If the port is taken, any free one is used, unless the user named both host and port.
    """
    given_host, _, port = (chosen or f"{LOOPBACK}:{_USUAL_DASHBOARD_PORT}").rpartition(":")
    host = given_host or scheduler_host
    try:
        socket.create_server((host, int(port))).close()
    except OSError as error:
        if not (chosen and given_host) and error.errno == errno.EADDRINUSE:
            return f"{host}:0"
        raise InputError(
            f"Cannot listen on cluster.dashboard_address {host}:{port}: {error}."
        ) from None
    return f"{host}:{port}"


def new_key() -> str:
    """Return a new TLS key and its certificate, in PEM."""
    return b"".join(self_signed(secrets.token_bytes(32))).decode()


def write_key(path: Path) -> None:
    """Write a new TLS key and its certificate to one file that only this user can read."""
    write_private(path, new_key())
    if path.stat().st_mode & 0o077:
        raise RunStoppedError(
            f"The file system lets others read {path}. Set cluster.scratch to a folder on another."
        )


def write_private(path: Path, text: str) -> None:
    """Create a file that only this user can read, from the moment that it exists."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with os.fdopen(descriptor, "w") as file:
        file.write(text)


def security_from(key_file: Path) -> Security:
    """Return the TLS settings for the key in this file."""
    # Dask would mistake a path that has a line break for the key's own text.
    return security_with(key_file.read_text() if "\n" in str(key_file) else str(key_file))


def security_with(key: str) -> Security:
    """Return TLS settings in which every role presents this certificate and trusts no other.

    `key` is the text of the key and its certificate, or the path of their file.
    """
    roles = {f"tls_{role}_{part}": key for role in _ROLES for part in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=key, **roles)
