"""Listen for receivers, and serve one at a time, on a thread of its own."""

import asyncio
import threading
import time
from contextlib import suppress
from types import TracebackType
from typing import NamedTuple, Self

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed

from intershot.pipelines.chunk_set import ChunkSet
from intershot.pipelines.config import StreamConfig
from intershot.pipelines.errors import RunStoppedError, describe
from intershot.pipelines.live.patience import TICK_S, Patience
from intershot.pipelines.observer import Observer, Progress
from intershot.pipelines.streaming.address import SCHEME, listen
from intershot.pipelines.streaming.lanes import check_parameters
from intershot.pipelines.streaming.messages import (
    BadMessageError,
    Goodbye,
    NotNow,
    Offer,
    Subscription,
    Waiting,
    connection_options,
    receive,
    send,
)
from intershot.pipelines.streaming.outbox import Outbox
from intershot.pipelines.streaming.racing import first_of
from intershot.pipelines.streaming.security import StreamKey, tls_context
from intershot.pipelines.streaming.session import Session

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

    def wait(self, patience: Patience, seconds: float = TICK_S) -> None:
        """One short step of the wait for `is_delivered`."""
        self.check()
        assert self.outbox is not None
        inventory, stored, subscriber = self.outbox.inventory(), self.stored, self._subscriber
        is_ahead_of_us = subscriber and not inventory.is_closed and not inventory.ready - stored
        if stored != self._seen or is_ahead_of_us:
            self._seen = stored
            patience.renew()
        if subscriber is None:
            patience.sleep(f"a receiver to connect to {self.address}", seconds)
        else:
            patience.sleep(f"the receiver at {subscriber.host} to store its chunks", seconds)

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
