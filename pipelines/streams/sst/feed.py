"""The feed of `stream://HOST:PORT`, which connects to a sender, and reconnects after any fault."""

import asyncio
import logging
import math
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
from intershot.pipelines.streams.address import (
    SCHEME,
    describe_socket_error,
    is_loopback,
    split_address,
)
from intershot.pipelines.streams.announcement import Announcement
from intershot.pipelines.streams.feed import Feed, Handshake, Sink, is_whole
from intershot.pipelines.streams.security import HOW_TO_SET_SECRET, StreamKey, tls_context
from intershot.pipelines.streams.sst.lanes import check_parameters
from intershot.pipelines.streams.sst.messages import (
    MAX_MESSAGE_BYTES,
    BadMessageError,
    Offer,
    Waiting,
    abort,
    connection_options,
    first_of,
    receive,
)
from intershot.pipelines.streams.sst.subscriber import Inbox, StallError, Subscriber
from intershot.pipelines.streams.timeout import TICK_S, PeerTimeout

_LOG = logging.getLogger(__name__)

HAS_SHOT_ID = True

_RETRY_S = 0.25
# Once every chunk is here, the sender is needed only to take the last receipt. If it was sending
# just now, it gets this many stall timeouts, which outlast a short outage.
_LAST_RECEIPT_STALLS = 3
# If it has not been seen at all, it has most likely ended, and gets only this long.
_LAST_RECEIPT_UNSEEN_S = 3.0

_Result = TypeVar("_Result")


def recognises(location: str) -> bool:
    return location.lower().startswith(SCHEME)


def open_feed(config: Config, key: StreamKey, peer_timeout: PeerTimeout) -> Feed:
    return Receiver(config, key, peer_timeout)


class Receiver:
    """The `Feed` that receives from `submit-workflow send`, a relay or an `intershot.Sender`.

    Each call runs two tasks: one connects as often as it takes, and a watchdog ends the wait.
    """

    def __init__(self, config: Config, key: StreamKey, peer_timeout: PeerTimeout) -> None:
        self._location = str(config.source.path)
        self._config = config.stream
        self._key = key
        self._peer_timeout = peer_timeout
        self._host, self._port = split_address(self._location[len(SCHEME) :], f"{SCHEME}HOST:PORT")
        check_parameters(self._config)
        self._context = tls_context(key, is_server=False)
        self._why_waiting = "no answer yet"
        """This is the latest fault, or the note of a sender that has no shot yet."""
        self._has_sender_answered = False
        self._subscriber: Subscriber | None = None
        self._stall_s = self._config.stall_timeout
        """The stall timeout doubles after each stall, in case the link is only very slow."""

    def await_handshake(self, at_most_s: float = math.inf) -> Handshake:
        """Wait for the sender's offer, and hang up without subscribing."""

        async def read_offer(_: ClientConnection, offer: Offer) -> Handshake:
            inventory = offer.inventory
            if inventory.note:
                self._peer_timeout.listener.warn(f"{self._location} says: {inventory.note}.")
            return Handshake(offer.announcement, None if inventory.can_replay else inventory.ready)

        async def watchdog() -> NoReturn:
            while True:
                limit = math.inf if self._has_sender_answered else at_most_s
                self._peer_timeout.check(self._waiting_for(), limit)
                await asyncio.sleep(TICK_S)

        self._peer_timeout.renew()
        return asyncio.run(first_of(self._with_reconnects(read_offer), watchdog()))

    def deliver(self, sink: Sink) -> None:
        """Subscribe, and put each chunk that the sink lacks into it."""
        inbox = Inbox(sink, self._peer_timeout.listener)

        async def subscribe(connection: ClientConnection, offer: Offer) -> str:
            self._check_same_shot(sink.announcement, offer.announcement)
            sink.extend_to(offer.inventory.length)
            self._subscriber = Subscriber(connection, inbox, self._config, offer.inventory)
            await self._subscriber.run(self._stall_s)
            return self._subscriber.inventory.note

        self._peer_timeout.renew()
        senders_note = asyncio.run(
            first_of(self._with_reconnects(subscribe), self._delivery_watchdog(inbox))
        )
        if self._subscriber and self._subscriber.lacks_slow_values:
            self._peer_timeout.listener.warn(
                f"{self._location} was lost before it had passed on all slow values. Once it is "
                "back, the same command gets the rest."
            )
        if is_whole(sink):
            return
        if inbox.declined:
            reason = "some arrived damaged"
        elif senders_note:
            reason = senders_note
        elif sink.length.is_final:
            reason = "it no longer has them"
        else:
            reason = "its stream broke off"
        raise RunStoppedError(f"{self._location} cannot deliver all chunks: {reason}.")

    def close(self) -> None:
        """Do nothing, since no connection stays open between calls."""

    async def _with_reconnects(
        self, use: Callable[[ClientConnection, Offer], Awaitable[_Result]]
    ) -> _Result:
        """Call `use` with a connection and its offer, and again after each fault of the link."""
        while True:
            try:
                async with self._connect() as connection:
                    return await use(connection, await self._await_offer(connection))
            except (ConnectionError, TimeoutError, WebSocketException) as error:
                self._note_fault(error)
            await asyncio.sleep(_RETRY_S)

    def _note_fault(self, error: Exception) -> None:
        """Prepare for the next attempt, or raise an InputError if that cannot help."""
        if _close_code_sent(error) == CloseCode.MESSAGE_TOO_BIG:
            raise BadMessageError(f"the limit is {MAX_MESSAGE_BYTES:,} bytes")
        fault = _describe_fault(error)
        if fault != self._why_waiting:
            _LOG.debug("Retrying %s every %g s (%s).", self._location, _RETRY_S, fault)
        self._why_waiting = fault
        if isinstance(error, StallError):
            self._stall_s *= 2
        if self._subscriber is not None and self._subscriber.is_accepted:
            self._peer_timeout.listener.warn(f"Lost {self._location} ({fault}). Connecting again.")
        self._subscriber = None

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[ClientConnection]:
        """Open the control connection. A refusal is an InputError, which is not retried."""
        try:
            connection = await connect(
                f"wss://{self._host}:{self._port}",
                ssl=self._context,
                family=socket.AF_INET,
                proxy=None,  # SST could not follow through a proxy.
                **connection_options(self._config),
            )
        except ssl.SSLCertVerificationError:
            problem = "is not the one" if self._key.has_secret else "is not set, unlike that"
            raise InputError(
                f"Refused: the shared secret here {problem} of {self._location}. "
                f"{HOW_TO_SET_SECRET}"
            ) from None
        except InvalidStatus as error:
            if error.response.status_code == 400:  # The two ends have no subprotocol in common.
                raise InputError(
                    f"{self._location} speaks another version of the protocol. Install the same "
                    "Intershot at both ends."
                ) from None
            raise
        except OSError as error:
            # A ConnectionError is retried. Any other OSError is taken to be the disk's, and final.
            raise ConnectionError(_describe_fault(error)) from error
        _LOG.debug("Connected to %s.", self._location)
        try:
            async with connection:
                if not self._key.has_secret and not is_loopback(connection.remote_address[0]):
                    raise InputError(
                        f"{self._location} is on another host, so it needs a shared secret. "
                        f"{HOW_TO_SET_SECRET}"
                    )
                yield connection
        except asyncio.CancelledError:
            # A closing handshake that is cut short would leave the socket open.
            abort(connection)
            raise

    async def _await_offer(self, connection: ClientConnection) -> Offer:
        while isinstance(message := await receive(connection, Offer, Waiting), Waiting):
            self._why_waiting = message.note
            self._has_sender_answered = True
        assert isinstance(message, Offer)
        offered = message.announcement
        _LOG.debug("%s offers shot %s (%s).", self._location, offered.shot_id, offered.identity)
        if self._config.shot_id not in (None, offered.shot_id):
            raise InputError(
                f"{self._location} offers shot {offered.shot_id}, and stream.shot_id "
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

    async def _delivery_watchdog(self, inbox: Inbox) -> str:
        """Raise the sink's error, or a PeerLostError once no chunk has come for too long.

        If the shot is whole and the sender cannot be told so, return in its place, with no note.
        """
        peer_timeout, stall_s = self._peer_timeout, self._config.stall_timeout
        n_written, n_batches, was_whole = 0, 0, False
        while True:
            if inbox.error is not None:
                raise inbox.error
            if inbox.n_written > n_written:
                if peer_timeout.waited_s < stall_s / 2:  # The link is fast again.
                    self._stall_s = stall_s
                n_written = inbox.n_written
                peer_timeout.renew()
            if not is_whole(inbox.sink):
                was_whole = False
                peer_timeout.check(self._waiting_for())
            elif not was_whole or inbox.n_batches > n_batches:
                was_whole, n_batches = True, inbox.n_batches
                peer_timeout.renew()
            else:
                was_seen = n_written or self._subscriber
                limit = _LAST_RECEIPT_STALLS * stall_s if was_seen else _LAST_RECEIPT_UNSEEN_S
                try:
                    peer_timeout.check(f"{self._location}, to tell it that all is here", limit)
                except PeerLostError:
                    return ""
            await asyncio.sleep(TICK_S)

    def _waiting_for(self) -> str:
        """Return the words that follow "Waiting for" in a message to the user."""
        subscriber = self._subscriber
        was_stalled = self._stall_s > self._config.stall_timeout
        if subscriber is None or not subscriber.is_accepted or was_stalled:
            return f"the sender at {self._location} ({self._why_waiting})"
        if note := subscriber.inventory.note:
            return f"the next chunk from {self._location} ({note})"
        return f"the next chunk from {self._location}"


def _describe_fault(error: Exception) -> str:
    """Return a clause that says what is wrong with the link to the sender."""
    if isinstance(error, ConnectionClosed):
        # websockets closes with this code when a ping gets no answer.
        if _close_code_sent(error) == CloseCode.INTERNAL_ERROR and not error.rcvd:
            return "it stopped answering"
        return "the connection was closed"
    if isinstance(error, TimeoutError):
        return "it does not answer"
    if isinstance(error, ssl.SSLError):
        return f"what answers is not an Intershot sender: {error.reason}"
    if isinstance(error, OSError) and error.errno:
        return describe_socket_error(error).lower()
    return str(error) or describe(error)


def _close_code_sent(error: Exception) -> int | None:
    """Return the code with which our end closed the connection, if it did."""
    return error.sent.code if isinstance(error, ConnectionClosed) and error.sent else None
