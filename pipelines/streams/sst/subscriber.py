"""The receiving side of one subscription: check each chunk, and store it exactly once."""

import asyncio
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
from intershot.pipelines.streams.feed import Sink
from intershot.pipelines.streams.sst.lanes import LaneError, ReaderLane, stamp
from intershot.pipelines.streams.sst.messages import (
    Goodbye,
    Inventory,
    Lanes,
    NotNow,
    Receipt,
    Resend,
    Subscription,
    first_of,
    receive,
    send,
)
from intershot.pipelines.streams.timeout import TICK_S

# Damage on the way is seldom the same twice. A chunk that is always wrong must not hold up the end.
_MAX_DAMAGED_COPIES = 3


class Intake:
    """Outlives connections, so that a chunk which two of them carry is still written once."""

    def __init__(self, sink: Sink, listener: Listener) -> None:
        self.sink, self._listener = sink, listener
        self._lock = threading.Lock()
        self._taken = ChunkSet()
        """Being written, or written and not yet durable."""
        self._n_damaged: Counter[int] = Counter()
        self.declined = ChunkSet()
        self.n_written = self.n_writing = 0
        self.error: Exception | None = None

    def receipt(self, *, is_last: bool = False) -> Receipt:
        stored = self.sink.stored  # first, so that the length covers it
        return Receipt(
            stored=stored, declined=self.declined, length=self.sink.length, is_last=is_last
        )

    def lacking(self, inventory: Inventory) -> ChunkSet:
        with self._lock:
            stored = self.sink.stored
            self._taken -= stored
            return inventory.ready - stored - self._taken - self.declined

    def has_all(self, inventory: Inventory) -> bool:
        if not inventory.is_closed or self.lacking(inventory) or self._taken:
            return False
        length = self.sink.length
        return length.merged(inventory.length, self.sink.announcement.timeline) == length

    def take(self, samples: Samples, sealed: list[int]) -> bool:
        """False if the chunk should be sent again."""
        announcement, (index, expected, _) = self.sink.announcement, sealed
        timeline, n_samples = announcement.timeline, samples.shape[1]
        is_sound = sealed == stamp(announcement, index, n_samples, expected)
        if not is_sound or index >= timeline.n_chunks or n_samples > timeline.span(index).n_samples:
            raise LaneError("a chunk came with a damaged sequence number or length")
        is_intact = checksum(samples) == expected
        with self._lock:
            if index in self._taken or index in self.sink.stored:
                return True
            if not is_intact:
                return not self._count_damage(index)
            self._taken = self._taken.plus(index)
            self.n_writing += 1
        try:
            self.sink.put(Chunk(index, samples), expected)
            self.n_written += 1
        except Exception as error:  # noqa: BLE001  (raised by the watchdog, whatever the link does)
            self.error = error
        finally:
            with self._lock:
                self.n_writing -= 1
        return True

    def _count_damage(self, index: int) -> bool:
        """Whether to ask for it again."""
        self._n_damaged[index] += 1
        if self._n_damaged[index] < _MAX_DAMAGED_COPIES:
            self._listener.warn(f"Chunk {index} arrived damaged, and is asked for again.")
            return True
        self._listener.warn(f"Chunk {index} arrived damaged {_MAX_DAMAGED_COPIES} times.")
        self.declined = self.declined.plus(index)
        return False


class StallError(LaneError):
    pass


class Subscriber:
    def __init__(
        self, connection: Connection, intake: Intake, config: StreamConfig, inventory: Inventory
    ) -> None:
        self._connection, self._intake, self._config = connection, intake, config
        self.inventory = inventory
        self._last_arrival = time.monotonic()
        self.has_begun = self._has_finished = False

    async def run(self, stall_s: float) -> None:
        """Return once the sender knows that we have all that it can give."""
        connection, sink = self._connection, self._intake.sink
        subscription = Subscription(
            receiver=sink.name,
            host=connection.remote_address[0],
            streams=self._config.streams,
            receipt=self._intake.receipt(),
        )
        await send(connection, subscription)
        with ExitStack() as stack:

            def new_lane() -> ReaderLane:
                return stack.enter_context(closing(ReaderLane(sink.announcement)))

            lanes = [new_lane()]  # its process starts while the sender's do
            answer = await receive(connection, Lanes, NotNow)
            if isinstance(answer, NotNow):
                raise ConnectionError(answer.note)
            assert isinstance(answer, Lanes)
            self.has_begun = True
            lanes += [new_lane() for _ in answer.contacts[1:]]
            for lane, contact in zip(lanes, answer.contacts, strict=True):
                lane.connect(self._config, contact)
            self._last_arrival = time.monotonic()
            drains = [self._drain(lane, slot) for lane in lanes for slot in range(lane.n_slots)]
            await first_of(self._hear_inventories(), self._send_receipts(stall_s), *drains)

    async def _hear_inventories(self) -> None:
        while isinstance(message := await receive(self._connection, Inventory, Goodbye), Inventory):
            await asyncio.to_thread(self._intake.sink.reach, message.length)
            self.inventory = message
        if not self._has_finished:
            raise ConnectionError("it said goodbye too early")

    async def _send_receipts(self, stall_s: float) -> None:
        intake = self._intake
        told: Receipt | None = None
        while True:
            receipt = intake.receipt(is_last=self._has_finished or intake.has_all(self.inventory))
            if receipt != told and not self._has_finished:
                told, self._has_finished = receipt, receipt.is_last
                await send(self._connection, receipt)
            if intake.n_writing or not intake.lacking(self.inventory):
                self._last_arrival = time.monotonic()
            elif time.monotonic() - self._last_arrival > stall_s:
                raise StallError(
                    "no samples came over SST"
                    + ("" if intake.n_written else "; a firewall may block its data ports")
                )
            await asyncio.sleep(TICK_S)

    async def _drain(self, lane: ReaderLane, slot: int) -> None:
        """One of these runs for each slot, so that several chunks are written at once."""
        try:
            while True:
                lane.tell(slot=slot)
                arrival = await lane.hear()
                self._last_arrival, slot = time.monotonic(), arrival["slot"]
                samples = lane.slots.chunk(slot, arrival["n_samples"])
                if not await asyncio.to_thread(self._intake.take, samples, arrival["stamp"]):
                    await send(self._connection, Resend(index=arrival["stamp"][0]))
        except ConnectionError:
            if not self._has_finished:
                raise
        # The sender closes its lanes before its goodbye.
        await asyncio.sleep(self._config.stall_timeout)
        raise ConnectionError("it did not say goodbye")
