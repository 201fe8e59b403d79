"""Shares a reader's work among this machine's cores, or among the workers of a Dask client."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from intershot.pipelines.core.errors import RunStoppedError, describe

if TYPE_CHECKING:
    from distributed import Client

Item = TypeVar("Item")
Result = TypeVar("Result")

# The tasks that are under way, and the results that wait for their turn, hold about this much.
_MAX_BYTES_IN_FLIGHT = 2**31
_TASK_TIMEOUT_S = 600
_THREAD_NAME = "intershot-derive"


def on_cores(
    function: Callable[[Item], Result], items: Sequence[Item], bytes_each: int
) -> Iterator[Result]:
    """Yield each item's result in order, from a thread for each core.

    `bytes_each` is the memory that one call needs. A call from one of these threads starts no more.
    """
    n_threads = min(len(os.sched_getaffinity(0)), len(items), _most_in_flight(bytes_each) // 2)
    if n_threads < 2 or threading.current_thread().name.startswith(_THREAD_NAME):
        yield from map(function, items)
        return
    with ThreadPoolExecutor(n_threads, _THREAD_NAME) as pool:
        yield from _in_order(lambda item: pool.submit(function, item), items, 2 * n_threads, None)


def on_workers(
    client: "Client", function: Callable[[Item], Result], items: Sequence[Item], bytes_each: int
) -> Iterator[Result]:
    """Yield each item's result in order, from a Dask task for each."""
    from distributed import KilledWorker

    if client.status != "running":
        raise RunStoppedError("The Dask client of intershot.open is closed. Open the store again.")

    def submit(item: Item) -> Any:
        return client.submit(function, item, pure=False)

    n_threads = max(1, sum(client.nthreads().values()))
    n_in_flight = min(2 * n_threads, _most_in_flight(bytes_each))
    try:
        yield from _in_order(submit, items, n_in_flight, _TASK_TIMEOUT_S)
    except (CancelledError, KilledWorker, TimeoutError) as error:
        raise RunStoppedError(f"The Dask workers gave no result: {describe(error)}.") from error


def _most_in_flight(bytes_each: int) -> int:
    return max(1, _MAX_BYTES_IN_FLIGHT // max(1, bytes_each))


def _in_order(
    submit: Callable[[Item], Any], items: Sequence[Item], n_in_flight: int, timeout: float | None
) -> Iterator[Any]:
    """Keep some futures under way, and cancel them if the caller stops early or one fails."""
    futures: deque[Any] = deque()

    def take() -> Any:
        result = futures[0].result(timeout)  # One that fails stays listed, to be cancelled.
        futures.popleft()
        return result

    try:
        for item in items:
            if len(futures) == n_in_flight:
                yield take()
            futures.append(submit(item))
        while futures:
            yield take()
    finally:
        for future in futures:
            future.cancel()
