"""The bounded wait for a cluster's first worker."""

import time
from collections.abc import Callable

from distributed import Client

from intershot.pipelines.cluster_config import ClusterConfig
from intershot.pipelines.errors import RunStoppedError
from intershot.pipelines.observer import Listener

_TICK_S = 0.1
_FIRST_REMINDER_S, _REMINDER_S = 15.0, 60.0


def await_first_worker(
    client: Client,
    config: ClusterConfig,
    is_hopeless: Callable[[], bool],
    explain: Callable[[], str],
    listener: Listener,
) -> None:
    timeout = config.queue_patience
    start, next_reminder = time.monotonic(), _FIRST_REMINDER_S
    while not client.nthreads(callback_timeout=config.timeout):
        waited = time.monotonic() - start
        if is_hopeless():
            raise RunStoppedError(f"No worker joined. {explain()}")
        if waited > timeout:
            raise RunStoppedError(f"No worker joined within {config.queue_limit}. {explain()}")
        if waited > next_reminder:
            left = timeout - waited
            listener.say(f"Waiting for a worker, for another {left:.0f} s at most. {explain()}")
            next_reminder += _REMINDER_S
        time.sleep(_TICK_S)
