"""The lanes that carry samples from a sender to a receiver.

A lane is one SST connection, and so one TCP stream, with a child process at each end. Parent and
child share a few slots of memory, each of which holds one chunk.
"""

import asyncio
import logging
import shutil
import socket
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import google_crc32c

from intershot.pipelines.config.model import StreamConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.streams.announcement import Announcement
from intershot.pipelines.streams.timeout import TICK_S
from intershot.pipelines.system.adios import sst_environment, with_overrides
from intershot.pipelines.system.child import Child

_LOG = logging.getLogger(__name__)

# SST's queue holds what a lane has in flight, so it must cover the bandwidth-delay product.
_QUEUE_BYTES = 2**25
_MIN_QUEUE_STEPS = 2
_MAX_QUEUE_STEPS = 64
_WRITER_SLOTS = 3
_READER_SLOTS = 4
_OPEN_TIMEOUT_S = 60
# `stream.parameters` may not change these.
_FIXED_PARAMETERS = {
    "RendezvousReaderCount": "1",
    "RegistrationMethod": "File",
    "QueueFullPolicy": "Block",
}
# A lane is started for this made-up shot to see whether SST accepts the user's parameters.
_TRIAL_SHOT = Announcement(
    shot_id="trial", channels=("0",), dtype="int8", sample_rate=1, chunk_size=1,
    windows=((0, 1),), is_open_ended=False, description={"layout": "trial"},
)  # fmt: skip


class LaneError(ConnectionError):
    """A lane has failed. The cure is that for any broken connection: to connect again."""


class Lane:
    """One end of a lane. A slot belongs to the child from `submit` until `await_slot` gives it."""

    def __init__(
        self, announcement: Announcement, n_slots: int, environment: dict[str, str]
    ) -> None:
        self._announcement = announcement
        self.n_slots = n_slots
        self._child = Child(f"{__package__}._sst_process", environment)
        # The folder is new each time: a stale contact whose port was reused crashes the writer.
        self._scratch = Path(tempfile.mkdtemp(prefix="intershot-"))
        self._contact_file = self._scratch / "lane.sst"
        self._receiving = asyncio.Lock()
        self.slots = self._child.link.slots(n_slots, announcement.chunk_shape, announcement.dtype)

    def submit(self, slot: int, **details: Any) -> None:
        """Hand a slot to the child: a writer sends its chunk, and a reader fills it."""
        self._child.link.send(slot=slot, **details)

    async def await_slot(self) -> dict[str, Any]:
        """Return the child's message on the next slot that it is done with.

        There is no timeout here, because the receiver ends a connection that has stalled.
        """
        async with self._receiving:
            while "slot" not in (message := await self._await_message()):
                # The only other message says that the engine is open, so the contact is spent.
                shutil.rmtree(self._scratch, ignore_errors=True)
            return message

    def close(self) -> None:
        self._child.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _open_engine(self, config: StreamConfig, *, is_writer: bool) -> None:
        announcement = self._announcement
        n_steps = _QUEUE_BYTES // announcement.chunk_bytes
        defaults = {
            "DataTransport": "WAN",
            "QueueLimit": str(min(_MAX_QUEUE_STEPS, max(_MIN_QUEUE_STEPS, n_steps))),
            # The writer sends without being asked, which saves a round trip for each chunk.
            "SpeculativePreloadMode": "ON",
            "StatsLevel": "0",
        }
        parameters = with_overrides(defaults | _FIXED_PARAMETERS, config.parameters)
        _LOG.debug("Opening an SST %s with %s.", "writer" if is_writer else "reader", parameters)
        self._child.link.send(
            is_writer=is_writer,
            name=str(self._contact_file.with_suffix("")),
            n_slots=self.n_slots,
            shape=announcement.chunk_shape,
            dtype=announcement.dtype,
            parameters=parameters,
        )

    async def _await_message(self) -> dict[str, Any]:
        loop, connection = asyncio.get_running_loop(), self._child.link.connection
        while (message := self._poll_message()) is None:
            readable = asyncio.Event()
            loop.add_reader(connection, readable.set)
            try:
                await readable.wait()
            finally:
                loop.remove_reader(connection)
        return message

    def _poll_message(self) -> dict[str, Any] | None:
        """Return the child's next message if there is one. Raise a LaneError if it has failed."""
        try:
            message = self._child.link.receive(0)
        except ConnectionError:
            raise LaneError(f"an SST process ended{self._child.quote_last_output()}") from None
        if message and "error" in message:
            raise LaneError(message["error"])
        return message


class WriterLane(Lane):
    """The sender's end of a lane. It advertises `host`, and listens on `port` or on any."""

    def __init__(
        self, announcement: Announcement, config: StreamConfig, host: str, port: int | None
    ) -> None:
        super().__init__(announcement, _WRITER_SLOTS, sst_environment(host, port))
        self._deadline = time.monotonic() + _OPEN_TIMEOUT_S
        self._open_engine(config, is_writer=True)

    async def await_contact(self) -> str:
        """Return the text of SST's contact file, which a reader needs in order to connect."""
        while (contact := self.poll_contact()) is None:
            await asyncio.sleep(TICK_S)
        return contact

    def poll_contact(self) -> str | None:
        """Return the text of the contact file, or None while SST is still starting."""
        if self._contact_file.exists():
            return self._contact_file.read_text()
        self._poll_message()
        if time.monotonic() > self._deadline:
            raise LaneError(f"SST did not start within {_OPEN_TIMEOUT_S} s")
        return None


class ReaderLane(Lane):
    """The receiver's end of a lane. Its process starts at once, and then waits for `connect`."""

    def __init__(self, announcement: Announcement) -> None:
        super().__init__(announcement, _READER_SLOTS, sst_environment())

    def connect(self, config: StreamConfig, contact: str) -> None:
        self._contact_file.write_text(contact)
        self._open_engine(config, is_writer=False)


def make_stamp(announcement: Announcement, index: int, n_samples: int, checksum: int) -> list[int]:
    """Return the three numbers that travel with a chunk's samples.

    They are the chunk's index, the samples' checksum, and a checksum that covers those two, the
    chunk's length and the shot's identity.
    """
    covered = f"{announcement.identity} {index} {n_samples} {checksum}"
    return [index, checksum, int(google_crc32c.value(covered.encode()))]


def check_parameters(config: StreamConfig) -> None:
    """Raise an InputError if `stream.parameters` could lose chunks, or if SST rejects them."""
    constrained = _FIXED_PARAMETERS | {"QueueLimit": "1"}
    for name, value in with_overrides(constrained, config.parameters).items():
        is_unbounded = name == "QueueLimit" and not (value.isdecimal() and int(value) > 0)
        is_changed = name in _FIXED_PARAMETERS and value.lower() != _FIXED_PARAMETERS[name].lower()
        if is_unbounded or is_changed:
            raise InputError(
                f"stream.parameters.{name} cannot be {value}: a stream needs exactly one reader, "
                "which is found through a file, and a bounded queue that blocks when it is full."
            )
    if not config.parameters:
        return
    # Only ADIOS2 knows what it accepts, and a peer would see a bad value as a broken link.
    with closing(WriterLane(_TRIAL_SHOT, config, "127.0.0.1", None)) as lane:
        try:
            while lane.poll_contact() is None:
                time.sleep(TICK_S)
        except LaneError as error:
            raise InputError(
                f"SST does not start with these stream.parameters ({error})."
            ) from None


def free_ports(ports: tuple[int, int]) -> list[int]:
    """Return the ports in (first, last) that are not in use.

    SST must be given a free one: if it finds its port taken, it silently leaves the range.
    """
    free = []
    for port in range(ports[0], ports[1] + 1):
        with socket.socket() as probe:
            try:
                probe.bind(("", port))
            except OSError:
                continue
        free.append(port)
    return free
