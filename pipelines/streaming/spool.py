"""A folder that keeps a shot's chunks until the next hop has them: a sink, and an outbox.

Each shot has its own folder below the one that the user names, so that no shot is in another's way.
"""

import io
import json
import re
import secrets
import shutil
import threading
import tokenize
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from intershot.pipelines.chunk_set import ChunkSet
from intershot.pipelines.errors import InputError, describe
from intershot.pipelines.live.announcement import Announcement
from intershot.pipelines.live.feed import is_whole
from intershot.pipelines.live.length import Length
from intershot.pipelines.observer import Listener
from intershot.pipelines.source import Chunk, Samples
from intershot.pipelines.store.block_writer import checksum
from intershot.pipelines.store.claim import claim_folder
from intershot.pipelines.store.durable import sync, write_durably
from intershot.pipelines.streaming.messages import Inventory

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


def has_chunks(spool: Path) -> bool:
    return any(_CHUNK_FILE.fullmatch(file.name) for file in spool.iterdir())


@contextmanager
def open_spool(
    path: Path, listener: Listener, announcement: Announcement | None = None
) -> Iterator["Spool"]:
    """With an announcement, it is made if need be. It is removed once it has been emptied."""
    with claim_folder(path, path / ".runs", listener.say) as claim:
        sync(path.parent)
        spool = Spool(path, claim.new_staging(), listener, announcement)
        yield spool
        if spool.is_spent and not any(path.glob("*.npy*")):
            (path / _STATE).unlink()
            shutil.rmtree(path)


class Spool:
    def __init__(
        self, path: Path, staging: Path, listener: Listener, announcement: Announcement | None
    ) -> None:
        self.path, self._staging, self._listener = path, staging, listener
        self._lock = threading.Lock()
        if announcement is not None and not (path / _STATE).exists():
            self.announcement, self.name = announcement, secrets.token_hex(8)
            self._save(Length.announced(announcement))
        self.announcement, self.name, self.length = _load(path / _STATE)
        matches = filter(None, (_CHUNK_FILE.fullmatch(file.name) for file in path.iterdir()))
        self._checksums = {int(match[1]): int(match[2], 16) for match in matches}
        self.held = ChunkSet.of(self._checksums)
        if self.held and not self.length.is_final:
            last = self.announcement.timeline.span(self.held.stop - 1)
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
                self._save(merged)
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
            self._checksums[chunk.index] = checksum
            self.held = self.held.plus(chunk.index)

    def inventory(self) -> Inventory:
        # First, so that the rest is final if it is.
        is_closed = self.is_closed or (self.is_relaying and is_whole(self))
        with self._lock:
            return Inventory(
                ready=self.held, length=self.length, is_closed=is_closed, note=self.note
            )

    def read(self, index: int, into: Samples) -> int | None:
        if (expected := self._checksums.get(index)) is None:
            return None
        file = self._file(index, expected)
        try:
            with file.open("rb") as content:
                np.lib.format.read_magic(content)
                np.lib.format.read_array_header_1_0(content)
                n_bytes = content.readinto(into.reshape(-1).view(np.uint8).data)
            if n_bytes != into.nbytes or checksum(into) != expected:
                raise ValueError("it fails its checksum")
        except (OSError, ValueError, SyntaxError, tokenize.TokenError) as error:
            if self._forget(index):
                self.note = f"chunk {index} was damaged in its spool"
                self._listener.warn(f"{file} is set aside as damaged ({describe(error)}).")
                with suppress(FileNotFoundError):
                    file.rename(file.with_suffix(".npy.damaged"))
            return None
        return expected

    def acknowledge(self, stored: ChunkSet) -> None:
        with self._lock:
            self._passed_on, done = stored, self.held & stored
            # A relay ignores a spool without chunks, so it keeps one until the end is passed on.
            if self.is_relaying and self.announcement.is_open_ended and self.held:
                done = done.minus(self.held.stop - 1)
            files = {index: self._file(index, self._checksums[index]) for index in done}
        for index, file in files.items():
            if self._forget(index):
                file.unlink(missing_ok=True)

    def _forget(self, index: int) -> bool:
        with self._lock:
            self.held = self.held.minus(index)
            return self._checksums.pop(index, None) is not None

    def _file(self, index: int, checksum: int) -> Path:
        return self.path / f"{index:07d}-{checksum:08x}.npy"

    def _save(self, length: Length) -> None:
        state = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "n_samples": length.n_samples,
            "has_ended": length.is_final,
            "announcement": self.announcement.model_dump(mode="json"),
        }
        write_durably(self.path / _STATE, [json.dumps(state).encode()], self._staging)


def _load(file: Path) -> tuple[Announcement, str, Length]:
    try:
        state: dict[str, Any] = json.loads(file.read_bytes())
        version = state["format_version"]
        if state["format"] == FORMAT and version <= FORMAT_VERSION:
            length = Length(int(state["n_samples"]), bool(state["has_ended"]))
            return Announcement.model_validate(state["announcement"]), str(state["name"]), length
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged, or not a spool's: {describe(error)[:300]}.") from None
    raise InputError(
        f"{file.parent} has format_version {version}, and this Intershot reads up to "
        f"{FORMAT_VERSION}. Upgrade Intershot to open it."
    )
