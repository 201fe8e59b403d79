"""The receiving side of one subscription, which checks each chunk and stores it exactly once.

A `Subscriber` lasts for one connection. It hands the chunks to an `Inbox`, which lasts for all.
"""

import asyncio
import logging
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing

from websockets.asyncio.connection import Connection

from intershot.pipelines.config.model import StreamConfig
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.source import Chunk, Samples
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.store.slow_values import Reading, SlowValueWriter
from intershot.pipelines.streams.feed import NO_ROOM_FOR_READINGS, Sink, SlowValueSink
from intershot.pipelines.streams.sst.lanes import LaneError, ReaderLane, make_stamp
from intershot.pipelines.streams.sst.messages import (
    Goodbye,
    Inventory,
    Lanes,
    NotNow,
    Receipt,
    Resend,
    SlowValues,
    Subscription,
    first_of,
    receive,
    send,
)
from intershot.pipelines.streams.timeout import TICK_S

_LOG = logging.getLogger(__name__)

# Damage on the way seldom repeats, and a chunk that is always wrong must not hold up the end.
_MAX_DAMAGED_COPIES = 3


class StallError(LaneError):
    """The sender has chunks for us, and none has arrived within the stall timeout."""


class Subscriber:
    """Subscribes on one connection, reads its lanes, and sends the receipts."""

    def __init__(
        self, connection: Connection, inbox: "Inbox", config: StreamConfig, inventory: Inventory
    ) -> None:
        self._connection = connection
        self._inbox = inbox
        self._config = config
        self.inventory = inventory
        """This is the latest inventory that the sender sent."""
        self.is_accepted = False
        """The sender has answered the subscription with its lanes."""
        self.n_readings = 0
        """This many readings of slow values have come on this connection, and are durable."""
        self._takes_slow_values = isinstance(inbox.sink, SlowValueSink)
        self._has_sent_last_receipt = False
        self._last_arrival = time.monotonic()

    @property
    def lacks_slow_values(self) -> bool:
        return self._takes_slow_values and self.n_readings < self.inventory.n_readings

    async def run(self, stall_s: float) -> None:
        """Receive until the sender knows that we have all that it can give.

        Raise a StallError if chunks are due, and none arrives for `stall_s` seconds.
        """
        connection, sink = self._connection, self._inbox.sink
        subscription = Subscription(
            receiver=sink.name,
            host=connection.remote_address[0],
            streams=self._config.streams,
            receipt=self._inbox.receipt(),
            takes_slow_values=self._takes_slow_values,
        )
        await send(connection, subscription)
        with ExitStack() as stack:

            def new_lane() -> ReaderLane:
                return stack.enter_context(closing(ReaderLane(sink.announcement)))

            lanes = [new_lane()]  # To save time, its process starts while the sender's do.
            answer = await receive(connection, Lanes, NotNow)
            if isinstance(answer, NotNow):
                raise ConnectionError(answer.note)
            assert isinstance(answer, Lanes)
            self.is_accepted = True
            lanes += [new_lane() for _ in answer.contacts[1:]]
            for lane, contact in zip(lanes, answer.contacts, strict=True):
                lane.connect(self._config, contact)
            n_stored = len(subscription.receipt.stored)
            _LOG.debug("Receiving over %d lanes, with %d chunks stored.", len(lanes), n_stored)
            self._last_arrival = time.monotonic()
            readers = [
                self._receive_chunks(lane, slot) for lane in lanes for slot in range(lane.n_slots)
            ]
            await first_of(self._receive_inventories(), self._send_receipts(stall_s), *readers)

    async def _receive_chunks(self, lane: ReaderLane, slot: int) -> None:
        """Keep one slot busy. Each slot has such a task, so that several chunks are written."""
        try:
            while True:
                lane.submit(slot)
                arrival = await lane.await_slot()
                self._last_arrival = time.monotonic()
                slot, stamp = arrival["slot"], arrival["stamp"]
                samples = lane.slots.chunk(slot, arrival["n_samples"])
                if not await asyncio.to_thread(self._inbox.take, samples, stamp):
                    await send(self._connection, Resend(index=stamp[0]))
        except ConnectionError:
            if not self._has_sent_last_receipt:
                raise
        # The sender closes its lanes before it says goodbye, so that gets time to arrive.
        await asyncio.sleep(self._config.stall_timeout)
        raise ConnectionError("it did not say goodbye")

    async def _receive_inventories(self) -> None:
        """Follow the sender's inventory, and store its slow values, until it says goodbye."""
        while True:
            message = await receive(self._connection, Inventory, SlowValues, Goodbye)
            if isinstance(message, SlowValues):
                await asyncio.to_thread(self._inbox.take_slow_values, message)
                self.n_readings += len(message.readings)
                continue
            if not isinstance(message, Inventory):
                break
            await asyncio.to_thread(self._inbox.sink.extend_to, message.length)
            self.inventory = message
        if not self._has_sent_last_receipt:
            raise ConnectionError("it said goodbye too early")

    async def _send_receipts(self, stall_s: float) -> None:
        """Send a receipt after each change, up to the last one, and watch for a stall."""
        last_sent: Receipt | None = None
        while True:
            if not self._has_sent_last_receipt:
                is_last = not self.lacks_slow_values and self._inbox.has_all(self.inventory)
                receipt = self._inbox.receipt(is_last=is_last, n_readings=self.n_readings)
                if receipt != last_sent:
                    last_sent = receipt
                    self._has_sent_last_receipt = receipt.is_last
                    await send(self._connection, receipt)
            self._check_stall(stall_s)
            await asyncio.sleep(TICK_S)

    def _check_stall(self, stall_s: float) -> None:
        inbox = self._inbox
        if inbox.n_writing or not inbox.lacking(self.inventory):
            # The link is not to blame while our disk is busy, or while nothing is due.
            self._last_arrival = time.monotonic()
        elif time.monotonic() - self._last_arrival > stall_s:
            hint = "" if inbox.n_written else "; a firewall may block its data ports"
            raise StallError(f"no samples came over SST{hint}")


class Inbox:
    """Checks the chunks that arrive, and puts them into a sink. Several threads call `take`.

    It outlives connections, so that a chunk which two of them carry is still written once.
    """

    def __init__(self, sink: Sink, listener: Listener) -> None:
        self.sink = sink
        self._listener = listener
        self._lock = threading.Lock()
        self._pending = ChunkSet()
        """These chunks are being written, or are written and not yet durable."""
        self._n_damaged_copies: Counter[int] = Counter()
        self.declined = ChunkSet()
        """These chunks arrived damaged too often to be asked for again."""
        self.n_writing = 0
        self.n_written = 0
        self.error: Exception | None = None
        """A failure of the sink is left here, so that it is not taken for a fault of the link."""
        self.n_batches = 0
        """This many batches of slow values have been stored."""
        self._slow_values: SlowValueWriter | None = None
        self._slow_values_lock = threading.Lock()
        self._has_room_for_readings = True

    def take(self, samples: Samples, stamp: list[int]) -> bool:
        """Store a chunk unless it is a duplicate. Return False if it should be sent again."""
        announcement, n_samples = self.sink.announcement, samples.shape[1]
        timeline = announcement.timeline
        index, expected_checksum, _ = stamp
        if (
            stamp != make_stamp(announcement, index, n_samples, expected_checksum)
            or index >= timeline.n_chunks
            or n_samples > timeline.span(index).n_samples
        ):
            raise LaneError("a chunk came with a damaged sequence number or length")
        is_intact = checksum(samples) == expected_checksum
        with self._lock:
            if index in self._pending or index in self.sink.stored:
                return True
            if not is_intact:
                self._count_damaged_copy(index)
                return index in self.declined
            self._pending = self._pending.plus(index)
            self.n_writing += 1
        try:
            self.sink.put(Chunk(index, samples), expected_checksum)
            self.n_written += 1
        except Exception as error:  # noqa: BLE001  (the receiver's watchdog raises it)
            self.error = error
        finally:
            with self._lock:
                self.n_writing -= 1
        return True

    def take_slow_values(self, batch: SlowValues) -> None:
        """Make those readings durable that the sink does not have yet."""
        assert isinstance(self.sink, SlowValueSink)
        with self._slow_values_lock:  # A lost connection's last write may still be under way.
            self._slow_values = self._slow_values or self.sink.slow_values(batch.time_zero)
            try:
                n_refused = self._slow_values.add(map(Reading._make, batch.readings))
            except Exception:
                self._slow_values = None
                raise
            self.n_batches += 1
            if n_refused and self._has_room_for_readings:
                self._has_room_for_readings = False
                self._listener.warn(NO_ROOM_FOR_READINGS)

    def receipt(self, *, is_last: bool = False, n_readings: int = 0) -> Receipt:
        stored = self.sink.stored  # This is read before the length, so that the length covers it.
        return Receipt(
            stored=stored,
            declined=self.declined,
            length=self.sink.length,
            is_last=is_last,
            n_readings=n_readings,
        )

    def lacking(self, inventory: Inventory) -> ChunkSet:
        """Return the chunks that the sender has ready, and that have yet to arrive."""
        with self._lock:
            stored = self.sink.stored
            self._pending -= stored
            return inventory.ready - stored - self._pending - self.declined

    def has_all(self, inventory: Inventory) -> bool:
        """Return whether all that the sender will ever have is durable here, with its length."""
        if not inventory.is_closed or self.lacking(inventory) or self._pending:
            return False
        length = self.sink.length
        return length.merged(inventory.length, self.sink.announcement.timeline) == length

    def _count_damaged_copy(self, index: int) -> None:
        """Warn of a damaged copy, and decline the chunk after too many."""
        self._n_damaged_copies[index] += 1
        if self._n_damaged_copies[index] < _MAX_DAMAGED_COPIES:
            self._listener.warn(f"Chunk {index} arrived damaged, and is asked for again.")
        else:
            self._listener.warn(f"Chunk {index} arrived damaged {_MAX_DAMAGED_COPIES} times.")
            self.declined = self.declined.plus(index)
