"""The control connection: JSON over WebSockets. docs/design.md describes the conversation."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
)
from websockets.asyncio.connection import Connection

from intershot.pipelines.config.model import MAX_STREAMS, StreamConfig
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import MAX_CHUNKS
from intershot.pipelines.streams.announcement import Announcement, Length, Text, first_problem

PROTOCOL = "intershot.1"
MAX_MESSAGE_BYTES = 2**22
_MAX_RANGES = 100_000
_Count = Annotated[int, Field(ge=0, le=MAX_CHUNKS)]
_RANGES: TypeAdapter[list[tuple[int, int]]] = TypeAdapter(
    Annotated[list[tuple[_Count, _Count]], Field(max_length=_MAX_RANGES)]
)
# The library logs every broken link with a traceback. We report those ourselves, in a line.
_LIBRARY_LOG = logging.getLogger(f"{__name__}.websockets")
_LIBRARY_LOG.propagate = False
_Result = TypeVar("_Result")
_LIBRARY_LOG.addHandler(logging.NullHandler())


def _as_chunk_set(value: Any) -> ChunkSet:
    if isinstance(value, ChunkSet):
        return value
    return ChunkSet.from_ranges(_RANGES.validate_python(value))


Chunks = Annotated[ChunkSet, PlainValidator(_as_chunk_set), PlainSerializer(ChunkSet.ranges)]
Note = Annotated[str, Field(max_length=10_000)]
_Contact = Annotated[str, Field(max_length=1000, pattern=r"^#ADIOS2-SST v\d+\n[\w:+/=]+\n?$")]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)


class Waiting(Message):
    """The sender has no shot yet."""

    kind: Literal["waiting"] = "waiting"
    note: Note


class Inventory(Message):
    kind: Literal["inventory"] = "inventory"
    ready: Chunks
    """What can be sent now."""
    length: Length
    is_closed: bool
    """No other chunk will become ready."""
    can_replay: bool = False
    """Acknowledged chunks are kept too."""
    note: Note = ""
    """Why chunks are lacking."""


class Offer(Message):
    kind: Literal["offer"] = "offer"
    announcement: Announcement
    inventory: Inventory


class Receipt(Message):
    """The receiver's whole state, so that it does not matter which receipts were lost."""

    kind: Literal["receipt"] = "receipt"
    stored: Chunks
    declined: Chunks
    length: Length
    is_last: bool = False


class Subscription(Message):
    kind: Literal["subscription"] = "subscription"
    receiver: Text
    host: Annotated[str, Field(pattern=r"^\d{1,3}(\.\d{1,3}){3}$")]
    """The sender's address as the receiver reaches it, which NAT may hide from the sender."""
    streams: int = Field(ge=1, le=MAX_STREAMS)
    receipt: Receipt


class Lanes(Message):
    kind: Literal["lanes"] = "lanes"
    contacts: tuple[_Contact, ...] = Field(min_length=1, max_length=MAX_STREAMS)


class NotNow(Message):
    kind: Literal["not_now"] = "not_now"
    note: Note


class Resend(Message):
    kind: Literal["resend"] = "resend"
    index: _Count


class Goodbye(Message):
    kind: Literal["goodbye"] = "goodbye"


_ANY: TypeAdapter[Message] = TypeAdapter(
    Annotated[
        Waiting | Inventory | Offer | Receipt | Subscription | Lanes | NotNow | Resend | Goodbye,
        Field(discriminator="kind"),
    ]
)
_Expected = TypeVar("_Expected", bound=Message)


class BadMessageError(InputError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"The peer sent a message that Intershot does not accept ({problem}).")


def connection_options(config: StreamConfig) -> dict[str, Any]:
    return {
        "subprotocols": [PROTOCOL],
        "compression": None,
        "max_size": MAX_MESSAGE_BYTES,
        "open_timeout": config.stall_timeout,
        "ping_interval": config.stall_timeout / 5,
        "ping_timeout": config.stall_timeout,
        "close_timeout": 1,
        "logger": _LIBRARY_LOG,
    }


async def send(connection: Connection, message: Message) -> None:
    await connection.send(message.model_dump_json())


async def receive(connection: Connection, *expected: type[_Expected]) -> _Expected:
    """Pings bound the wait for a peer that has gone, and the caller bounds any other."""
    try:
        message = _ANY.validate_json(await connection.recv())
    except ValidationError as error:
        raise BadMessageError(first_problem(error)) from None
    if not isinstance(message, expected):
        raise BadMessageError(f"{type(message).__name__} is out of turn")
    return message


async def first_of(*coroutines: Coroutine[Any, Any, _Result]) -> _Result:
    """The result or the error of the first to end. The others are cancelled, and waited for."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
