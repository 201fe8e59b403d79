"""A folder that keeps a shot's chunks until the next hop has them: a sink, and an outbox.

Each shot has its own folder below the one that the user names, so that no shot is in another's way.
"""

import errno
import io
import json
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
from intershot.pipelines.core.errors import InputError, describe
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.source import Chunk, Samples
from intershot.pipelines.store.lease import lease_folder
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.streams.announcement import Announcement, Length
from intershot.pipelines.streams.feed import is_whole
from intershot.pipelines.streams.sst.messages import Inventory
from intershot.pipelines.system.durable import sync, write_durably

FORMAT = "intershot-spool"
FORMAT_VERSION = 1

_STATE = "spool.json"
_CHUNK_FILE = re.compile(r"(\d+)-([0-9a-f]{8})\.npy")


def find_spools(folder: Path) -> list[Path]:
    """The folder itself if it is a shot's, or else the shots in it, oldest first."""
    try:
        if (folder / _STATE).is_file():
            return [folder]
        states = sorted(folder.glob(f"*/{_STATE}"), key=lambda state: state.stat().st_mtime)
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from None
    return [state.parent for state in states]


def spool_for(folder: Path, announcement: Announcement) -> Path:
    label = re.sub(r"[^\w-]", "_", announcement.shot_id, flags=re.ASCII)[:60]
    return folder / f"{label}-{announcement.identity[:8]}"


def left_by_relay(folder: Path, origin: str) -> list[Path]:
    """The spools in which a relay of the stream `origin` has chunks."""
    return [
        spool
        for spool in find_spools(folder)
        if _load(spool / _STATE).origin == origin and _chunk_files(spool)
    ]


@contextmanager
def open_spool(
    path: Path, listener: Listener, announcement: Announcement | None = None, origin: str = ""
) -> Iterator["Spool"]:
    """With an announcement, it is made if need be. It is removed once it has been emptied."""
    with lease_folder(path, path / ".runs", listener.say) as lease:
        staging = lease.new_staging()
        if announcement is not None and not (path / _STATE).exists():
            state = _State(
                announcement, secrets.token_hex(8), origin, Length.announced(announcement)
            )
            _save(state, path, staging)
            sync(path.parent)
        spool = Spool(path, staging, listener)
        yield spool
        if spool.is_spent and not spool.held:
            (path / _STATE).unlink()
            if not any(path.glob("*.damaged")):
                shutil.rmtree(path)


class _State(NamedTuple):
    announcement: Announcement
    name: str
    origin: str
    """The stream that a relay fills it from."""
    length: Length


class Spool:
    def __init__(self, path: Path, staging: Path, listener: Listener) -> None:
        self.path, self._staging, self._listener = path, staging, listener
        self._lock = threading.Lock()
        self._state = _load(path / _STATE)
        self.announcement, self.name, _, self.length = self._state
        self.checksums = _chunk_files(path)
        self.held = ChunkSet.of(self.checksums)
        if self.held:
            # The length is saved before a short chunk is, so a chunk beyond it is a full one.
            last = self.announcement.timeline.span(self.held.stop - 1)
            if last.start >= self.length.n_samples:
                self.reach(Length(last.stop))
        self._passed_on = ChunkSet()
        self.note = ""
        self.is_closed = False
        """Set it when nothing more will be put."""
        self.is_spent = False
        """Set it when the receiver has said that it is finished."""
        self.is_relaying = False

    @property
    def stored(self) -> ChunkSet:
        with self._lock:
            return self.held | self._passed_on

    def reach(self, length: Length) -> None:
        timeline = self.announcement.timeline
        with self._lock:
            merged = self.length.merged(length, timeline)
            # Any other length follows from the files.
            is_news = merged.is_final or not timeline.is_boundary(merged.n_samples)
            if merged != self.length and is_news:
                _save(self._state._replace(length=merged), self.path, self._staging)
            self.length = merged

    def put(self, chunk: Chunk, checksum: int) -> None:
        start = self.announcement.timeline.span(chunk.index).start
        self.reach(Length(start + chunk.samples.shape[1]))
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(
            header, np.lib.format.header_data_from_array_1_0(chunk.samples)
        )
        target = self._file(chunk.index, checksum)
        write_durably(target, [header.getvalue(), chunk.samples.data], self._staging)
        with self._lock:
            self.checksums[chunk.index] = checksum
            self.held = self.held.plus(chunk.index)

    def inventory(self) -> Inventory:
        # First, so that the rest is final if it is.
        is_closed = self.is_closed or (self.is_relaying and is_whole(self))
        with self._lock:
            return Inventory(
                ready=self.held, length=self.length, is_closed=is_closed, note=self.note
            )

    def read(self, index: int, into: Samples) -> int | None:
        if (expected := self.checksums.get(index)) is None:
            return None
        file = self._file(index, expected)
        try:
            with file.open("rb") as content:
                # NumPy's own header parser uses `ast`, which threads break in Python 3.11.
                content.seek(int.from_bytes(content.read(10)[8:], "little"), os.SEEK_CUR)
                n_bytes = content.readinto(into.reshape(-1).view(np.uint8).data)
            if n_bytes != into.nbytes or checksum(into) != expected:
                raise ValueError("it fails its checksum")
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno not in (errno.ENOENT, errno.EIO):
                raise  # which says nothing about the file
            if self._forget(index):
                self.note = f"chunk {index} was damaged in its spool"
                self._listener.warn(f"{file} is set aside as damaged ({describe(error)}).")
                with suppress(FileNotFoundError):
                    file.rename(file.with_suffix(".npy.damaged"))
            return None
        return expected

    def verify(self) -> None:
        """Set aside what is damaged, while the sender may still have another copy."""
        announcement = self.announcement
        for index in self.held:
            n_samples = announcement.timeline.span(index, self.length.n_samples).n_samples
            self.read(index, np.empty((len(announcement.channels), n_samples), announcement.dtype))
        self.note = ""

    def acknowledge(self, stored: ChunkSet) -> None:
        with self._lock:
            self._passed_on, done = stored, self.held & stored
            # A relay ignores a spool without chunks, so it keeps one until the end is passed on.
            if self.is_relaying and self.announcement.is_open_ended and self.held:
                done = done.minus(self.held.stop - 1)
            files = {index: self._file(index, self.checksums[index]) for index in done}
        for index, file in files.items():
            if self._forget(index):
                file.unlink(missing_ok=True)

    def _forget(self, index: int) -> bool:
        with self._lock:
            self.held = self.held.minus(index)
            return self.checksums.pop(index, None) is not None

    def _file(self, index: int, checksum: int) -> Path:
        return self.path / f"{index:07d}-{checksum:08x}.npy"


def _chunk_files(spool: Path) -> dict[int, int]:
    """The checksum for each chunk number."""
    matches = filter(None, (_CHUNK_FILE.fullmatch(file.name) for file in spool.iterdir()))
    return {int(match[1]): int(match[2], 16) for match in matches}


def _save(state: _State, spool: Path, staging: Path) -> None:
    content = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "name": state.name,
        "origin": state.origin,
        "n_samples": state.length.n_samples,
        "has_ended": state.length.is_final,
        "announcement": state.announcement.model_dump(mode="json"),
    }
    write_durably(spool / _STATE, [json.dumps(content).encode()], staging)


def _load(file: Path) -> _State:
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
    raise InputError(
        f"{file.parent} has format_version {version}, and this Intershot reads up to "
        f"{FORMAT_VERSION}. Upgrade Intershot to open it."
    )
