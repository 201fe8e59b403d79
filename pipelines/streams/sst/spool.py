"""The spool: a folder that keeps one shot's chunks until the next hop has them.

A relay's `--spool` and a Sender's `spill` folder hold one spool for each shot, so that no shot is
in another's way. A spool has the file `spool.json`, and an `INDEX-CRC32C.npy` for each chunk. A
relay's may also have the folder `slow_values`, which is laid out like a store's.
"""

import errno
import io
import json
import logging
import os
import re
import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import InputError, describe, newer_format_error
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.source import Chunk, Samples
from intershot.pipelines.store.lease import lease_folder
from intershot.pipelines.store.schema import SLOW_VALUES
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.store.slow_values import SlowValueWriter, time_zero_of
from intershot.pipelines.streams.announcement import Announcement, Length
from intershot.pipelines.streams.feed import is_whole, may_have_slow_values
from intershot.pipelines.streams.sst.messages import MAX_BATCH_READINGS, Inventory, SlowValues
from intershot.pipelines.system.durable import sync, write_durably

_LOG = logging.getLogger(__name__)

FORMAT = "intershot-spool"
FORMAT_VERSION = 1

_STATE_FILE = "spool.json"
_CHUNK_FILE = re.compile(r"(?P<index>\d+)-(?P<checksum>[0-9a-f]{8})\.npy")


@contextmanager
def open_spool(
    path: Path, listener: Listener, announcement: Announcement | None = None, origin: str = ""
) -> Iterator["Spool"]:
    """Hold the lease of the spool at `path`, and remove it afterwards if it is no longer needed.

    With an announcement, the spool is made if it does not exist. A relay gives its input as
    `origin`.
    """
    with lease_folder(path, path / ".runs", listener.say) as lease:
        staging = lease.new_staging()
        if announcement is not None and not (path / _STATE_FILE).exists():
            name = secrets.token_hex(8)
            state = _State(announcement, name, origin, Length.announced(announcement))
            _save_state(state, path, staging)
            sync(path.parent)
        spool = Spool(path, staging, listener)
        _LOG.debug("Opened the spool %s, which holds %d chunks.", path, len(spool.held))
        yield spool
        if spool.remove_if_empty and not spool.held:
            _LOG.debug("Removing the empty spool %s.", path)
            (path / _STATE_FILE).unlink()
            if not any(path.glob("*.damaged")):
                shutil.rmtree(path)


def spool_path(folder: Path, announcement: Announcement) -> Path:
    """Return where in the user's folder the spool of this shot belongs."""
    label = re.sub(r"[^\w-]", "_", announcement.shot_id, flags=re.ASCII)[:60]
    return folder / f"{label}-{announcement.identity[:8]}"


def find_spools(folder: Path) -> list[Path]:
    """Return the folder itself if it is a spool, or else the spools in it, the oldest first."""
    try:
        if (folder / _STATE_FILE).is_file():
            return [folder]
        times = {}
        for state in folder.glob(f"*/{_STATE_FILE}"):
            with suppress(FileNotFoundError):  # another relay has delivered its shot meanwhile
                times[state.parent] = state.stat().st_mtime
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from None
    return sorted(times, key=times.__getitem__)


def find_undelivered_spools(folder: Path, origin: str) -> list[Path]:
    """Return the spools in which a relay of the stream `origin` has left chunks."""
    undelivered = []
    for spool in find_spools(folder):
        with suppress(FileNotFoundError):  # another relay has delivered its shot meanwhile
            if _load_state(spool / _STATE_FILE).origin == origin and _list_chunks(spool):
                undelivered.append(spool)
    return undelivered


class Spool:
    """An open spool. It is a `Sink` to whoever fills it, and an `Outbox` to the server."""

    def __init__(self, path: Path, staging: Path, listener: Listener) -> None:
        self.path = path
        self._staging = staging
        self._listener = listener
        self._lock = threading.Lock()
        self._state = _load_state(path / _STATE_FILE)
        self.announcement = self._state.announcement
        self.name = self._state.name
        self.length = self._state.length
        self.checksums = _list_chunks(path)
        self.held = ChunkSet.of(self.checksums)
        """These chunks have a file here."""
        self._acknowledged = ChunkSet()
        """These chunks are durable at the present receiver."""
        self.note = ""
        """This goes into the inventory, to tell the receiver why chunks are lacking."""
        self.is_closed = False
        """The owner sets this when it will put nothing more."""
        self.is_relaying = False
        """A relay sets this until its receiver has finished."""
        self.remove_if_empty = False
        """The owner sets this when no receiver still needs to learn of the stream's end."""
        self._slow_values: SlowValueWriter | None = None
        self._open_slow_values()
        if self.held:
            # The length is saved before a short chunk is, so a chunk beyond it is a full one.
            last = self.announcement.timeline.span(self.held.stop - 1)
            if last.start >= self.length.n_samples:
                self.extend_to(Length(last.stop))

    @property
    def stored(self) -> ChunkSet:
        """The chunks that are durable, here or at the next hop."""
        with self._lock:
            return self.held | self._acknowledged

    def extend_to(self, length: Length) -> None:
        """Record that the stream is at least this long."""
        timeline = self.announcement.timeline
        with self._lock:
            merged = self.length.merged(length, timeline)
            # Any other length follows from the names of the chunks' files.
            must_save = merged.is_final or not timeline.is_boundary(merged.n_samples)
            if merged != self.length and must_save:
                _save_state(self._state._replace(length=merged), self.path, self._staging)
            self.length = merged

    def put(self, chunk: Chunk, checksum: int) -> None:
        """Write a chunk durably."""
        start = self.announcement.timeline.span(chunk.index).start
        self.extend_to(Length(start + chunk.samples.shape[1]))
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(
            header, np.lib.format.header_data_from_array_1_0(chunk.samples)
        )
        target = self._chunk_file(chunk.index, checksum)
        write_durably(target, [header.getvalue(), chunk.samples.data], self._staging)
        with self._lock:
            self.checksums[chunk.index] = checksum
            self.held = self.held.plus(chunk.index)

    def slow_values(self, time_zero: str) -> SlowValueWriter:
        """Open the table of slow values, which stays here until the whole shot is delivered."""
        self._slow_values = SlowValueWriter(self.path, self._staging, time_zero)
        return self._slow_values

    def read_slow_values(self, start: int) -> SlowValues:
        table = self._slow_values
        assert table is not None
        readings = table.readings(start, start + MAX_BATCH_READINGS)
        return SlowValues.from_first(readings, table.time_zero)

    def inventory(self) -> Inventory:
        # This comes first: if it is true, all that is read after it is final.
        is_closed = self.is_closed or (
            self.is_relaying and is_whole(self) and not may_have_slow_values(self.announcement)
        )
        n_readings = self._slow_values.n_readings if self._slow_values else 0
        with self._lock:
            return Inventory(
                ready=self.held,
                length=self.length,
                is_closed=is_closed,
                note=self.note,
                n_readings=n_readings,
            )

    def read(self, index: int, into: Samples) -> int | None:
        """Copy a chunk and return its checksum, or return None if it is gone or damaged."""
        if (expected := self.checksums.get(index)) is None:
            return None
        file = self._chunk_file(index, expected)
        try:
            n_bytes = _read_npy_values(file, into)
            if n_bytes != into.nbytes or checksum(into) != expected:
                raise ValueError("it fails its checksum")
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno not in (errno.ENOENT, errno.EIO):
                raise  # Any other error, such as too many open files, is not the file's fault.
            if self._forget(index):  # Otherwise it was acknowledged and deleted meanwhile.
                self.note = f"chunk {index} was damaged in its spool"
                self._listener.warn(f"{file} is set aside as damaged ({describe(error)}).")
                with suppress(FileNotFoundError):
                    file.rename(file.with_suffix(".npy.damaged"))
            return None
        return expected

    def verify(self) -> None:
        """Set every damaged chunk aside now, while the sender may still have another copy."""
        announcement = self.announcement
        for index in self.held:
            n_samples = announcement.timeline.span(index, self.length.n_samples).n_samples
            self.read(index, np.empty((len(announcement.channels), n_samples), announcement.dtype))
        self.note = ""

    def acknowledge(self, stored: ChunkSet) -> None:
        """Delete the chunks that the receiver has durably."""
        with self._lock:
            self._acknowledged = stored
            delivered = self.held & stored
            # A relay that starts again ignores a spool without chunks, and would lose the
            # stream's end and its slow values with it. So one chunk stays until those have gone.
            has_more = self.announcement.is_open_ended or may_have_slow_values(self.announcement)
            if self.is_relaying and has_more and self.held:
                delivered = delivered.minus(self.held.stop - 1)
            files = {index: self._chunk_file(index, self.checksums[index]) for index in delivered}
        for index, file in files.items():
            if self._forget(index):
                file.unlink(missing_ok=True)

    def _open_slow_values(self) -> None:
        """Open the slow values that are here. If they are damaged, the chunks must still go on."""
        folder = self.path / SLOW_VALUES
        if not folder.exists():
            return
        try:
            self.slow_values(time_zero_of(self.path))
        except (OSError, ValueError, KeyError) as error:
            self._listener.warn(f"{folder} is set aside as damaged ({describe(error)}).")
            folder.rename(folder.with_suffix(f".{secrets.token_hex(4)}.damaged"))

    def _forget(self, index: int) -> bool:
        """Take a chunk out of the inventory, and return whether it was still there."""
        with self._lock:
            self.held = self.held.minus(index)
            return self.checksums.pop(index, None) is not None

    def _chunk_file(self, index: int, checksum: int) -> Path:
        return self.path / f"{index:07d}-{checksum:08x}.npy"


def _list_chunks(spool: Path) -> dict[int, int]:
    """Return the checksum of each chunk that has a file, by the chunk's index."""
    matches = (_CHUNK_FILE.fullmatch(file.name) for file in spool.iterdir())
    return {int(match["index"]): int(match["checksum"], 16) for match in matches if match}


def _read_npy_values(file: Path, into: Samples) -> int:
    """Fill `into` with what follows a .npy file's header, and return the number of bytes read.

    NumPy's parser of the header is avoided: it uses `ast`, which threads break in Python 3.11.
    """
    with file.open("rb") as content:
        # Six bytes of magic and two of version are followed by two that give the header's length.
        header_length = int.from_bytes(content.read(10)[8:], "little")
        content.seek(header_length, os.SEEK_CUR)
        return content.readinto(into.reshape(-1).view(np.uint8).data)


class _State(NamedTuple):
    """The content of `spool.json`."""

    announcement: Announcement
    name: str
    """This is the spool's `Sink.name`."""
    origin: str
    """A relay fills the spool from this stream. It is empty in a Sender's spool."""
    length: Length


def _save_state(state: _State, spool: Path, staging: Path) -> None:
    content = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "name": state.name,
        "origin": state.origin,
        "n_samples": state.length.n_samples,
        "has_ended": state.length.is_final,
        "announcement": state.announcement.model_dump(mode="json"),
    }
    write_durably(spool / _STATE_FILE, [json.dumps(content).encode()], staging)


def _load_state(file: Path) -> _State:
    try:
        content = json.loads(file.read_bytes())
        version = content["format_version"]
        if content["format"] == FORMAT and version <= FORMAT_VERSION:
            return _State(
                Announcement.model_validate(content["announcement"]),
                str(content["name"]),
                str(content["origin"]),
                Length(int(content["n_samples"]), bool(content["has_ended"])),
            )
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged, or not a spool's: {describe(error)[:300]}.") from None
    raise newer_format_error(file.parent, version, FORMAT_VERSION)
