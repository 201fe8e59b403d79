"""The messages of the control connection, which are JSON over WebSockets.

A conversation goes like this:

1. The sender repeats `Waiting` until it has a shot, and then sends an `Offer`.
2. The receiver answers with a `Subscription`, or hangs up if it only wanted the announcement.
3. The sender answers with `Lanes`, or with `NotNow`.
4. While chunks flow over the lanes, the sender sends an `Inventory` after each change. The
   receiver sends a `Receipt` after each change, and a `Resend` for a damaged chunk.
5. The receiver sends its last `Receipt`, and the sender says `Goodbye`.

In step 4, a relay also sends its `SlowValues`, one batch for each receipt of the one before.

The two ends may be of different releases, so no `kind` and no field may be renamed. An end ignores
a field that it does not know, but refuses such a kind. So it is sent a later kind only if it asks.
"""

import asyncio
import logging
from collections.abc import Coroutine, Iterable
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    model_serializer,
)
from websockets.asyncio.connection import Connection

from intershot.pipelines.config.model import MAX_STREAMS, StreamConfig
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import MAX_CHUNKS
from intershot.pipelines.streams.announcement import Announcement, Length, Text, first_problem

PROTOCOL = "intershot.1"
MAX_MESSAGE_BYTES = 2**22
MAX_BATCH_READINGS = 20_000
_MAX_RANGES = 100_000
_MAX_SOURCE_LENGTH = 1000
# These fields came after the first release, and are left out while they say nothing.
_LATER_FIELDS = ("n_readings", "takes_slow_values")

# The library logs every broken link with a traceback. We report those ourselves, in one line.
_WEBSOCKETS_LOG = logging.getLogger(f"{__name__}.websockets")
_WEBSOCKETS_LOG.propagate = False
_WEBSOCKETS_LOG.addHandler(logging.NullHandler())
_WEBSOCKETS_LOG.setLevel(logging.WARNING)  # At DEBUG it would make a record of every frame.

_ChunkNumber = Annotated[int, Field(ge=0, le=MAX_CHUNKS)]
_RANGES: TypeAdapter[list[tuple[int, int]]] = TypeAdapter(
    Annotated[list[tuple[_ChunkNumber, _ChunkNumber]], Field(max_length=_MAX_RANGES)]
)


def _as_chunk_set(value: Any) -> ChunkSet:
    if isinstance(value, ChunkSet):
        return value
    return ChunkSet.from_ranges(_RANGES.validate_python(value))


_Chunks = Annotated[ChunkSet, PlainValidator(_as_chunk_set), PlainSerializer(ChunkSet.ranges)]
"""A set of chunks travels as a list of [start, stop] ranges."""
_Note = Annotated[str, Field(max_length=10_000)]
"""A note is a clause without a full stop, which the receiver shows to its user."""
_Contact = Annotated[str, Field(max_length=1000, pattern=r"^#ADIOS2-SST v\d+\n[\w:+/=]+\n?$")]
"""A contact is the text of the file in which an SST writer says how to reach it."""


class Message(BaseModel):
    """The base of all messages. Their `kind` tells them apart on the wire."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    @model_serializer(mode="wrap")
    def _without_unused_fields(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = serialise(self)
        return {name: it for name, it in fields.items() if it or name not in _LATER_FIELDS}


class Waiting(Message):
    """The sender has no shot yet, and says why."""

    kind: Literal["waiting"] = "waiting"
    note: _Note


class Inventory(Message):
    """The sender's whole state, which replaces any earlier inventory."""

    kind: Literal["inventory"] = "inventory"
    ready: _Chunks
    """These chunks can be sent now."""
    length: Length
    is_closed: bool
    """No other chunk will become ready."""
    can_replay: bool = False
    """The sender also keeps the chunks that were acknowledged, as a file does."""
    note: _Note = ""
    """If chunks are lacking, this says why."""
    n_readings: int = Field(default=0, ge=0)
    """The sender has this many readings of slow values."""


class Offer(Message):
    """The sender describes its shot, and what it has of it."""

    kind: Literal["offer"] = "offer"
    announcement: Announcement
    inventory: Inventory


class Receipt(Message):
    """The receiver's whole state, so that it does not matter which earlier receipts were lost."""

    kind: Literal["receipt"] = "receipt"
    stored: _Chunks
    """These chunks are durable at the receiver."""
    declined: _Chunks
    """These chunks arrived damaged too often, and are no longer wanted."""
    length: Length
    is_last: bool = False
    """The receiver has all that the sender can give."""
    n_readings: int = Field(default=0, ge=0)
    """This many of the readings that came on this connection are durable at the receiver."""


class Subscription(Message):
    """The receiver asks for every chunk that its receipt lacks."""

    kind: Literal["subscription"] = "subscription"
    receiver: Text
    """The name of its sink lets the sender recognise a receiver that connects again."""
    host: Annotated[str, Field(pattern=r"^\d{1,3}(\.\d{1,3}){3}$")]
    """The receiver reached the sender at this address, which NAT may hide from the sender."""
    streams: int = Field(ge=1, le=MAX_STREAMS)
    """The receiver wants at least this many lanes."""
    receipt: Receipt
    takes_slow_values: bool = False
    """The receiver also wants every slow value, and drops those that it already has."""


class Lanes(Message):
    """The sender accepts a subscription, and says how to connect to each of its SST writers."""

    kind: Literal["lanes"] = "lanes"
    contacts: tuple[_Contact, ...] = Field(min_length=1, max_length=MAX_STREAMS)


class NotNow(Message):
    """The sender cannot take a subscription now, and says why. The receiver will try again."""

    kind: Literal["not_now"] = "not_now"
    note: _Note


class SlowValues(Message):
    """The sender passes on its next readings. On each connection it begins with the first."""

    kind: Literal["slow_values"] = "slow_values"
    time_zero: Text
    """The date at which the shot's time is 0, in ISO 8601."""
    readings: list[tuple[str, float, float]]
    """Each is a source's name, a time in s and a value."""

    @classmethod
    def from_first(cls, readings: Iterable[tuple[str, float, float]], time_zero: str) -> Self:
        """Take as many of the readings as are sure to fit into one message."""
        batch, n_bytes = [], 0
        for source, time, value in readings:
            name = source[:_MAX_SOURCE_LENGTH]
            n_bytes += 6 * len(name) + 60  # JSON takes up to 6 bytes for a character.
            if n_bytes > MAX_MESSAGE_BYTES // 2:
                break
            batch.append((name, time, value))
        return cls(time_zero=time_zero, readings=batch)


class Resend(Message):
    """The receiver asks for another copy of a chunk that arrived damaged."""

    kind: Literal["resend"] = "resend"
    index: _ChunkNumber


class Goodbye(Message):
    """The sender confirms the last receipt."""

    kind: Literal["goodbye"] = "goodbye"


_ANY_MESSAGE: TypeAdapter[Message] = TypeAdapter(
    Annotated[
        Waiting
        | Inventory
        | Offer
        | Receipt
        | Subscription
        | Lanes
        | NotNow
        | SlowValues
        | Resend
        | Goodbye,
        Field(discriminator="kind"),
    ]
)
_Expected = TypeVar("_Expected", bound=Message)
_Result = TypeVar("_Result")


class BadMessageError(InputError):
    """The peer sent a message that is malformed, too large or out of turn."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"The peer sent a message that Intershot does not accept ({problem}).")


def connection_options(config: StreamConfig) -> dict[str, Any]:
    """Return the arguments that `serve` and `connect` of websockets both get."""
    return {
        "subprotocols": [PROTOCOL],
        "compression": None,
        "max_size": MAX_MESSAGE_BYTES,
        "open_timeout": config.stall_timeout,
        "ping_interval": config.stall_timeout / 5,
        "ping_timeout": config.stall_timeout,
        "close_timeout": 1,
        "logger": _WEBSOCKETS_LOG,
    }


async def send(connection: Connection, message: Message) -> None:
    await connection.send(message.model_dump_json())


async def receive(connection: Connection, *expected: type[_Expected]) -> _Expected:
    """Return the next message, or raise a BadMessageError unless it is of an expected kind.

    Pings end the wait if the peer has gone. The caller must bound the wait for a silent one.
    """
    try:
        message = _ANY_MESSAGE.validate_json(await connection.recv())
    except ValidationError as error:
        raise BadMessageError(first_problem(error)) from None
    if not isinstance(message, expected):
        raise BadMessageError(f"{type(message).__name__} is out of turn")
    return message


def abort(connection: Connection) -> None:
    """Close a connection's socket at once, without the closing handshake.

    websockets has no call for this, so it goes through the asyncio transport underneath.
    """
    connection.transport.abort()


async def first_of(*coroutines: Coroutine[Any, Any, _Result]) -> _Result:
    """Run coroutines together, and return the result or raise the error of the first to end.

    The others are cancelled, and waited for.
    """
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
