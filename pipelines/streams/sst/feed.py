"""The feed of `stream://HOST:PORT`: connect, and connect again after any fault."""

import asyncio
import math
import os
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NoReturn, TypeVar

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import InputError, PeerLostError, RunStoppedError, describe
from intershot.pipelines.streams.address import SCHEME, is_loopback, split_address
from intershot.pipelines.streams.announcement import Announcement
from intershot.pipelines.streams.feed import Feed, Handshake, Sink, is_whole
from intershot.pipelines.streams.security import HOW_TO_SET, StreamKey, tls_context
from intershot.pipelines.streams.sst.lanes import check_parameters
from intershot.pipelines.streams.sst.messages import (
    MAX_MESSAGE_BYTES,
    BadMessageError,
    Offer,
    Waiting,
    connection_options,
    first_of,
    receive,
)
from intershot.pipelines.streams.sst.subscriber import Intake, StallError, Subscriber
from intershot.pipelines.streams.timeout import TICK_S, PeerTimeout

_RETRY_S = 0.25
# With every chunk here, the sender is looked for only to tell it so: through an outage if it was
# just sending, and else briefly, since it has most likely ended.
_FAREWELL_STALLS = 3
_GLANCE_S = 3.0
_Result = TypeVar("_Result")
HAS_SHOT_ID = True


class Receiver:
    def __init__(self, config: Config, key: StreamKey, peer_timeout: PeerTimeout) -> None:
        self._location, self._config = str(config.source.path), config.stream
        self._key, self._peer_timeout = key, peer_timeout
        self._host, self._port = split_address(self._location[len(SCHEME) :], f"{SCHEME}HOST:PORT")
        check_parameters(self._config)
        self._context = tls_context(key, is_server=False)
        self._trouble = "no answer yet"
        self._has_answered = False
        self._subscriber: Subscriber | None = None
        self._stall_s = self._config.stall_timeout

    def await_handshake(self, at_most_s: float = math.inf) -> Handshake:
        async def accept(_: ClientConnection, offer: Offer) -> Handshake:
            inventory = offer.inventory
            if inventory.note:
                self._peer_timeout.listener.warn(f"{self._location} says: {inventory.note}.")
            return Handshake(offer.announcement, None if inventory.can_replay else inventory.ready)

        async def watch() -> NoReturn:
            while True:
                limit = math.inf if self._has_answered else at_most_s
                self._peer_timeout.check(self._waiting_for(), limit)
                await asyncio.sleep(TICK_S)

        self._peer_timeout.renew()
        return asyncio.run(first_of(self._persist(accept), watch()))

    def deliver(self, sink: Sink) -> None:
        intake = Intake(sink, self._peer_timeout.listener)

        async def subscribe(connection: ClientConnection, offer: Offer) -> str:
            self._check_same_shot(sink.announcement, offer.announcement)
            sink.reach(offer.inventory.length)
            self._subscriber = Subscriber(connection, intake, self._config, offer.inventory)
            await self._subscriber.run(self._stall_s)
            return self._subscriber.inventory.note

        self._peer_timeout.renew()
        note = asyncio.run(first_of(self._persist(subscribe), self._watch(intake)))
        if is_whole(sink):
            return
        reason = "it no longer has them" if sink.length.is_final else "its stream broke off"
        reason = "some arrived damaged" if intake.declined else note or reason
        raise RunStoppedError(f"{self._location} cannot deliver all chunks: {reason}.")

    def close(self) -> None:
        """Nothing stays open between calls."""

    async def _watch(self, intake: Intake) -> str:
        peer_timeout, stall_s, n_written = self._peer_timeout, self._config.stall_timeout, 0
        was_whole = False
        while True:
            if intake.error is not None:
                raise intake.error
            if intake.n_written > n_written:
                if peer_timeout.waited_s < stall_s / 2:
                    self._stall_s = stall_s
                n_written = intake.n_written
                peer_timeout.renew()
            if not is_whole(intake.sink):
                was_whole = False
                peer_timeout.check(self._waiting_for())
            elif not was_whole:
                was_whole = True
                peer_timeout.renew()
            else:
                limit = _FAREWELL_STALLS * stall_s if n_written or self._subscriber else _GLANCE_S
                try:
                    peer_timeout.check(f"{self._location}, to tell it that all is here", limit)
                except PeerLostError:
                    return ""
            await asyncio.sleep(TICK_S)

    def _waiting_for(self) -> str:
        subscriber, was_stalled = self._subscriber, self._stall_s > self._config.stall_timeout
        if subscriber is None or not subscriber.has_begun or was_stalled:
            return f"the sender at {self._location} ({self._trouble})"
        note = subscriber.inventory.note
        return f"the next chunk from {self._location}{f' ({note})' if note else ''}"

    async def _persist(
        self, use: Callable[[ClientConnection, Offer], Awaitable[_Result]]
    ) -> _Result:
        while True:
            try:
                async with self._connect() as connection:
                    return await use(connection, await self._await_offer(connection))
            except (ConnectionError, TimeoutError, WebSocketException) as error:
                self._trouble = self._explain(error)
                if isinstance(error, StallError):  # or the link is just very slow
                    self._stall_s *= 2
                if self._subscriber is not None and self._subscriber.has_begun:
                    self._peer_timeout.listener.warn(
                        f"Lost {self._location} ({self._trouble}). Connecting again."
                    )
                self._subscriber = None
            await asyncio.sleep(_RETRY_S)

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[ClientConnection]:
        try:
            connection = await connect(
                f"wss://{self._host}:{self._port}",
                ssl=self._context,
                family=socket.AF_INET,
                proxy=None,  # SST could not follow through one
                **connection_options(self._config),
            )
        except ssl.SSLCertVerificationError:
            problem = "is not the one" if self._key.has_secret else "is not set, unlike that"
            raise InputError(
                f"Refused: the shared secret here {problem} of {self._location}. {HOW_TO_SET}"
            ) from None
        except InvalidStatus as error:
            if error.response.status_code == 400:
                raise InputError(
                    f"{self._location} speaks another version of the protocol. Install the same "
                    "Intershot at both ends."
                ) from None
            raise
        except OSError as error:  # told apart from the disk's errors, which are final
            raise ConnectionError(_reason(error)) from error
        try:
            async with connection:
                if not self._key.has_secret and not is_loopback(connection.remote_address[0]):
                    raise InputError(f"{self._location} is on another host. {HOW_TO_SET}")
                yield connection
        except asyncio.CancelledError:
            connection.transport.abort()  # a goodbye that is cut short would leave the socket open
            raise

    async def _await_offer(self, connection: ClientConnection) -> Offer:
        while isinstance(message := await receive(connection, Offer, Waiting), Waiting):
            self._trouble, self._has_answered = message.note, True
        assert isinstance(message, Offer)
        if self._config.shot_id not in (None, message.announcement.shot_id):
            raise InputError(
                f"{self._location} offers shot {message.announcement.shot_id}, and stream.shot_id "
                f"asks for {self._config.shot_id}."
            )
        return message

    def _check_same_shot(self, held: Announcement, offered: Announcement) -> None:
        if held.identity != offered.identity:
            other = "different data" if held.shot_id == offered.shot_id else "another shot"
            raise InputError(
                f"The output holds shot {held.shot_id}, and {self._location} now offers {other} "
                f"({offered.shot_id}). Choose another output for it."
            )

    def _explain(self, error: Exception) -> str:
        if not isinstance(error, ConnectionClosed):
            return _reason(error)
        if error.sent and error.sent.code == CloseCode.MESSAGE_TOO_BIG:
            raise BadMessageError(f"the limit is {MAX_MESSAGE_BYTES:,} bytes")
        is_silent = error.sent and error.sent.code == CloseCode.INTERNAL_ERROR and not error.rcvd
        return "it stopped answering" if is_silent else "the connection was closed"


def _reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it does not answer"
    if isinstance(error, ssl.SSLError):
        return f"what answers is not an Intershot sender: {error.reason}"
    if isinstance(error, OSError) and error.errno:
        return (os.strerror(error.errno) if error.errno > 0 else str(error.strerror)).lower()
    return str(error) or describe(error)


def recognises(location: str) -> bool:
    return location.lower().startswith(SCHEME)


def open_feed(config: Config, key: StreamKey, peer_timeout: PeerTimeout) -> Feed:
    return Receiver(config, key, peer_timeout)
