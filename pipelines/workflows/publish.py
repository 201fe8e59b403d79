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


def publish_input(config: Config, address: str, observer: Observer, *, is_paced: bool) -> str:
    """Return a line on what the broker has, or raise an error on what it has not."""
    config = with_absolute_input(config)
    if is_live(str(config.source.path)):
        raise InputError(f"{config.source.path} is a stream, and --to publishes a file.")
    with closing(Publisher(address, config)) as publisher, open_source(config.source) as source:
        return _Sending(publisher, source, config, observer).run(is_paced=is_paced)


class _Sending:
    def __init__(
        self, publisher: Publisher, source: Source, config: Config, observer: Observer
    ) -> None:
        if source.diagnostic.dtype.name == "float16":
            raise InputError(f"The samples of {config.source.path} are float16, which ad00 lacks.")
        self._publisher, self._source, self._observer = publisher, source, observer
        self._announcement = announce_recording(source, config)
        self._name = config.source.variable or "signal"
        self._peer_timeout = PeerTimeout(config.stream.timeout, observer)
        self._start_ms = time.time_ns() // NS_PER_MS
        self._t_start, self._t_end = time_extent(source.spans, source.diagnostic.sample_rate)
        self._n_taken = 0
        self._unreadable = ChunkSet()
        self._failure: IntershotError | None = None

    def run(self, *, is_paced: bool) -> str:
        spans, shot_id = self._source.spans, self._announcement.shot_id
        location, began = self._publisher.connection.location, time.monotonic()
        for item in self._source.chunks(range(len(spans))):
            end = time_extent([spans[item.index]], self._announcement.sample_rate)[1]
            while is_paced and (left := began + end - self._t_start - time.monotonic()) > 0:
                self._publisher.poll(min(left, TICK_S))
            self._publish_chunk(item)
            if item.index == 0:
                # Only now, so that a message limit that is too low leaves no empty shot behind.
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

    def _run_start(self) -> bytes:
        shot_id = self._announcement.shot_id
        ours = {"source": self._name, "announcement": self._announcement.model_dump(mode="json")}
        message: bytes = ess.serialise_pl72(
            shot_id,
            filename="",
            start_time=self._start_ms,
            run_name=shot_id,
            instrument_name="",
            broker="",
            metadata=json.dumps({METADATA_KEY: ours}),
        )
        return message

    def _publish_chunk(self, item: Chunk | Gap) -> None:
        if isinstance(item, Gap):
            self._observer.warn(f"Chunk {item.index} {item.reason}")
            self._unreadable = self._unreadable.plus(item.index)
            return
        span = self._announcement.timeline.span(item.index)
        time_ns = self._start_ms * NS_PER_MS + round((span.t_start - self._t_start) * 1e9)
        attributes = [
            Attribute(FIRST_SAMPLE, "its number in the shot", "", span.start),
            Attribute(SAMPLE_RATE, "Hz", "", float(self._announcement.sample_rate)),
        ]
        message = ess.serialise_ad00(self._name, item.index, time_ns, item.samples, attributes)
        self._publish(message, is_chunk=True)

    def _publish(self, message: bytes, *, is_chunk: bool = False) -> None:
        on_answer, tag = partial(self._on_answer, is_chunk), self._announcement.identity
        self._peer_timeout.renew()
        while not self._publisher.offer(message, on_answer, tag=tag):
            self._wait(TICK_S)
        self._wait(0)

    def _flush(self) -> None:
        while self._publisher.n_waiting:
            self._wait(TICK_S)

    def _wait(self, seconds: float) -> None:
        self._publisher.poll(seconds)
        if self._failure:
            raise self._failure
        self._peer_timeout.check(self._publisher.connection.awaiting("the broker"))
        n_chunks = len(self._source.spans)
        self._observer.progress(Progress(self._n_taken, n_chunks, len(self._unreadable)))

    def _on_answer(self, is_chunk: bool, failure: IntershotError | None) -> None:
        self._failure = self._failure or failure
        self._n_taken += is_chunk and failure is None
        self._peer_timeout.renew()
