"""`submit-workflow send --to`: publish a file as a run start, `ad00` arrays and a run stop."""

import json
import math
import time
from contextlib import closing
from functools import partial

import streaming_data_types as ess
from streaming_data_types.area_detector_ad00 import Attribute

from intershot.pipelines.config.model import Config, with_absolute_input
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import InputError, IntershotError, RunStoppedError
from intershot.pipelines.core.observer import Observer, Progress
from intershot.pipelines.core.source import Chunk, Gap, Source
from intershot.pipelines.core.timeline import time_extent
from intershot.pipelines.readers import open_source
from intershot.pipelines.streams import is_live
from intershot.pipelines.streams.kafka.messages import (
    FIRST_SAMPLE,
    METADATA_KEY,
    NS_PER_MS,
    SAMPLE_RATE,
)
from intershot.pipelines.streams.kafka.publisher import Publisher
from intershot.pipelines.streams.sst.outbox import announce_recording
from intershot.pipelines.streams.timeout import TICK_S, PeerTimeout
from intershot.pipelines.workflows.earlier_reading import with_channel_numbers


def publish_input(config: Config, address: str, observer: Observer, *, is_paced: bool) -> str:
    """Publish the configured file, and return a line that says so once the broker has all of it.

    With `is_paced`, each chunk waits until the moment at which the experiment would have had it.
    """
    config = with_channel_numbers(with_absolute_input(config), observer)
    if is_live(str(config.source.path)):
        raise InputError(f"{config.source.path} is a stream, and --to publishes a file.")
    with closing(Publisher(address, config)) as publisher, open_source(config.source) as source:
        return _ShotPublisher(publisher, source, config, observer).run(is_paced=is_paced)


class _ShotPublisher:
    """Publishes one shot, with timestamps as if it began now."""

    def __init__(
        self, publisher: Publisher, source: Source, config: Config, observer: Observer
    ) -> None:
        if source.diagnostic.dtype.name == "float16":
            raise InputError(f"The samples of {config.source.path} are float16, which ad00 lacks.")
        self._publisher, self._source, self._observer = publisher, source, observer
        self._announcement = announce_recording(source, config)
        self._source_name = config.source.one_variable() or "signal"
        self._peer_timeout = PeerTimeout(config.stream.timeout, observer)
        self._start_ms = time.time_ns() // NS_PER_MS
        self._t_start, self._t_end = time_extent(source.spans, source.diagnostic.sample_rate)
        self._n_acknowledged = 0
        self._unreadable = ChunkSet()
        self._failure: IntershotError | None = None

    def run(self, *, is_paced: bool) -> str:
        spans, shot_id = self._source.spans, self._announcement.shot_id
        location, began_at = self._publisher.connection.location, time.monotonic()
        for chunk in self._source.chunks(range(len(spans))):
            if is_paced:
                t_end = time_extent([spans[chunk.index]], self._announcement.sample_rate)[1]
                self._sleep_until(began_at + t_end - self._t_start)
            self._publish_chunk(chunk)
            if chunk.index == 0:
                # The start follows the first chunk, so that a broker whose message limit is too
                # low is not left with an empty shot.
                self._flush()
                self._publish(self._run_start())
                self._observer.say(f"Publishing shot {shot_id} to {location}.")
        self._flush()
        stop_ms = self._start_ms + math.ceil((self._t_end - self._t_start) * 1000)
        self._publish(ess.serialise_6s4t(shot_id, run_name=shot_id, stop_time=stop_ms))
        self._flush()
        if self._unreadable:
            raise RunStoppedError(f"Shot {shot_id} is published without chunks {self._unreadable}.")
        return f"Published all {len(spans)} chunks of shot {shot_id} to {location}."

    def _sleep_until(self, moment: float) -> None:
        while (left := moment - time.monotonic()) > 0:
            self._publisher.poll(min(left, TICK_S))

    def _run_start(self) -> bytes:
        """Encode a run start whose metadata carries the announcement."""
        shot_id = self._announcement.shot_id
        metadata = {
            "source": self._source_name,
            "announcement": self._announcement.model_dump(mode="json"),
        }
        message: bytes = ess.serialise_pl72(
            shot_id,
            filename="",
            start_time=self._start_ms,
            run_name=shot_id,
            instrument_name="",
            broker="",
            metadata=json.dumps({METADATA_KEY: metadata}),
        )
        return message

    def _publish_chunk(self, chunk: Chunk | Gap) -> None:
        if isinstance(chunk, Gap):
            self._observer.warn(f"Chunk {chunk.index} {chunk.reason}")
            self._unreadable = self._unreadable.plus(chunk.index)
            return
        span = self._announcement.timeline.span(chunk.index)
        time_ns = self._start_ms * NS_PER_MS + round((span.t_start - self._t_start) * 1e9)
        attributes = [
            Attribute(FIRST_SAMPLE, "its number in the shot", "", span.start),
            Attribute(SAMPLE_RATE, "Hz", "", float(self._announcement.sample_rate)),
        ]
        message = ess.serialise_ad00(
            self._source_name, chunk.index, time_ns, chunk.samples, attributes
        )
        self._publish(message, is_chunk=True)

    def _publish(self, message: bytes, *, is_chunk: bool = False) -> None:
        """Queue a message with the shot's tag, and wait for room in the queue if need be."""
        on_delivery, tag = partial(self._on_delivery, is_chunk), self._announcement.identity
        self._peer_timeout.renew()
        while not self._publisher.offer(message, on_delivery, tag=tag):
            self._wait(TICK_S)
        self._wait(0)

    def _flush(self) -> None:
        while self._publisher.n_waiting:
            self._wait(TICK_S)

    def _wait(self, seconds: float) -> None:
        """Take the broker's answers, raise any failure or timeout, and show the progress."""
        self._publisher.poll(seconds)
        if self._failure:
            raise self._failure
        self._peer_timeout.check(self._publisher.connection.describe_wait("the broker"))
        n_chunks = len(self._source.spans)
        self._observer.progress(Progress(self._n_acknowledged, n_chunks, len(self._unreadable)))

    def _on_delivery(self, is_chunk: bool, failure: IntershotError | None) -> None:
        self._failure = self._failure or failure
        if is_chunk and failure is None:
            self._n_acknowledged += 1
        self._peer_timeout.renew()
