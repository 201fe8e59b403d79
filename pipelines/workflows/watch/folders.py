"""Watch folders: find the shots in them, wait until each is whole, and run it."""

import contextlib
import fnmatch
import logging
import os
import stat
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from intershot.pipelines.config.model import WatchConfig
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.readers.formats import all_readers
from intershot.pipelines.store.summary import Summary
from intershot.pipelines.workflows.watch.session import Origin, WatchSession

# Copying tools write under these names, or they are of files that travel beside the data.
_NOT_SHOTS = (
    ".part", ".partial", ".filepart", ".crdownload", ".tmp", "~",
    ".md5", ".sha1", ".sha256", ".txt", ".log", ".json", ".toml", ".sst", ".tdms_index",
    ".bak", ".md", ".html",
)  # fmt: skip
# A file with one of these endings, or a number, is a damaged shot if it cannot be read.
_SHOT_SUFFIXES = (
    ".h5", ".hdf5", ".hdf", ".he5", ".nxs", ".nc", ".nc4", ".cdf", ".npz", ".npy", ".mat", ".sav",
    ".tdms", ".dat", ".bp", ".zarr",
)  # fmt: skip
_FOLDER_SUFFIXES = (".bp", ".zarr")
_FOLDER_MARKS = ("zarr.json", ".zgroup", "md.idx", "master.h5")

_Signature = tuple[int, int, int]

_LOG = logging.getLogger(__name__)


class FolderWatch:
    """Runs each shot that arrives in the watched folders, on a thread of its own."""

    def __init__(self, session: WatchSession, folders: Sequence[Path], left_out: set[Path]) -> None:
        self._session = session
        self._arrivals = [
            Arrivals(folder, left_out, session.config.watch, session.observer) for folder in folders
        ]
        self.running: dict[Path, threading.Thread] = {}
        self._has_advised = False

    def look(self) -> None:
        """Look into every folder once, and start as many of its new shots as may run at once."""
        max_running = self._session.config.watch.parallel_shots
        self.running = {path: run for path, run in self.running.items() if run.is_alive()}
        for arrivals in self._arrivals:
            # With several folders, each one's stores go into a folder of the same name.
            base = arrivals.folder if len(self._arrivals) == 1 else arrivals.folder.parent
            campaign = self._session.output / arrivals.folder.relative_to(base)
            for path in arrivals.ready():
                if path not in self.running and len(self.running) < max_running:
                    _LOG.debug("Starting on %s.", path)
                    origin = Origin(campaign, arrivals.take(path))
                    self.running[path] = threading.Thread(
                        target=self._attempt,
                        args=(path, path.relative_to(base), origin),
                        daemon=True,
                    )
                    self.running[path].start()
            if arrivals.has_untaken or self.running:
                self._session.note_activity()

    def _attempt(self, path: Path, relative: Path, origin: Origin) -> None:
        observer = self._session.observer.for_shot(str(relative))
        if self._session.config.watch.pattern == "*" and _is_stray(path):
            observer.warn("It is in no format that Intershot reads, and is skipped.")
            return
        # The number in shot.22289 is no suffix.
        name = str(relative if relative.suffix[1:].isdigit() else relative.with_suffix(""))

        def run() -> Summary:
            summary = self._session.run_recorded(
                str(path),
                name,
                observer,
                lambda source: Path(source["path"]).name == path.name,
                origin,
            )
            if summary.n_channels == 1 and len(relative.parts) > 1 and not self._has_advised:
                self._has_advised = True
                observer.warn(
                    "This file of one channel is taken for a shot. If each subfolder is one shot, "
                    "with a file for each channel, set watch.pattern to '*/'."
                )
            return summary

        self._session.attempt(str(path), run, observer, "The watch tries it again if it changes.")


@dataclass
class _Sighting:
    """A shot as it was last seen, and since when it has been like that."""

    signature: _Signature
    since: float
    is_taken: bool = False
    was_announced: bool = False


class Arrivals:
    """Finds the shots in one folder, and tells when each has stopped being written.

    It polls, since a shared file system gives no notice of what another node writes.
    """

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
        """List the shots that are whole and not yet taken in their present state, newest first."""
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
        settled = [
            path
            for path, sighting in self._seen.items()
            if not sighting.is_taken and now - sighting.since >= self._config.settle_time
        ]
        written = _open_for_writing(self.folder) if settled else []
        for path in settled:
            if any(file.is_relative_to(path) for file in written):
                self._seen[path].since = now
                self._announce(path, self._seen[path])
        whole = [path for path in settled if self._seen[path].since != now]
        return sorted(whole, key=lambda path: self._seen[path].signature[2], reverse=True)

    def take(self, path: Path) -> float | None:
        """Mark a shot as taken in its present state, and return when that came about."""
        self._seen[path].is_taken = True
        return self._seen[path].signature[2] / 1e9 or None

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
        pattern = self._config.pattern
        ignored = tuple(it for it in _NOT_SHOTS if not pattern.lower().endswith(it))
        for entry in entries:
            path, name = Path(entry.path), entry.name.lower()
            if name.startswith(".") or name.endswith(ignored) or path in self._left_out:
                continue
            is_folder = os.path.isdir(path)  # noqa: PTH112  (never raises)
            # Files of one channel each may as well be one day's shots, so the user has to say.
            if is_folder and pattern.endswith("/") and fnmatch.fnmatch(f"{entry.name}/", pattern):
                yield path
            elif is_folder and not _is_one_shot(path):
                if not entry.is_symlink():  # a link could lead in a circle
                    yield from self._candidates(path)
            elif fnmatch.fnmatch(entry.name, pattern):
                yield path


def _is_stray(path: Path) -> bool:
    """Recognise a file, such as a photograph, that has neither a shot's name nor its content."""
    if path.suffix.lower() in _SHOT_SUFFIXES or path.suffix[1:].isdigit():
        return False
    try:
        return path.is_file() and not any(it.recognises(str(path)) for it in all_readers())
    except Exception:  # noqa: BLE001  (the run meets the same error, and reports it)
        return False


def _is_one_shot(folder: Path) -> bool:
    is_marked = any(os.path.lexists(folder / mark) for mark in _FOLDER_MARKS)
    return is_marked or folder.suffix.lower() in _FOLDER_SUFFIXES


def _signature(path: Path) -> _Signature:
    """Return a shot's number of files, their total size and the time of their last change."""
    found = [path.stat()]
    if stat.S_ISDIR(found[0].st_mode):
        found += [file.lstat() for file in path.rglob("*")]
    # Copying tools may set a file's mtime, but not its ctime.
    last_change = max(status.st_ctime_ns for status in found)
    return len(found), sum(status.st_size for status in found), last_change


def _open_for_writing(folder: Path) -> list[Path]:
    """List the files in `folder` that this user's processes on this host have open for writing."""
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
