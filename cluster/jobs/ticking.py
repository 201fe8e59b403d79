"""A thread that looks after a cluster's jobs for as long as the cluster is in use."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_EXIT_S = 10


@contextmanager
def ticking(name: str, interval_s: float, tick: Callable[[], bool]) -> Iterator[None]:
    """Call `tick` after every interval, until it returns False or the block ends."""
    ending = threading.Event()

    def run() -> None:
        while not ending.wait(interval_s) and tick():
            pass

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ending.set()
        thread.join(_EXIT_S)
