"""Read all partitions of some topics as one sequence, in the order of Kafka's timestamps.

Without that order, one partition could run on into the next shot while another still holds this
one's stop, and the frames of a chunk could be any distance apart.
"""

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

_BUFFER_BYTES = 2**28
_LEAST_BUFFER_BYTES = 2**23
_RECORD_OVERHEAD_BYTES = 500
_RETRY_S = 0.2
_GLANCE_S = 3.0
_COMMIT_TIMEOUT_S = 10.0
_DEFAULTS = {
    "check.crcs": True,
    "max.partition.fetch.bytes": 2**23,
    "receive.message.max.bytes": 2 * MAX_MESSAGE_BYTES,
    "fetch.wait.max.ms": 50,  # how soon a partition's end is known
    "fetch.queue.backoff.ms": 5,
    "session.timeout.ms": 6000,  # bounds closing while the broker is away
}

Partition: TypeAlias = tuple[str, int]
Offsets: TypeAlias = dict[Partition, int]
_Answer = TypeVar("_Answer")


class Record(NamedTuple):
    partition: Partition
    offset: int
    time_ms: int
    value: bytes
    tag: str | None
    """Which shot it is of, if `send` made it."""

    def __str__(self) -> str:
        return "offset {} of {} [{}]".format(self.offset, *self.partition)


@dataclass
class _Lane:
    records: deque[Record] = field(default_factory=deque)
    n_bytes: int = 0
    is_at_end: bool = False
    end: int = 0
    """Where its end was when it was last reached."""
    is_paused: bool = False


class Reader:
    """Partitions are assigned, and never shared: the consumer group only keeps the offsets."""

    def __init__(self, connection: Connection, group: str, peer_timeout: PeerTimeout) -> None:
        self.connection, self._peer_timeout = connection, peer_timeout
        self.positions: Offsets = {}
        """Of each partition's next record."""
        self._lanes: dict[Partition, _Lane] = {}
        self._n_commits_open = 0
        self._commit_error = ""
        fixed = {
            "group.id": group,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "on_commit": self._on_commit,
        }
        self._consumer = connection.open(Consumer, _DEFAULTS, fixed)

    def close(self) -> None:
        self._consumer.close()

    def has_topics(self) -> bool:
        """At a glance, where `partitions` would wait."""
        try:
            found = self._consumer.list_topics(timeout=_GLANCE_S).topics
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

        topics = self.connection.topics
        return self._ask(lambda: [it for topic in topics for it in of_topic(topic)], "the topic")

    def limits(self) -> dict[Partition, tuple[int, int]]:
        """Each partition's first offset, and the one after its last."""
        return {it: self._ask(partial(self._limits_of, it)) for it in self.partitions}

    def offsets_at(self, time_ms: int) -> Offsets:
        # First, or a record that came between the two questions would be passed over.
        ends = self.limits()
        asked = [TopicPartition(*it, max(0, time_ms)) for it in self.partitions]
        found = self._ask(lambda: _checked(self._consumer.offsets_for_times(asked, REQUEST_S)))
        return {key: it.offset if it.offset >= 0 else ends[key][1] for key, it in found.items()}

    def committed(self) -> dict[Partition, tuple[int, str]]:
        """The group's offsets, where it has any, with their notes."""
        asked = [TopicPartition(*it) for it in self.partitions]
        found = self._ask(lambda: _checked(self._consumer.committed(asked, REQUEST_S)))
        return {key: (it.offset, it.metadata or "") for key, it in found.items() if it.offset >= 0}

    def commit(self, offsets: Offsets, notes: Mapping[Partition, str], *, wait: bool) -> None:
        """A commit that fails costs only some reading, so it is a warning."""
        if self._n_commits_open and not wait:
            return None
        entries = [TopicPartition(*it, offsets[it], notes.get(it, "")) for it in offsets]
        self._n_commits_open += 1
        self._consumer.commit(offsets=entries, asynchronous=True)
        deadline = time.monotonic() + _COMMIT_TIMEOUT_S
        while wait and self._n_commits_open:
            self._fetch(TICK_S)
            if time.monotonic() > deadline:
                return self._warn_of_commit("no answer came")
        return None

    def seek(self, offsets: Offsets) -> None:
        self._consumer.resume([TopicPartition(*k) for k, it in self._lanes.items() if it.is_paused])
        self._consumer.assign([TopicPartition(*it, offset) for it, offset in offsets.items()])
        self._lanes = {partition: _Lane() for partition in offsets}
        self.positions = dict(offsets)

    @property
    def is_at_end(self) -> bool:
        return all(lane.is_at_end and not lane.records for lane in self._lanes.values())

    def ends(self) -> Offsets | None:
        """Where the partitions end now. Unlike `limits`, this does not wait for a broker."""
        try:
            return {partition: self._limits_of(partition)[1] for partition in self._lanes}
        except KafkaException as error:
            self.connection.note(error.args[0])
            return None

    def has_passed(self, ends: Offsets) -> bool:
        # Offsets may have no record, such as those of a transaction's marks.
        return all(
            max(self.positions[partition], 0 if lane.records else lane.end) >= ends[partition]
            for partition, lane in self._lanes.items()
        )

    def next(self) -> Record | None:
        """None if no record is due within a moment."""
        if (lane := self._earliest()) is None:
            self._fetch(TICK_S)
            if (lane := self._earliest()) is None:
                return None
        record = lane.records.popleft()
        lane.n_bytes -= len(record.value) + _RECORD_OVERHEAD_BYTES
        self.positions[record.partition] = record.offset + 1
        if lane.is_paused and lane.n_bytes <= self._lane_bytes // 2:
            lane.is_paused = False
            self._consumer.resume([TopicPartition(*record.partition)])
        return record

    @property
    def _lane_bytes(self) -> int:
        return max(_LEAST_BUFFER_BYTES, _BUFFER_BYTES // len(self._lanes))

    def _limits_of(self, partition: Partition) -> tuple[int, int]:
        found = self._consumer.get_watermark_offsets(TopicPartition(*partition), REQUEST_S)
        if found is None:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        return found

    def _earliest(self) -> _Lane | None:
        lanes = self._lanes.values()
        if not all(lane.records or lane.is_at_end for lane in lanes):
            return None
        filled = (lane for lane in lanes if lane.records)
        return min(filled, key=lambda lane: lane.records[0].time_ms, default=None)

    def _fetch(self, timeout: float) -> None:
        message: Any = self._consumer.poll(timeout)
        self.connection.check()
        if message is None:
            return
        partition, error = (message.topic(), message.partition()), message.error()
        if error is not None and error.code() != KafkaError._PARTITION_EOF:
            if error.code() == KafkaError._BAD_MSG:
                self._peer_timeout.listener.warn(f"Skipped: {self.connection.explain(error)}.")
            self.connection.note(error)
            return
        self.connection.is_well()
        lane = self._lanes[partition]
        lane.is_at_end = error is not None
        if lane.is_at_end:
            lane.end = message.offset()
        else:
            tag = dict(message.headers() or ()).get(TAG_HEADER)
            value, time_ms = message.value() or b"", message.timestamp()[1]
            text = tag.decode(errors="replace") if tag else None
            lane.records.append(Record(partition, message.offset(), time_ms, value, text))
            lane.n_bytes += len(value) + _RECORD_OVERHEAD_BYTES
            if lane.n_bytes > self._lane_bytes and not lane.is_paused:
                lane.is_paused = True
                self._consumer.pause([TopicPartition(*partition)])

    def _ask(self, question: Callable[[], _Answer], what: str = "the broker") -> _Answer:
        while True:
            try:
                answer = question()
            except KafkaException as error:
                if error.args[0].code() not in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT):
                    self.connection.note(error.args[0])
                self._fetch(0)  # which brings the client's own account of it
                self._peer_timeout.sleep(self.connection.awaiting(what), _RETRY_S)
            else:
                self.connection.is_well()
                return answer

    def _on_commit(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        self._n_commits_open -= 1
        if error := error or next((it.error for it in partitions if it.error), None):
            self._warn_of_commit(self.connection.explain(error))

    def _warn_of_commit(self, reason: str) -> None:
        if reason != self._commit_error:
            self._commit_error = reason
            self._peer_timeout.listener.warn(
                f"Kafka did not take the offsets ({reason}). Nothing is lost, but the shot may be "
                "read again."
            )


def _checked(answers: list[TopicPartition]) -> dict[Partition, TopicPartition]:
    for answer in answers:
        if answer.error is not None:
            raise KafkaException(answer.error)
    return {(answer.topic, answer.partition): answer for answer in answers}
