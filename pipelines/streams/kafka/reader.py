"""Read all partitions of some topics as one sequence, in the order of Kafka's timestamps.

Without that order, one partition could run on into the next shot while another still holds this
one's stop, and the frames of a chunk could be any distance apart.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from intershot.pipelines.streams.kafka.connection import MAX_MESSAGE_BYTES, REQUEST_S, Connection
from intershot.pipelines.streams.timeout import TICK_S, PeerTimeout

TAG_HEADER = "intershot_shot"

# The partitions share this much for fetched records, but each has at least the minimum.
_BUFFER_BYTES = 2**28
_MIN_BUFFER_BYTES = 2**23
_RECORD_OVERHEAD_BYTES = 500
_RETRY_S = 0.2
_QUICK_CHECK_S = 3.0
_COMMIT_TIMEOUT_S = 10.0
_DEFAULTS = {
    "check.crcs": True,
    "max.partition.fetch.bytes": 2**23,
    "receive.message.max.bytes": 2 * MAX_MESSAGE_BYTES,
    "fetch.wait.max.ms": 50,  # This bounds how late a partition's end is noticed.
    "fetch.queue.backoff.ms": 5,
    "session.timeout.ms": 6000,  # This bounds closing while the broker is away.
}

Partition: TypeAlias = tuple[str, int]
"""A topic's name and a partition's number."""
Offsets: TypeAlias = dict[Partition, int]
_Response = TypeVar("_Response")
_LOG = logging.getLogger(__name__)


class Record(NamedTuple):
    """A Kafka message that is not yet decoded."""

    partition: Partition
    offset: int
    time_ms: int
    """Kafka's timestamp, which is not the time of the data."""
    value: bytes
    tag: str | None
    """The identity of the record's shot, if `send` published it."""

    def __str__(self) -> str:
        return "offset {} of {} [{}]".format(self.offset, *self.partition)


@dataclass
class _PartitionBuffer:
    """The records of one partition that are fetched and not yet read."""

    records: deque[Record] = field(default_factory=deque)
    n_bytes: int = 0
    is_at_end: bool = False
    end: int = 0
    """The partition's end offset when fetching last reached it."""
    is_paused: bool = False


class TopicReader:
    """A consumer that merges partitions by time, and pauses any that is far ahead of the others.

    It assigns every partition to itself. The consumer group serves only to keep the offsets.
    """

    def __init__(self, connection: Connection, group: str, peer_timeout: PeerTimeout) -> None:
        self.connection, self._peer_timeout = connection, peer_timeout
        self.positions: Offsets = {}
        """The offset of each partition's next record."""
        self._buffers: dict[Partition, _PartitionBuffer] = {}
        self._n_pending_commits = 0
        self._commit_error = ""
        fixed = {
            "group.id": group,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "on_commit": self._on_commit,
        }
        self._consumer = connection.open(Consumer, _DEFAULTS, fixed)
        _LOG.debug("Opened a consumer for %s in the group %s", connection.location, group)

    def close(self) -> None:
        self._consumer.close()

    def check_timeout(self, what: str, at_most_s: float = math.inf) -> None:
        """Raise if the wait for `what` is cancelled or has timed out, and name the latest error."""
        self._peer_timeout.check(self.connection.describe_wait(what), at_most_s)

    def has_topics(self) -> bool:
        """Return whether the broker has the topics now. Unlike `partitions`, do not wait for it."""
        try:
            found = self._consumer.list_topics(timeout=_QUICK_CHECK_S).topics
        except KafkaException:
            return False
        return all(topic in found for topic in self.connection.topics)

    @cached_property
    def partitions(self) -> list[Partition]:
        def of_topic(topic: str) -> list[Partition]:
            found = self._consumer.list_topics(topic, REQUEST_S).topics[topic]
            if found.error is not None:
                raise KafkaException(found.error)
            return [(topic, number) for number in sorted(found.partitions)]

        def of_all_topics() -> list[Partition]:
            return [partition for topic in self.connection.topics for partition in of_topic(topic)]

        return self._request(of_all_topics, "the topic")

    def watermarks(self) -> dict[Partition, tuple[int, int]]:
        """Return each partition's first offset, and the one after its last."""
        return {
            partition: self._request(partial(self._watermarks_of, partition))
            for partition in self.partitions
        }

    def offsets_at(self, time_ms: int) -> Offsets:
        """Return each partition's first offset at or after a time, or its end if there is none."""
        # The ends are asked for first, or a record that came between the requests would be missed.
        watermarks = self.watermarks()
        asked = [TopicPartition(*partition, max(0, time_ms)) for partition in self.partitions]
        found = self._request(lambda: _checked(self._consumer.offsets_for_times(asked, REQUEST_S)))
        return {
            partition: entry.offset if entry.offset >= 0 else watermarks[partition][1]
            for partition, entry in found.items()
        }

    def committed(self) -> dict[Partition, tuple[int, str]]:
        """Return the group's offsets with their metadata, for the partitions that have one."""
        asked = [TopicPartition(*partition) for partition in self.partitions]
        found = self._request(lambda: _checked(self._consumer.committed(asked, REQUEST_S)))
        return {
            partition: (entry.offset, entry.metadata or "")
            for partition, entry in found.items()
            if entry.offset >= 0
        }

    def commit(self, offsets: Offsets, metadata: Mapping[Partition, str], *, wait: bool) -> None:
        """Commit offsets for the group. Without `wait`, do nothing while another commit is pending.

        A failure is only a warning, since it costs no more than reading some records again.
        """
        if self._n_pending_commits and not wait:
            return
        entries = [
            TopicPartition(*partition, offset, metadata.get(partition, ""))
            for partition, offset in offsets.items()
        ]
        self._n_pending_commits += 1
        self._consumer.commit(offsets=entries, asynchronous=True)
        deadline = time.monotonic() + _COMMIT_TIMEOUT_S
        while wait and self._n_pending_commits:
            self._fetch(TICK_S)
            if time.monotonic() > deadline:
                self._warn_of_commit("no answer came")
                return

    def seek(self, offsets: Offsets) -> None:
        """Drop what has been fetched, and read on from these offsets."""
        _LOG.debug("Reading from the offsets %s", offsets)
        paused = [partition for partition, buffer in self._buffers.items() if buffer.is_paused]
        self._consumer.resume([TopicPartition(*partition) for partition in paused])
        self._consumer.assign(
            [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
        )
        self._buffers = {partition: _PartitionBuffer() for partition in offsets}
        self.positions = dict(offsets)

    @property
    def is_at_end(self) -> bool:
        """Whether every record that the broker is known to have has been read."""
        return all(buffer.is_at_end and not buffer.records for buffer in self._buffers.values())

    def ends(self) -> Offsets | None:
        """Return the partitions' end offsets, or None if the broker does not answer at once."""
        try:
            return {partition: self._watermarks_of(partition)[1] for partition in self._buffers}
        except KafkaException as error:
            self.connection.record_error(error.args[0])
            return None

    def has_passed(self, ends: Offsets) -> bool:
        """Return whether every record before these offsets has been read."""
        # The position alone could fall short: a transaction's markers have offsets but no records.
        return all(
            max(self.positions[partition], 0 if buffer.records else buffer.end) >= ends[partition]
            for partition, buffer in self._buffers.items()
        )

    def next(self) -> Record | None:
        """Return the earliest unread record, or None if a brief wait does not show which it is."""
        if (buffer := self._earliest()) is None:
            self._fetch(TICK_S)
            if (buffer := self._earliest()) is None:
                return None
        record = buffer.records.popleft()
        buffer.n_bytes -= len(record.value) + _RECORD_OVERHEAD_BYTES
        self.positions[record.partition] = record.offset + 1
        if buffer.is_paused and buffer.n_bytes <= self._buffer_limit // 2:
            buffer.is_paused = False
            self._consumer.resume([TopicPartition(*record.partition)])
        return record

    @property
    def _buffer_limit(self) -> int:
        return max(_MIN_BUFFER_BYTES, _BUFFER_BYTES // len(self._buffers))

    def _watermarks_of(self, partition: Partition) -> tuple[int, int]:
        found = self._consumer.get_watermark_offsets(TopicPartition(*partition), REQUEST_S)
        if found is None:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        return found

    def _earliest(self) -> _PartitionBuffer | None:
        """Return the buffer with the earliest record, unless an earlier may be still to fetch."""
        buffers = self._buffers.values()
        if not all(buffer.records or buffer.is_at_end for buffer in buffers):
            return None
        filled = (buffer for buffer in buffers if buffer.records)
        return min(filled, key=lambda buffer: buffer.records[0].time_ms, default=None)

    def _fetch(self, timeout: float) -> None:
        """Poll the client once, and buffer the record or take note of the event that it gives."""
        message: Any = self._consumer.poll(timeout)
        self.connection.raise_if_refused()
        if message is None:
            return
        partition, error = (message.topic(), message.partition()), message.error()
        if error is not None and error.code() != KafkaError._PARTITION_EOF:
            if error.code() == KafkaError._BAD_MSG:
                self._peer_timeout.listener.warn(f"Skipped: {self.connection.explain(error)}.")
            self.connection.record_error(error)
            return
        self.connection.clear_error()
        buffer = self._buffers[partition]
        buffer.is_at_end = error is not None
        if buffer.is_at_end:
            buffer.end = message.offset()
        else:
            tag = dict(message.headers() or ()).get(TAG_HEADER)
            value, time_ms = message.value() or b"", message.timestamp()[1]
            text = tag.decode(errors="replace") if tag else None
            buffer.records.append(Record(partition, message.offset(), time_ms, value, text))
            buffer.n_bytes += len(value) + _RECORD_OVERHEAD_BYTES
            if buffer.n_bytes > self._buffer_limit and not buffer.is_paused:
                buffer.is_paused = True
                self._consumer.pause([TopicPartition(*partition)])

    def _request(self, request: Callable[[], _Response], what: str = "the broker") -> _Response:
        """Repeat a request until the broker answers it, for at most `stream.timeout`."""
        while True:
            try:
                answer = request()
            except KafkaException as error:
                if error.args[0].code() not in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT):
                    self.connection.record_error(error.args[0])
                self._fetch(0)  # Polling delivers the client's own, fuller account of the error.
                self._peer_timeout.sleep(self.connection.describe_wait(what), _RETRY_S)
            else:
                self.connection.clear_error()
                return answer

    def _on_commit(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        self._n_pending_commits -= 1
        if error := error or next((entry.error for entry in partitions if entry.error), None):
            self._warn_of_commit(self.connection.explain(error))

    def _warn_of_commit(self, reason: str) -> None:
        if reason != self._commit_error:
            self._commit_error = reason
            self._peer_timeout.listener.warn(
                f"Kafka did not take the offsets ({reason}). Nothing is lost, but the shot may be "
                "read again."
            )


def _checked(answers: list[TopicPartition]) -> dict[Partition, TopicPartition]:
    """Return a response by partition, or raise the first error that it holds."""
    for answer in answers:
        if answer.error is not None:
            raise KafkaException(answer.error)
    return {(answer.topic, answer.partition): answer for answer in answers}
