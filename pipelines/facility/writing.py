"""Put chunks into a sink from other threads, so that reading goes on while the disk works."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from intershot.pipelines.live.feed import Sink
from intershot.pipelines.source import Chunk
from intershot.pipelines.store.block_writer import checksum

_N_WRITERS = 2


class Writers:
    """The supervisor's timeout bounds their waits for the disk."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._pool = ThreadPoolExecutor(_N_WRITERS, "intershot-write")
        self._writes: deque[Future[None]] = deque()

    def put(self, chunk: Chunk) -> None:
        self.collect(at_most=_N_WRITERS)
        self._writes.append(
            self._pool.submit(lambda: self._sink.put(chunk, checksum(chunk.samples)))
        )

    def collect(self, at_most: int = _N_WRITERS + 1) -> None:
        """Raise what a write has raised, and wait until only `at_most` are unfinished."""
        while self._writes and (len(self._writes) > at_most or self._writes[0].done()):
            self._writes.popleft().result()

    def close(self) -> None:
        self._pool.shutdown()
