"""The sending end of a stream.

A `Server` listens for receivers, and serves one at a time. Each connection that subscribes gets
a `Session`, which sends the chunks of the server's outbox over its own lanes.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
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
from intershot.pipelines.streams.sst.lanes import (
    WriterLane,
    check_parameters,
    free_ports,
    make_stamp,
)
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
    abort,
    connection_options,
    first_of,
    receive,
    send,
)
from intershot.pipelines.streams.sst.outbox import Outbox, SlowValueOutbox
from intershot.pipelines.streams.timeout import TICK_S, PeerTimeout

_LOG = logging.getLogger(__name__)

_WAITING_INTERVAL_S = 0.1
_SLOW_VALUES_INTERVAL_S = 0.1
# A receiver that keeps failing tries several times a second, so a warning repeats only this often.
_WARNING_INTERVAL_S = 10.0
_SHUTDOWN_TIMEOUT_S = 10


class _Peer(NamedTuple):
    """The receiver that is being served."""

    name: str
    host: str
    connection: ServerConnection


class Server:
    """Serves an outbox on a thread of its own, for as long as its `with` block lasts.

    The owner sets `outbox`, and then calls `wait` until `is_delivered` is true.
    """

    def __init__(
        self, address: str, config: StreamConfig, key: StreamKey, observer: Observer
    ) -> None:
        check_parameters(config)
        self._config = config
        self._observer = observer
        self._context = tls_context(key, is_server=True)
        self._socket = listen(address, key)
        host, port = self._socket.getsockname()
        self.address = f"{SCHEME}{host}:{port}"
        self.outbox: Outbox | None = None
        self.note = "it has no shot yet"
        """Receivers are told this while there is no outbox."""
        self.stored = ChunkSet()
        """These chunks are durable at the latest receiver."""
        self.is_delivered = False
        """A receiver has taken all that there is, and has said so."""
        self.error: Exception | None = None
        """The server's thread leaves an error here, for `check` to raise."""
        self._peer: _Peer | None = None
        self._session_lock = asyncio.Lock()
        self._session: Session | None = None
        self._progress_at_last_wait = self.stored, 0
        self._warned_at: dict[str, float] = {}
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, name="intershot-server", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._observer.say(f"Listening on {self.address}.")
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closing = True
        self._thread.join(_SHUTDOWN_TIMEOUT_S)
        self._socket.close()

    @property
    def has_receiver(self) -> bool:
        return self._peer is not None

    @property
    def n_readings_stored(self) -> int:
        """The number of readings of slow values that are durable at the latest receiver."""
        return self._session.n_readings_stored if self._session else 0

    def check(self) -> None:
        """Raise a RunStoppedError if the server's thread has failed."""
        if self.error is not None:
            raise RunStoppedError(f"Sending failed: {describe(self.error)}.") from self.error

    def wait(self, peer_timeout: PeerTimeout, seconds: float = TICK_S) -> None:
        """Sleep briefly, and raise a PeerLostError once no receiver has advanced for too long."""
        self.check()
        assert self.outbox is not None
        inventory, stored, peer = self.outbox.inventory(), self.stored, self._peer
        # A receiver that has all that is ready is waiting for us, so it is not the one that lags.
        is_peer_waiting = peer and not inventory.is_closed and not inventory.ready - stored
        progress = stored, self.n_readings_stored
        if progress != self._progress_at_last_wait or is_peer_waiting:
            self._progress_at_last_wait = progress
            peer_timeout.renew()
        if peer is None:
            peer_timeout.sleep(f"a receiver to connect to {self.address}", seconds)
        else:
            peer_timeout.sleep(f"the receiver at {peer.host} to store its chunks", seconds)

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
        _LOG.debug("Accepted a connection from %s.", _remote_host(connection))
        try:
            await first_of(self._negotiate(connection), self._until_closing())
        except (ConnectionClosed, TimeoutError):
            pass  # It only wanted the offer. The loss of a subscriber is reported by `_deliver`.
        except BadMessageError as error:
            self._warn(f"Dropped a receiver at {_remote_host(connection)}. {error}")
        except Exception as error:  # noqa: BLE001  (`check` raises it)
            self.error = error

    async def _negotiate(self, connection: ServerConnection) -> None:
        """Offer the shot, and deliver it if this receiver subscribes and no other is served."""
        while (outbox := self.outbox) is None:
            await send(connection, Waiting(note=self.note))
            await asyncio.sleep(_WAITING_INTERVAL_S)
        offer = Offer(announcement=outbox.announcement, inventory=outbox.inventory())
        await send(connection, offer)
        async with asyncio.timeout(self._config.stall_timeout):
            subscription = await receive(connection, Subscription)
        if (peer := self._peer) is not None:
            if peer.name != subscription.receiver:
                # Two receivers would each get only a part of the shot.
                note = f"it is sending to another receiver, at {peer.host}"
                await send(connection, NotNow(note=note))
                return
            # The same receiver is back before we noticed that it had gone.
            abort(peer.connection)
        async with self._session_lock:
            if not self.is_delivered:
                await self._deliver(connection, subscription, outbox)

    async def _deliver(
        self, connection: ServerConnection, subscription: Subscription, outbox: Outbox
    ) -> None:
        """Run a session, and set `is_delivered` unless the receiver is lost too early."""
        host = _remote_host(connection)
        self._peer = _Peer(subscription.receiver, host, connection)
        self._observer.say(f"Sending shot {outbox.announcement.shot_id} to {host}.")
        session = Session(connection, subscription, outbox, self._config, self._on_stored)
        self._session = session
        try:
            await session.run()
        except (ConnectionClosed, ConnectionError, TimeoutError) as error:
            _LOG.debug("The session with %s broke off: %s", host, describe(error))
            if await session.has_delivered_all():
                self.is_delivered = True
                return
            reason = "it has gone" if isinstance(error, ConnectionClosed) else describe(error)
            self._warn(f"Lost the receiver at {host} ({reason}). What it lacks is kept.")
            return
        finally:
            self._peer = None
        with suppress(ConnectionClosed):  # It has already said that it wants nothing more.
            await send(connection, Goodbye())
        self.is_delivered = True

    def _on_stored(self, stored: ChunkSet) -> None:
        assert self.outbox is not None
        length = self.outbox.inventory().length
        self.stored = stored
        n_chunks = self.outbox.announcement.timeline.count(length.n_samples)
        self._observer.progress(Progress(len(stored), n_chunks if length.is_final else None))

    def _warn(self, message: str) -> None:
        """Warn, unless the same warning was given a moment ago."""
        now = time.monotonic()
        self._warned_at = {
            text: then for text, then in self._warned_at.items() if now - then < _WARNING_INTERVAL_S
        }
        if message not in self._warned_at:
            self._warned_at[message] = now
            self._observer.warn(message)


def _remote_host(connection: ServerConnection) -> str:
    address = connection.remote_address
    return str(address[0]) if address else "a closed connection"


class Session:
    """Sends one subscriber each ready chunk that it lacks, for as long as its connection lasts."""

    def __init__(
        self,
        connection: Connection,
        subscription: Subscription,
        outbox: Outbox,
        config: StreamConfig,
        on_stored: Callable[[ChunkSet], None],
    ) -> None:
        self._connection = connection
        self._subscription = subscription
        self._outbox = outbox
        self._config = config
        self._on_stored = on_stored
        self._receipt = subscription.receipt
        self._inventory = outbox.inventory()
        self._in_flight = ChunkSet()
        """These chunks were sent, and no receipt shows them yet."""
        self._last_acknowledged: tuple[ChunkSet, ChunkSet] | None = None
        """These were the stored and the ready chunks when the outbox was last told."""

    @property
    def n_readings_stored(self) -> int:
        return self._receipt.n_readings

    async def run(self) -> None:
        """Open the lanes, and send until the receiver has all that it can get."""
        await self._acknowledge()
        announcement, host = self._outbox.announcement, self._subscription.host
        with ExitStack() as stack:
            lanes = [
                stack.enter_context(closing(WriterLane(announcement, self._config, host, port)))
                for port in await self._choose_ports()
            ]
            contacts = [await lane.await_contact() for lane in lanes]
            await send(self._connection, Lanes(contacts=tuple(contacts)))
            _LOG.debug("Sending over %d lanes from %s.", len(lanes), host)
            # The lanes vary fastest, so that the first chunks are spread over all of them.
            senders = [
                self._send_chunks(lane, slot) for slot in range(lanes[0].n_slots) for lane in lanes
            ]
            if self._subscription.takes_slow_values and isinstance(self._outbox, SlowValueOutbox):
                senders.append(self._send_slow_values(self._outbox))
            await first_of(self._receive_receipts(), self._send_inventories(), *senders)
        await self._acknowledge()

    async def has_delivered_all(self) -> bool:
        """Return whether the whole shot arrived, so that a fault cost only the last messages."""
        await self._acknowledge()
        inventory, timeline = self._inventory, self._outbox.announcement.timeline
        has_ended = inventory.is_closed and inventory.length.is_final
        lacking = timeline.chunks(inventory.length.n_samples) - self._stored()
        if self._subscription.takes_slow_values and self.n_readings_stored < inventory.n_readings:
            return False
        return has_ended and self._receipt.length == inventory.length and not lacking

    async def _choose_ports(self) -> list[int | None]:
        """Return a data port for each lane, where None lets SST choose."""
        n_lanes = max(self._config.streams, self._subscription.streams)
        if self._config.data_ports is None:
            return [None] * n_lanes
        if ports := free_ports(self._config.data_ports):
            return [*ports[:n_lanes]]
        first, last = self._config.data_ports
        note = f"all of its data ports ({first}-{last}) are in use"
        await send(self._connection, NotNow(note=note))
        raise ConnectionError(note)

    async def _send_chunks(self, lane: WriterLane, slot: int) -> None:
        """Keep one slot busy. Each slot has such a task, so that reading and sending overlap."""
        while True:
            await self._send_next(lane, slot)
            slot = (await lane.await_slot())["slot"]

    async def _send_next(self, lane: WriterLane, slot: int) -> None:
        """Wait for a chunk that the receiver wants, read it into the slot, and submit that."""
        announcement = self._outbox.announcement
        while True:
            unwanted = self._in_flight | self._stored() | self._receipt.declined
            wanted = self._inventory.ready - unwanted
            if not wanted:
                await asyncio.sleep(TICK_S)
                continue
            index = wanted.first
            self._in_flight = self._in_flight.plus(index)
            span = announcement.timeline.span(index, self._inventory.length.n_samples)
            into = lane.slots.chunk(slot, span.n_samples)
            checksum = await asyncio.to_thread(self._outbox.read, index, into)
            if checksum is not None:
                stamp = make_stamp(announcement, index, span.n_samples, checksum)
                lane.submit(slot, n_samples=span.n_samples, stamp=stamp)
                return
            # The chunk has left the outbox since the inventory was taken.
            self._inventory = self._outbox.inventory()
            self._in_flight = self._in_flight.minus(index)

    async def _send_slow_values(self, outbox: SlowValueOutbox) -> None:
        """Send a batch once the one before is durable, so that none delays the other messages."""
        n_sent = 0
        while True:
            if self.n_readings_stored == n_sent < self._inventory.n_readings:
                batch = await asyncio.to_thread(outbox.read_slow_values, n_sent)
                n_sent += len(batch.readings)
                await send(self._connection, batch)
            await asyncio.sleep(_SLOW_VALUES_INTERVAL_S)

    async def _receive_receipts(self) -> None:
        while not self._receipt.is_last:
            message = await receive(self._connection, Receipt, Resend)
            if isinstance(message, Resend):
                _LOG.debug("The receiver asks for chunk %d again.", message.index)
                self._in_flight = self._in_flight.minus(message.index)
            elif isinstance(message, Receipt):
                self._receipt = message
                self._in_flight -= self._stored()

    async def _send_inventories(self) -> None:
        """Keep the receiver informed of the outbox, and the outbox of the receiver."""
        last_sent: Inventory | None = None
        while True:
            self._inventory = self._outbox.inventory()
            if self._inventory != last_sent:
                last_sent = self._inventory
                await send(self._connection, last_sent)
            await self._acknowledge()
            await asyncio.sleep(TICK_S)

    async def _acknowledge(self) -> None:
        """Tell the outbox what the receiver has stored, if either of them has changed."""
        stored = self._stored()
        if (stored, self._inventory.ready) != self._last_acknowledged:
            await asyncio.to_thread(self._outbox.acknowledge, stored)
            self._last_acknowledged = stored, self._inventory.ready
            self._on_stored(stored)

    def _stored(self) -> ChunkSet:
        """Return those of our chunks that the latest receipt shows as durable.

        If the receiver's last chunk is short, it counts only if our stream has the same length.
        Otherwise it holds other samples than ours, which must not be deleted.
        """
        timeline = self._outbox.announcement.timeline
        n_samples = max(0, min(self._receipt.length.n_samples, timeline.n_samples))
        n_chunks = timeline.count(n_samples)
        if not timeline.is_boundary(n_samples) and n_samples != self._inventory.length.n_samples:
            n_chunks -= 1
        return self._receipt.stored & ChunkSet.below(n_chunks)
