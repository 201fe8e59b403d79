"""Land a file: one thread reads it in order, while several write what it has read."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from intershot.pipelines.config import SourceConfig
from intershot.pipelines.landing import Landing
from intershot.pipelines.source import Chunk, Gap, Source
from intershot.pipelines.sources import open_source
from intershot.pipelines.stages import Lap, Stopwatch
from intershot.pipelines.status import ChunkStatus
from intershot.pipelines.store.block_writer import checksum
from intershot.pipelines.store.identity import check_unchanged
from intershot.pipelines.visibility import check_visible

# A durable write mostly waits, and on a network file system several wait no longer than one.
_MOST_WRITERS = 4
_MOST_BYTES = 2**25
# For smaller chunks Dask is the limit, and more threads would only slow it.
_LEAST_BYTES = 2**17


def land_recording(config: SourceConfig, landing: Landing) -> None:
    ledger = landing.ledger
    for received in landing.earlier(ChunkStatus.RECEIVED):
        landing.analyse(received)
    indices = [index for index, status in enumerate(ledger.statuses) if not status.has_signal]
    if not indices:
        return
    check_visible(Path(str(config.path)))
    with open_source(config) as source:
        check_unchanged(ledger.store, source)
        _land_chunks(source, indices, landing)


def _land_chunks(source: Source, indices: list[int], landing: Landing) -> None:
    """A disk that hangs is bounded by the supervisor's timeout."""
    header, items = source.header, source.chunks(indices)
    longest = max(span.n_samples for span in source.spans)
    n_bytes = len(header.channels) * longest * header.dtype.itemsize
    n_ahead = min(_MOST_WRITERS, _MOST_BYTES // n_bytes) if n_bytes >= _LEAST_BYTES else 0
    writes: deque[Future[None]] = deque()
    with ThreadPoolExecutor(_MOST_WRITERS, "intershot-landing") as writers:
        for count in range(len(indices)):
            watch = Stopwatch()
            if count and n_ahead:
                writes.append(writers.submit(_land_one, landing, next(items), watch.lap("receive")))
            else:
                _land_one(landing, next(items), watch.lap("receive"))
            while len(writes) > n_ahead:
                writes.popleft().result()
            landing.give_way()
            if landing.is_ending():
                break
        for write in writes:
            write.result()


def _land_one(landing: Landing, item: Chunk | Gap, reading: Lap) -> None:
    if isinstance(item, Gap):
        landing.listener.warn(f"Chunk {item.index} {item.reason}")
        landing.ledger.record(item.index, item.status)
    elif raw := landing.land(item, checksum(item.samples), reading=reading):
        landing.analyse(raw)
