"""Find the shots in a folder, and tell when each has stopped being written.

This polls, since a shared file system gives no notice of what another node writes. A look must stay
cheap among ten thousand old shots. So a folder is listed only when it has changed, and the old
shots and their own folders take turns at being looked at.
"""

import contextlib
import fnmatch
import itertools
import os
import stat
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from intershot.pipelines.config.model import WatchConfig
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.readers.formats import all_readers
from intershot.pipelines.readers.names import natural_key
from intershot.pipelines.system.folder_stamp import FolderStamp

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
# Each look takes in this many of what changed last, and this many of the others in turn.
_N_LATEST, _N_IN_TURN = 16, 10

_Signature = tuple[int, int, int]


@dataclass
class _Sighting:
    """A shot as it was last seen, and since when it has been like that."""

    signature: _Signature
    since: float
    was_announced: bool = False
    is_settled: bool = False


@dataclass
class _Listing:
    """A folder's entries at its last change, each with its inode."""

    stamp: FolderStamp
    inodes: dict[str, int] = field(default_factory=dict)
    subfolders: set[str] = field(default_factory=set)


class _Rota:
    """Says which of many paths are due for a look. Of a few, all always are."""

    def __init__(self) -> None:
        self._latest: OrderedDict[Path, None] = OrderedDict()
        self._others: OrderedDict[Path, None] = OrderedDict()

    def add(self, path: Path) -> None:
        self.discard(path)
        self._latest[path] = None
        if len(self._latest) > _N_LATEST:
            self._others[self._latest.popitem(last=False)[0]] = None

    def discard(self, path: Path) -> None:
        self._latest.pop(path, None)
        self._others.pop(path, None)

    def due(self) -> list[Path]:
        turn = list(itertools.islice(self._others, _N_IN_TURN))
        for path in turn:
            self._others.move_to_end(path)
        return [*self._latest, *turn]


class Arrivals:
    """The shots of one folder. Those that `is_finished` at the first look count as taken."""

    def __init__(
        self,
        folder: Path,
        left_out: set[Path],
        config: WatchConfig,
        listener: Listener,
        is_finished: Callable[[Path], bool] = lambda _: False,
    ) -> None:
        self.folder, self._left_out = folder, left_out
        self._config, self._listener, self._is_finished = config, listener, is_finished
        self._ignored = tuple(it for it in _NOT_SHOTS if not config.pattern.lower().endswith(it))
        self._waiting: dict[Path, _Sighting] = {}
        self._taken: dict[Path, _Signature] = {}
        self._listings: dict[Path, _Listing] = {}
        self._branches = {folder}
        """The folders that hold folders. Every look takes them in."""
        self._leaves, self._old_shots = _Rota(), _Rota()
        self._unreadable: set[Path] = set()

    @property
    def has_untaken(self) -> bool:
        return bool(self._waiting)

    def untaken(self) -> list[Path]:
        """List the shots that are not yet taken, whole or not, by name."""
        self._look()
        return sorted(self._waiting, key=lambda path: natural_key(str(path)))

    def ready(self, most: int | None = None) -> list[Path]:
        """List the shots that are whole and not yet taken in their present state, newest first."""
        self._look()
        settled = [path for path, sighting in self._waiting.items() if sighting.is_settled]
        settled.sort(key=lambda path: self._waiting[path].signature[2], reverse=True)
        written = _open_for_writing(self.folder) if settled[:most] else []
        whole: list[Path] = []
        for path in settled:
            if len(whole) == most:
                break
            if any(file.is_relative_to(path) for file in written):
                self._wait_again(path, self._waiting[path].signature)
            elif self._examine(path):
                whole.append(path)
        return whole

    def take(self, path: Path) -> float | None:
        """Mark a shot as taken in its present state, and return when that came about."""
        self._taken[path] = self._waiting.pop(path).signature
        self._old_shots.add(path)
        return self._taken[path][2] / 1e9 or None

    def give_back(self, path: Path) -> None:
        """Have a shot that counts as taken wait again."""
        if self._taken.pop(path, None):
            self._examine(path)

    def _look(self) -> None:
        if not self._listings:
            self._list(self.folder)
            for path in sorted(self._waiting, key=lambda it: self._waiting[it].signature[2]):
                if self._is_finished(path):
                    self.take(path)
            return
        for folder in [*self._branches, *self._leaves.due()]:
            if folder in self._listings:  # its parent may have lost it just now
                self._list(folder)
        for path in self._old_shots.due():
            self._examine(path)
        # A backlog is looked at once it has settled, and then only when its turn comes.
        deadline = time.monotonic() - self._config.settle_time
        unsettled = [path for path, sighting in self._waiting.items() if not sighting.is_settled]
        for index, path in enumerate(reversed(unsettled)):
            is_due = self._waiting[path].since <= deadline
            if (is_due or index < _N_LATEST) and self._examine(path):
                self._waiting[path].is_settled = is_due

    def _examine(self, path: Path) -> bool:
        """Look at a shot, new or not, and tell whether it is as it was."""
        try:
            signature = _signature(path)
        except OSError:  # it is being renamed, or the reader will say what is wrong
            signature = (0, 0, 0)
        known = self._waiting.get(path)
        if signature == (known.signature if known else self._taken.get(path)):
            return True
        if known:
            self._wait_again(path, signature)
        else:
            self._forget(path)
            self._waiting[path] = _Sighting(signature, time.monotonic())
        return False

    def _wait_again(self, path: Path, signature: _Signature) -> None:
        if not self._waiting.pop(path).was_announced:
            self._listener.say(f"Waiting for {path}, which is still being written.")
        self._waiting[path] = _Sighting(signature, time.monotonic(), was_announced=True)

    def _list(self, folder: Path) -> None:
        """Take in what has come and gone in a folder, if anything has."""
        is_new = folder not in self._listings
        listing = _Listing(FolderStamp(folder)) if is_new else self._listings[folder]
        self._listings[folder] = listing
        if not listing.stamp.may_have_changed() and folder not in self._unreadable:
            return
        entries = self._entries(folder)
        if entries is None:
            return
        # An IMAS folder, for one, shows what it is only when a certain file has come.
        if folder != self.folder and not entries.keys().isdisjoint(_FOLDER_MARKS):
            self._forget(folder)
            self._listings[folder.parent].subfolders.discard(folder.name)
            if fnmatch.fnmatch(folder.name, self._config.pattern):
                self._examine(folder)
            return
        inodes = {name: entry.inode() for name, entry in entries.items()}
        earlier, listing.inodes = listing.inodes, inodes
        for name in earlier.keys() - inodes.keys():
            listing.subfolders.discard(name)
            self._forget(folder / name)
        for name in sorted(name for name, inode in inodes.items() if earlier.get(name) != inode):
            self._classify(entries[name], listing)
        if listing.subfolders:
            self._leaves.discard(folder)
            self._branches.add(folder)
        elif folder not in self._branches and (is_new or inodes != earlier):
            self._leaves.add(folder)

    def _entries(self, folder: Path) -> dict[str, os.DirEntry[str]] | None:
        try:
            with os.scandir(folder) as found:
                entries = {entry.name: entry for entry in found}
        except OSError as error:
            is_gone = isinstance(error, FileNotFoundError) and folder != self.folder
            if folder not in self._unreadable and not is_gone:
                self._listener.warn(f"Cannot look into {folder} for now: {error.strerror}.")
            self._unreadable.add(folder)
            self._branches.add(folder)
            return None
        self._unreadable.discard(folder)
        return entries

    def _classify(self, entry: os.DirEntry[str], listing: _Listing) -> None:
        path, name, pattern = Path(entry.path), entry.name.lower(), self._config.pattern
        if name.startswith(".") or name.endswith(self._ignored) or path in self._left_out:
            return
        is_folder = os.path.isdir(entry)  # noqa: PTH112  (never raises)
        # Files of one channel each may as well be one day's shots, so the user has to say.
        if is_folder and pattern.endswith("/") and fnmatch.fnmatch(f"{entry.name}/", pattern):
            self._examine(path)
        elif is_folder and not is_shot(path):
            if not entry.is_symlink():  # a link could lead in a circle
                listing.subfolders.add(entry.name)
                self._list(path)
        elif fnmatch.fnmatch(entry.name, pattern):
            self._examine(path)

    def _forget(self, path: Path) -> None:
        """Drop a shot, or a folder with all that is in it."""
        self._waiting.pop(path, None)
        self._taken.pop(path, None)
        self._old_shots.discard(path)
        if listing := self._listings.pop(path, None):
            self._leaves.discard(path)
            self._branches.discard(path)
            self._unreadable.discard(path)
            for name in listing.inodes:
                self._forget(path / name)


def has_name_of_shot(path: Path) -> bool:
    return path.suffix.lower() in _SHOT_SUFFIXES or path.suffix[1:].isdigit()


def is_stray(path: Path) -> bool:
    """Recognise a file, such as a photograph, that has neither a shot's name nor its content."""
    if has_name_of_shot(path):
        return False
    try:
        return path.is_file() and not any(it.recognises(str(path)) for it in all_readers())
    except Exception:  # noqa: BLE001  (the run meets the same error, and reports it)
        return False


def name_of_shot(relative: Path) -> str:
    """Name a shot after its file. The number in shot.22289 is no suffix."""
    return str(relative if relative.suffix[1:].isdigit() else relative.with_suffix(""))


def is_shot(folder: Path) -> bool:
    """Tell whether a folder is one shot, and not a folder of shots."""
    is_marked = any(os.path.lexists(f"{folder}/{mark}") for mark in _FOLDER_MARKS)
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
