"""The receiving side of one subscription."""

import asyncio
import time
from contextlib import ExitStack, closing

from websockets.asyncio.connection import Connection

from intershot.pipelines.config import StreamConfig
from intershot.pipelines.live.patience import TICK_S
from intershot.pipelines.streaming.intake import Intake
from intershot.pipelines.streaming.lanes import LaneError, ReaderLane
from intershot.pipelines.streaming.messages import (
    Goodbye,
    Inventory,
    Lanes,
    NotNow,
    Receipt,
    Resend,
    Subscription,
    receive,
    send,
)
from intershot.pipelines.streaming.racing import first_of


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
