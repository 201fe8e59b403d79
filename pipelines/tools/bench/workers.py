"""Wait for a cluster's workers, so that a timed test starts on all at once."""

import time

from distributed import Client

from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.core.errors import RunStoppedError

# A cluster of unknown size counts as complete once no worker has joined for this long.
_SETTLING_S = 3.0
_POLL_S = 0.2


def wait_for_workers(client: Client, config: ClusterConfig) -> int:
    """Wait until the cluster has all its workers, and return the number of their threads."""
    n_wanted = None if config.kind == "existing" else config.workers
    settling_s = 0 if config.kind == "local" else _SETTLING_S
    n_workers, last_change = 0, time.monotonic()
    while True:
        threads: dict[str, int] = client.nthreads(callback_timeout=config.timeout)
        if len(threads) != n_workers:
            n_workers, last_change = len(threads), time.monotonic()
        unchanged_s = time.monotonic() - last_change
        is_complete = n_workers >= n_wanted if n_wanted else unchanged_s >= settling_s
        if n_workers and is_complete:
            return sum(threads.values())
        if unchanged_s > config.max_queue_wait:
            count = f"Only {n_workers} of {n_wanted}" if n_wanted else "No"
            raise RunStoppedError(f"{count} workers came within {config.queue_limit}.")
        time.sleep(_POLL_S)
