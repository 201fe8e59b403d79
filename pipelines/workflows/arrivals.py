"""Find the shots in a folder, and tell when each has stopped being written."""

import contextlib
import fnmatch
import os
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from intershot.pipelines.config.model import WatchConfig
from intershot.pipelines.core.observer import Listener

# The names under which copying tools write, and what travels beside data.
_NOT_SHOTS = (
    ".part", ".partial", ".filepart", ".crdownload", ".tmp", "~",
    ".md5", ".sha1", ".sha256", ".txt", ".log", ".json", ".toml", ".sst",
)  # fmt: skip
_FOLDER_SUFFIXES = (".bp", ".zarr")
_FOLDER_MARKS = ("zarr.json", ".zgroup", "md.idx")

_Signature = tuple[int, int, int]


@dataclass
class _Sighting:
    signature: _Signature
    since: float
    is_taken: bool = False
    was_announced: bool = False


class Arrivals:
    """Polls, since no notice is given of what another node writes to a shared file system."""

    def __init__(
        self, folder: Path, left_out: set[Path], config: WatchConfig, listener: Listener
    ) -> None:
        self.folder, self._left_out = folder, left_out
        self._config, self._listener = config, listener
        self._seen: dict[Path, _Sighting] = {}
        self._unreadable: set[Path] = set()

    @property
    def has_untaken(self) -> bool:
        return not all(sighting.is_taken for sighting in self._seen.values())

    def ready(self) -> list[Path]:
        """The shots that are whole and not yet taken in their present state, newest first."""
        before, self._seen, now = self._seen, {}, time.monotonic()
        for path in self._candidates(self.folder):
            try:
                signature = _signature(path)
            except OSError:  # it is being renamed, or the reader will say what is wrong
                signature = (0, 0, 0)
            known = before.get(path)
            if known is None or known.signature != signature:
                is_growing = known is not None and not known.is_taken
                was_announced = is_growing and known is not None and known.was_announced
                known = _Sighting(signature, now, was_announced=was_announced)
                if is_growing:
                    self._announce(path, known)
            self._seen[path] = known
        still = [
            path
            for path, sighting in self._seen.items()
            if not sighting.is_taken and now - sighting.since >= self._config.settle_time
        ]
        written = _open_for_writing(self.folder) if still else []
        for path in still:
            if any(file.is_relative_to(path) for file in written):
                self._seen[path].since = now
                self._announce(path, self._seen[path])
        whole = [path for path in still if self._seen[path].since != now]
        return sorted(whole, key=lambda path: self._seen[path].signature[2], reverse=True)

    def take(self, path: Path) -> None:
        self._seen[path].is_taken = True

    def _announce(self, path: Path, sighting: _Sighting) -> None:
        if not sighting.was_announced:
            sighting.was_announced = True
            self._listener.say(f"Waiting for {path}, which is still being written.")

    def _candidates(self, folder: Path) -> Iterator[Path]:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            if folder not in self._unreadable:
                self._unreadable.add(folder)
                self._listener.warn(f"Cannot look into {folder} for now: {error.strerror}.")
            return
        self._unreadable.discard(folder)
        for entry in entries:
            path, name = Path(entry.path), entry.name.lower()
            if name.startswith(".") or name.endswith(_NOT_SHOTS) or path in self._left_out:
                continue
            if os.path.isdir(path) and not _is_one_shot(path):  # noqa: PTH112  (never raises)
                if not entry.is_symlink():  # a link could lead in a circle
                    yield from self._candidates(path)
            elif fnmatch.fnmatch(entry.name, self._config.pattern):
                yield path


def _is_one_shot(folder: Path) -> bool:
    is_marked = any(os.path.lexists(folder / mark) for mark in _FOLDER_MARKS)
    return is_marked or folder.suffix.lower() in _FOLDER_SUFFIXES


def _signature(path: Path) -> _Signature:
    """The number of files, their size and their last change."""
    found = [path.stat()]
    if stat.S_ISDIR(found[0].st_mode):
        found += [file.lstat() for file in path.rglob("*")]
    # Copying tools may set the modification time, but not this one.
    return len(found), sum(it.st_size for it in found), max(it.st_ctime_ns for it in found)


def _open_for_writing(folder: Path) -> list[Path]:
    """The files in `folder` that a stalled copy holds, if it is this user's and on this host."""
    files = []
    for process in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208  (Path is slow here)
        # Other users' processes are closed to us, and any may end meanwhile.
        with contextlib.suppress(OSError):
            for link in list(os.scandir(f"/proc/{process}/fd")):
                with contextlib.suppress(OSError):
                    target = os.readlink(link)  # noqa: PTH115
                    is_inside = target.startswith(str(folder))
                    if is_inside and link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        files.append(Path(target))
    return files
