"""Publish messages to one topic: in order, once each, and from a bounded queue."""

import logging
from collections.abc import Callable
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import InputError, IntershotError, RunStoppedError
from intershot.pipelines.streams.kafka.connection import MAX_MESSAGE_BYTES, Connection
from intershot.pipelines.streams.kafka.reader import TAG_HEADER

# A batch is at most this much larger than its messages.
_FRAMING_BYTES = 1000
# The broker's limit is for a batch, which is 1 MB by default. A larger message goes alone.
_BATCH_BYTES = 2**14
_LONGEST_TIMEOUT_MS = 2**31 - 1
_LOG = logging.getLogger(__name__)

DeliveryCallback = Callable[[IntershotError | None], None]
"""Is called with None once the broker has a message, or with the reason why it never will."""


class Publisher:
    """A Kafka producer, which reconnects and sends again by itself for up to `stream.timeout`."""

    def __init__(self, location: str, config: Config) -> None:
        self.connection = connection = Connection(location, config.kafka.client_file)
        if len(connection.topics) > 1:
            raise InputError(f"--to takes one topic, and {location} has several.")
        timeout_ms = max(1000, int(config.stream.timeout * 1000))
        defaults = {
            "message.max.bytes": MAX_MESSAGE_BYTES,
            "batch.size": _BATCH_BYTES,
            "queue.buffering.max.kbytes": MAX_MESSAGE_BYTES // 1024,
            "message.timeout.ms": min(timeout_ms, _LONGEST_TIMEOUT_MS),
        }
        self._producer = connection.open(Producer, defaults, {"enable.idempotence": True})
        _LOG.debug("Opened a producer for %s", location)

    @property
    def n_waiting(self) -> int:
        """The number of messages that the broker has not yet answered."""
        return len(self._producer)

    def offer(
        self,
        value: bytes,
        on_delivery: DeliveryCallback,
        *,
        key: str | None = None,
        tag: str | None = None,
    ) -> bool:
        """Queue a message, or return False if the queue is full.

        Messages with the same `key` stay in one partition. `tag` marks the shot that they are of.
        """
        n_bytes = len(value)

        def report(error: KafkaError | None, _message: Any = None) -> None:
            if error is None:
                self.connection.clear_error()
            on_delivery(None if error is None else self._failure(error, n_bytes))

        headers: Any = {TAG_HEADER: tag} if tag else {}
        try:
            topic = self.connection.topics[0]
            self._producer.produce(topic, value, key, on_delivery=report, headers=headers)
        except BufferError:
            return False
        except KafkaException as error:
            report(error.args[0])
        return True

    def poll(self, timeout: float) -> None:
        """Wait up to `timeout` s for the broker's answers, and run their callbacks."""
        self._producer.poll(timeout)
        self.connection.raise_if_refused()

    def close(self) -> None:
        """Drop the messages that still wait, and run their callbacks with a failure."""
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
            waited_for = self.connection.describe_wait("the broker")
            return RunStoppedError(f"Gave up (stream.timeout) on waiting for {waited_for}.")
        return RunStoppedError(f"{location} did not take a message: {reason}.")
