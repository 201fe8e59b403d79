"""A lane is one SST connection, and so one TCP stream, with a child process at each end."""

import asyncio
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

# What a lane has under way. It must cover the link's rate times its round trip.
_QUEUE_BYTES = 2**25
_QUEUE_STEPS = (2, 64)
_OPEN_TIMEOUT_S = 60
_FIXED = {"RendezvousReaderCount": "1", "RegistrationMethod": "File", "QueueFullPolicy": "Block"}
_TRIAL = Announcement(
    shot_id="trial", channels=("0",), dtype="int8", sample_rate=1, chunk_size=1,
    windows=((0, 1),), is_open_ended=False, description={"layout": "trial"},
)  # fmt: skip


class LaneError(ConnectionError):
    pass


def stamp(announcement: Announcement, index: int, n_samples: int, checksum: int) -> list[int]:
    """Travels with the samples. Its last number covers the others, and ties them to the shot."""
    facts = f"{announcement.identity} {index} {n_samples} {checksum}"
    return [index, checksum, int(google_crc32c.value(facts.encode()))]


def check_parameters(config: StreamConfig) -> None:
    for name, value in with_overrides(_FIXED | {"QueueLimit": "1"}, config.parameters).items():
        is_unbounded = name == "QueueLimit" and not (value.isdecimal() and int(value) > 0)
        if is_unbounded or _FIXED.get(name, value).lower() != value.lower():
            raise InputError(
                f"stream.parameters.{name} cannot be {value}: a stream needs one reader that is "
                "found through a file, and a queue that has a limit and blocks there."
            )
    if not config.parameters:
        return
    # Only ADIOS2 knows what it accepts, and a peer would see a bad value as a broken link.
    with closing(WriterLane(_TRIAL, config, "127.0.0.1", None)) as lane:
        try:
            while lane.look_for_contact() is None:
                time.sleep(TICK_S)
        except LaneError as error:
            raise InputError(
                f"SST does not start with these stream.parameters ({error})."
            ) from None


def free_ports(ports: tuple[int, int]) -> list[int]:
    """SST would go outside its range, without a word, if it found its port taken."""
    free = []
    for port in range(ports[0], ports[1] + 1):
        with socket.socket() as probe:
            try:
                probe.bind(("", port))
            except OSError:
                continue
        free.append(port)
    return free


class Lane:
    """A slot is used by the child from when it is named to it until the child names it back."""

    def __init__(self, announcement: Announcement, n_slots: int, environment: dict[str, str]):
        self._announcement, self.n_slots = announcement, n_slots
        self._child = Child(f"{__package__}._sst_process", environment)
        # A fresh name each time: a stale contact whose port was reused crashes the writer.
        self._scratch = Path(tempfile.mkdtemp(prefix="intershot-"))
        self._contact = self._scratch / "lane.sst"
        self._turn = asyncio.Lock()
        self.slots = self._child.link.slots(n_slots, announcement.chunk_shape, announcement.dtype)
        self.tell = self._child.link.send

    def close(self) -> None:
        self._child.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    async def hear(self) -> dict[str, Any]:
        """The child's next word about a slot. The receiver's watchdog bounds the wait."""
        async with self._turn:
            while "slot" not in (message := await self._next_message()):
                shutil.rmtree(self._scratch, ignore_errors=True)  # the engine is open
            return message

    def _begin(self, config: StreamConfig, *, is_writer: bool) -> None:
        announcement = self._announcement
        least, most = _QUEUE_STEPS
        usual = {
            "DataTransport": "WAN",
            "QueueLimit": str(min(most, max(least, _QUEUE_BYTES // announcement.chunk_bytes))),
            # The writer sends without being asked, which saves a round trip for each chunk.
            "SpeculativePreloadMode": "ON",
            "StatsLevel": "0",
        }
        self.tell(
            is_writer=is_writer,
            name=str(self._contact.with_suffix("")),
            n_slots=self.n_slots,
            shape=announcement.chunk_shape,
            dtype=announcement.dtype,
            parameters=with_overrides(usual | _FIXED, config.parameters),
        )

    async def _next_message(self) -> dict[str, Any]:
        loop, connection = asyncio.get_running_loop(), self._child.link.connection
        while (message := self._look()) is None:
            readable = asyncio.Event()
            loop.add_reader(connection, readable.set)
            try:
                await readable.wait()
            finally:
                loop.remove_reader(connection)
        return message

    def _look(self) -> dict[str, Any] | None:
        try:
            message = self._child.link.receive(0)
        except ConnectionError:
            raise LaneError(f"an SST process ended{self._child.last_words()}") from None
        if message and "error" in message:
            raise LaneError(message["error"])
        return message


class WriterLane(Lane):
    def __init__(
        self, announcement: Announcement, config: StreamConfig, host: str, port: int | None
    ) -> None:
        super().__init__(announcement, 3, sst_environment(host, port))
        self._deadline = time.monotonic() + _OPEN_TIMEOUT_S
        self._begin(config, is_writer=True)

    async def contact(self) -> str:
        """What a reader needs to connect."""
        while (contact := self.look_for_contact()) is None:
            await asyncio.sleep(TICK_S)
        return contact

    def look_for_contact(self) -> str | None:
        if self._contact.exists():
            return self._contact.read_text()
        self._look()
        if time.monotonic() > self._deadline:
            raise LaneError(f"SST did not start within {_OPEN_TIMEOUT_S} s")
        return None


class ReaderLane(Lane):
    def __init__(self, announcement: Announcement) -> None:
        super().__init__(announcement, 4, sst_environment())

    def connect(self, config: StreamConfig, contact: str) -> None:
        self._contact.write_text(contact)
        self._begin(config, is_writer=False)
