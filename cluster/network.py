"""The addresses on which a cluster listens, and its TLS key."""

import errno
import os
import secrets
import socket
from pathlib import Path

from distributed.security import Security
from distributed.utils import get_ip_interface

from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.core.errors import InputError, RunStoppedError
from intershot.pipelines.streams.security import self_signed

LOOPBACK = "127.0.0.1"
_USUAL_DASHBOARD_PORT = 8787
KEY_ENTRY = "intershot_key_file"
"""What our scheduler files add to Dask's."""
_ROLES = ("client", "scheduler", "worker")


def scheduler_host(config: ClusterConfig) -> str:
    """One address, for workers on other nodes. Dask's default is to listen on all."""
    if config.interface and not config.host:
        try:
            return str(get_ip_interface(config.interface))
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
    """A port that is taken gives way to a free one, unless the user named the whole address."""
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


def write_key(path: Path) -> None:
    write_private(path, b"".join(self_signed(secrets.token_bytes(32))).decode())
    if path.stat().st_mode & 0o077:
        raise RunStoppedError(
            f"The file system lets others read {path}. Set cluster.scratch to a folder on another."
        )


def write_private(path: Path, text: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with os.fdopen(descriptor, "w") as file:
        file.write(text)


def security_from(key_file: Path) -> Security:
    """Every role shows the one certificate, and trusts no other."""
    # Dask takes a text with a line break for the key itself.
    key = key_file.read_text() if "\n" in str(key_file) else str(key_file)
    roles = {f"tls_{role}_{part}": key for role in _ROLES for part in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=key, **roles)
