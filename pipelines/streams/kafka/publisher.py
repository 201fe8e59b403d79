"""Publish to one topic: in order, once, and from a bounded queue."""

from collections.abc import Callable
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import InputError, IntershotError, RunStoppedError
from intershot.pipelines.streams.kafka.connection import MAX_MESSAGE_BYTES, Connection
from intershot.pipelines.streams.kafka.reader import TAG_HEADER

_FRAMING_BYTES = 1000
# The broker's limit is for a batch, which is 1 MB by default. A larger message goes alone.
_BATCH_BYTES = 2**14
_LONGEST_TIMEOUT_MS = 2**31 - 1

OnAnswer = Callable[[IntershotError | None], None]


class Publisher:
    """The client reconnects and sends again by itself, for up to `stream.timeout`."""

    def __init__(self, location: str, config: Config) -> None:
        self.connection = connection = Connection(location, config.kafka.client_file)
        if len(connection.topics) > 1:
            raise InputError(f"--to takes one topic, and {location} has several.")
        defaults = {
            "message.max.bytes": MAX_MESSAGE_BYTES,
            "batch.size": _BATCH_BYTES,
            "queue.buffering.max.kbytes": MAX_MESSAGE_BYTES // 1024,
            "message.timeout.ms": min(
                max(1000, int(config.stream.timeout * 1000)), _LONGEST_TIMEOUT_MS
            ),
        }
        self._producer = connection.open(Producer, defaults, {"enable.idempotence": True})

    @property
    def n_waiting(self) -> int:
        return len(self._producer)

    def offer(
        self, value: bytes, on_answer: OnAnswer, *, key: str | None = None, tag: str | None = None
    ) -> bool:
        """False if the queue is full. Messages with one key stay in one partition."""
        n_bytes = len(value)

        def answer(error: KafkaError | None, _message: Any = None) -> None:
            if error is None:
                self.connection.is_well()
            on_answer(None if error is None else self._failure(error, n_bytes))

        headers: Any = {TAG_HEADER: tag} if tag else {}
        try:
            topic = self.connection.topics[0]
            self._producer.produce(topic, value, key, on_delivery=answer, headers=headers)
        except BufferError:
            return False
        except KafkaException as error:
            answer(error.args[0])
        return True

    def poll(self, timeout: float) -> None:
        """Pass on the broker's answers."""
        self._producer.poll(timeout)
        self.connection.check()

    def close(self) -> None:
        """What still waits is answered with a failure."""
        self._producer.purge()
        self._producer.flush(1)

    def _failure(self, error: KafkaError, n_bytes: int) -> IntershotError:
        location, reason = self.connection.location, self.connection.explain(error)
        if error.code() in (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE):
            return InputError(
                f"A message of {n_bytes:,} bytes is too large for {location} ({reason}). Raise the "
                "topic's max.message.bytes, or the broker's message.max.bytes, to at least "
                f"{max(n_bytes, _BATCH_BYTES) + _FRAMING_BYTES}, or make the arrays smaller "
                "(for `send`, with source.chunk_size)."
            )
        if error.code() == KafkaError._MSG_TIMED_OUT:
            waited_for = self.connection.awaiting("the broker")
            return RunStoppedError(f"Gave up (stream.timeout) on waiting for {waited_for}.")
        return RunStoppedError(f"{location} did not take a message: {reason}.")
