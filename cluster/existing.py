"""Join a cluster that someone else started, and leave it running."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distributed import Client, Security

from intershot.cluster import ClusterRequest
from intershot.cluster.network import KEY_FILE_ENTRY, security_from
from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.core.errors import InputError, describe
from intershot.pipelines.core.observer import Listener

# A scheduler that is up answers at once, and one that is starting within seconds.
_MAX_TIMEOUT_S = 15.0
_POLL_S = 0.1
_LOG = logging.getLogger(__name__)


@contextmanager
def connect(config: ClusterConfig, request: ClusterRequest, listener: Listener) -> Iterator[Client]:
    timeout = min(config.timeout, _MAX_TIMEOUT_S)
    address, security, origin = config.address, None, "cluster.address"
    if config.scheduler_file is not None:
        origin = config.scheduler_file
        address, security = _read_scheduler_file(Path(origin), timeout, listener)
    try:
        client = Client(address, security=security, timeout=timeout, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} (from {origin}): {describe(error)}."
        ) from error
    _LOG.debug("Connected to the scheduler at %s (from %s)", address, origin)
    with client:
        if not client.nthreads():
            listener.say(f"Waiting up to {config.queue_limit} for a worker to join {address}.")
        yield client


def _read_scheduler_file(
    path: Path, timeout: float, listener: Listener
) -> tuple[str, Security | None]:
    """Wait for the file, and return the scheduler's address and the TLS key that it may name."""
    deadline = time.monotonic() + timeout
    if not path.exists():
        listener.say(f"Waiting up to {timeout:g} s for the scheduler file {path}.")
    while True:
        try:
            with path.open("rb") as file:  # a mistyped path may be that of a large file
                content = json.loads(file.read(2**20))
            address, key_file = str(content["address"]), content.get(KEY_FILE_ENTRY)
        except (OSError, ValueError, KeyError, TypeError) as error:
            is_unwritten = isinstance(error, FileNotFoundError | json.JSONDecodeError)
            if not is_unwritten or time.monotonic() > deadline:
                raise InputError(
                    f"Cannot read a scheduler's address from {path}: {describe(error)}."
                ) from error
            time.sleep(_POLL_S)
        else:
            return address, security_from(Path(key_file)) if key_file else None
