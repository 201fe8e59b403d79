"""Listen for receivers, and serve one at a time, on a thread of its own."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from types import TracebackType
from typing import NamedTuple, Self

from websockets.asyncio.connection import Connection
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed

from intershot.pipelines.config.model import StreamConfig
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import RunStoppedError, describe
from intershot.pipelines.core.observer import Observer, Progress
from intershot.pipelines.streams.address import SCHEME, listen
from intershot.pipelines.streams.security import StreamKey, tls_context
from intershot.pipelines.streams.sst.lanes import WriterLane, check_parameters, free_ports, stamp
from intershot.pipelines.streams.sst.messages import (
    BadMessageError,
    Goodbye,
    Inventory,
    Lanes,
    NotNow,
    Offer,
    Receipt,
    Resend,
    Subscription,
    Waiting,
    connection_options,
    first_of,
    receive,
    send,
)
from intershot.pipelines.streams.sst.outbox import Outbox
from intershot.pipelines.streams.timeout import TICK_S, PeerTimeout

_WAITING_INTERVAL_S = 0.1
_WARNING_INTERVAL_S = 10.0
_EXIT_S = 10


class _Subscriber(NamedTuple):
    name: str
    host: str
    connection: ServerConnection


class Server:
    """Receivers that come before there is an `outbox` are told the `note`."""

    def __init__(self, address: str, config: StreamConfig, key: StreamKey, observer: Observer):
        check_parameters(config)
        self._config, self._observer = config, observer
        self._context = tls_context(key, is_server=True)
        self._socket = listen(address, key)
        self.address = "{}{}:{}".format(SCHEME, *self._socket.getsockname())
        self.outbox: Outbox | None = None
        self.note = "it has no shot yet"
        self.stored = ChunkSet()
        """What the latest receiver has durably."""
        self.is_delivered = False
        """A receiver has taken all that there is, and said so."""
        self.error: Exception | None = None
        self._subscriber: _Subscriber | None = None
        self._turn = asyncio.Lock()
        self._seen = self.stored
        self._warned: dict[str, float] = {}
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, name="intershot-server", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._observer.say(f"Listening on {self.address}.")
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._is_closing = True
        self._thread.join(_EXIT_S)
        self._socket.close()

    @property
    def has_receiver(self) -> bool:
        return self._subscriber is not None

    def check(self) -> None:
        if self.error is not None:
            raise RunStoppedError(f"Sending failed: {describe(self.error)}.") from self.error

    def wait(self, peer_timeout: PeerTimeout, seconds: float = TICK_S) -> None:
        """One short step of the wait for `is_delivered`."""
        self.check()
        assert self.outbox is not None
        inventory, stored, subscriber = self.outbox.inventory(), self.stored, self._subscriber
        is_ahead_of_us = subscriber and not inventory.is_closed and not inventory.ready - stored
        if stored != self._seen or is_ahead_of_us:
            self._seen = stored
            peer_timeout.renew()
        if subscriber is None:
            peer_timeout.sleep(f"a receiver to connect to {self.address}", seconds)
        else:
            peer_timeout.sleep(f"the receiver at {subscriber.host} to store its chunks", seconds)

    def _run(self) -> None:
        try:
            asyncio.run(self._serve())
        except Exception as error:  # noqa: BLE001  (`check` raises it)
            self.error = error

    async def _serve(self) -> None:
        options = connection_options(self._config)
        async with serve(self._handle, sock=self._socket, ssl=self._context, **options):
            await self._until_closing()

    async def _until_closing(self) -> None:
        while not self._is_closing:
            await asyncio.sleep(5 * TICK_S)

    async def _handle(self, connection: ServerConnection) -> None:
        try:
            await first_of(self._converse(connection), self._until_closing())
        except (ConnectionClosed, TimeoutError):
            pass  # one that only asked what we have; a subscriber's loss is told in `_deliver`
        except BadMessageError as error:
            self._warn(f"Dropped a receiver at {_host(connection)}. {error}")
        except Exception as error:  # noqa: BLE001  (`check` raises it)
            self.error = error

    async def _converse(self, connection: ServerConnection) -> None:
        while (outbox := self.outbox) is None:
            await send(connection, Waiting(note=self.note))
            await asyncio.sleep(_WAITING_INTERVAL_S)
        await send(
            connection, Offer(announcement=outbox.announcement, inventory=outbox.inventory())
        )
        async with asyncio.timeout(self._config.stall_timeout):
            subscription = await receive(connection, Subscription)
        if (other := self._subscriber) is not None:
            if other.name != subscription.receiver:  # two would each get a part of the shot
                note = f"it is sending to another receiver, at {other.host}"
                await send(connection, NotNow(note=note))
                return
            other.connection.transport.abort()  # it is back before we noticed that it had gone
        async with self._turn:
            if not self.is_delivered:
                await self._deliver(connection, subscription, outbox)

    async def _deliver(
        self, connection: ServerConnection, subscription: Subscription, outbox: Outbox
    ) -> None:
        host = _host(connection)
        self._subscriber = _Subscriber(subscription.receiver, host, connection)
        self._observer.say(f"Sending shot {outbox.announcement.shot_id} to {host}.")
        session = Session(connection, subscription, outbox, self._config, self._on_stored)
        try:
            await session.run()
        except (ConnectionClosed, ConnectionError, TimeoutError) as error:
            if await session.has_delivered_all():
                self.is_delivered = True
                return
            reason = "it has gone" if isinstance(error, ConnectionClosed) else describe(error)
            self._warn(f"Lost the receiver at {host} ({reason}). What it lacks is kept.")
            return
        finally:
            self._subscriber = None
        with suppress(ConnectionClosed):  # it has said that it wants nothing more
            await send(connection, Goodbye())
        self.is_delivered = True

    def _on_stored(self, stored: ChunkSet) -> None:
        assert self.outbox is not None
        self.stored, length = stored, self.outbox.inventory().length
        n_chunks = self.outbox.announcement.timeline.count(length.n_samples)
        self._observer.progress(Progress(len(stored), n_chunks if length.is_final else None))

    def _warn(self, message: str) -> None:
        """A receiver that keeps failing tries again several times a second."""
        now = time.monotonic()
        self._warned = {k: t for k, t in self._warned.items() if now - t < _WARNING_INTERVAL_S}
        if message not in self._warned:
            self._warned[message] = now
            self._observer.warn(message)


def _host(connection: ServerConnection) -> str:
    return str((connection.remote_address or ["a closed connection"])[0])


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
