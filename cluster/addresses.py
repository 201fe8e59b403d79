"""The addresses on which a scheduler and its dashboard listen."""

import errno
import socket

from distributed.utils import get_ip_interface

from intershot.pipelines.cluster_config import ClusterConfig
from intershot.pipelines.errors import InputError

LOOPBACK = "127.0.0.1"
_USUAL_DASHBOARD_PORT = 8787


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
