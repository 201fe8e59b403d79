"""The sending side of one subscription. It keeps nothing: any fault ends it, and another begins."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, closing

from websockets.asyncio.connection import Connection

from intershot.pipelines.chunk_set import ChunkSet
from intershot.pipelines.config import StreamConfig
from intershot.pipelines.live.patience import TICK_S
from intershot.pipelines.streaming.lanes import WriterLane, free_ports, stamp
from intershot.pipelines.streaming.messages import (
    Inventory,
    Lanes,
    NotNow,
    Receipt,
    Resend,
    Subscription,
    receive,
    send,
)
from intershot.pipelines.streaming.outbox import Outbox
from intershot.pipelines.streaming.racing import first_of


class Session:
    def __init__(
        self,
        connection: Connection,
        subscription: Subscription,
        outbox: Outbox,
        config: StreamConfig,
        on_stored: Callable[[ChunkSet], None],
    ) -> None:
        self._connection, self._subscription = connection, subscription
        self._outbox, self._config, self._on_stored = outbox, config, on_stored
        self._receipt = subscription.receipt
        self._inventory = outbox.inventory()
        self._sent = ChunkSet()
        self._acknowledged: tuple[ChunkSet, ChunkSet] | None = None

    async def run(self) -> None:
        """Return once the receiver has all that it can get."""
        await self._acknowledge()
        announcement, host = self._outbox.announcement, self._subscription.host
        with ExitStack() as stack:
            lanes = [
                stack.enter_context(closing(WriterLane(announcement, self._config, host, port)))
                for port in await self._choose_ports()
            ]
            contacts = tuple([await lane.contact() for lane in lanes])
            await send(self._connection, Lanes(contacts=contacts))
            pumps = [self._pump(lane, slot) for slot in range(lanes[0].n_slots) for lane in lanes]
            await first_of(self._hear_receipts(), self._keep_informed(), *pumps)
        await self._acknowledge()

    async def has_delivered_all(self) -> bool:
        """After a fault: whether only the last words were lost."""
        await self._acknowledge()
        inventory, timeline = self._inventory, self._outbox.announcement.timeline
        is_ended = inventory.is_closed and inventory.length.is_final
        lacking = ChunkSet.below(timeline.count(inventory.length.n_samples)) - self._stored()
        return is_ended and self._receipt.length == inventory.length and not lacking

    async def _choose_ports(self) -> list[int | None]:
        n_lanes = max(self._config.streams, self._subscription.streams)
        if self._config.data_ports is None:
            return [None] * n_lanes
        if ports := free_ports(self._config.data_ports):
            return [*ports[:n_lanes]]
        note = "all of its data ports ({}-{}) are in use".format(*self._config.data_ports)
        await send(self._connection, NotNow(note=note))
        raise ConnectionError(note)

    async def _hear_receipts(self) -> None:
        while not self._receipt.is_last:
            message = await receive(self._connection, Receipt, Resend)
            if isinstance(message, Resend):
                self._sent = self._sent.minus(message.index)
            elif isinstance(message, Receipt):
                self._receipt = message
                self._sent -= self._stored()

    async def _keep_informed(self) -> None:
        told: Inventory | None = None
        while True:
            self._inventory = self._outbox.inventory()
            if self._inventory != told:
                told = self._inventory
                await send(self._connection, told)
            await self._acknowledge()
            await asyncio.sleep(TICK_S)

    async def _acknowledge(self) -> None:
        stored = self._stored()
        if (stored, self._inventory.ready) != self._acknowledged:
            await asyncio.to_thread(self._outbox.acknowledge, stored)
            self._acknowledged = stored, self._inventory.ready
            self._on_stored(stored)

    def _stored(self) -> ChunkSet:
        """A short last chunk there is not our chunk, unless our stream ends with it too."""
        timeline, n_samples = self._outbox.announcement.timeline, self._receipt.length.n_samples
        n_samples = max(0, min(n_samples, timeline.n_samples))
        is_ours = timeline.is_boundary(n_samples) or n_samples == self._inventory.length.n_samples
        return self._receipt.stored & ChunkSet.below(timeline.count(n_samples) - (not is_ours))

    async def _pump(self, lane: WriterLane, slot: int) -> None:
        """One of these runs for each slot, so that a chunk is read while another is sent."""
        while True:
            await self._send_next(lane, slot)
            slot = (await lane.hear())["slot"]

    async def _send_next(self, lane: WriterLane, slot: int) -> None:
        announcement = self._outbox.announcement
        while True:
            wanted = self._inventory.ready - self._sent - self._stored() - self._receipt.declined
            if not wanted:
                await asyncio.sleep(TICK_S)
                continue
            index = wanted.first
            self._sent = self._sent.plus(index)
            n_samples = announcement.timeline.span(
                index, self._inventory.length.n_samples
            ).n_samples
            into = lane.slots.chunk(slot, n_samples)
            checksum = await asyncio.to_thread(self._outbox.read, index, into)
            if checksum is not None:
                sealed = stamp(announcement, index, n_samples, checksum)
                lane.tell(slot=slot, n_samples=n_samples, stamp=sealed)
                return
            self._inventory = self._outbox.inventory()
            self._sent = self._sent.minus(index)
