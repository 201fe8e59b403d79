"""List the shots of a folder and its subfolders, and keep that list up to date cheaply."""

# Ten thousand Paths would take longer to make than their files take to look at.
# ruff: noqa: PTH110, PTH116

import logging
import os
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from intershot.pipelines.catalogue.index import Entry, load_index, save_index
from intershot.pipelines.catalogue.outcome import Outcome, read_outcome
from intershot.pipelines.catalogue.record import JSON_SUFFIX, PAGE_SUFFIX, RECORD_SUFFIX, State
from intershot.pipelines.system.folder_stamp import FolderStamp
from intershot.pipelines.system.paths import is_zarr

# The index is written once this many shots are not in it, so a small folder has none.
_WORTH_SAVING = 50
# Nothing that a run does needs this, but a file that is written in place leaves its folder's time.
_FULL_LOOK_S = 60.0
# These states can end without a file changing, so they are never taken from the cache.
_PASSING = (State.RUNNING, State.UNREADABLE)

_LOG = logging.getLogger(__name__)


@dataclass
class _Folder:
    stamp: FolderStamp
    places: list[str] = field(default_factory=list)
    subfolders: list[str] = field(default_factory=list)


class Catalogue:
    """The shots in a folder, as of the last `refresh`. Any thread may call it.

    A folder that does not exist has no shots. Without `is_deep`, subfolders are left out.
    """

    def __init__(self, folder: Path, *, is_deep: bool = True) -> None:
        self.folder, self._is_deep = folder.absolute(), is_deep
        self.shots: list[Outcome] = []
        """The newest first. The list is replaced, and never changed, when a shot has changed."""
        self.problems: dict[str, str] = {}
        """Why each of the folders that cannot be listed cannot."""
        self._entries: dict[str, Entry] = {}
        self._left_out: dict[str, Entry] = {}
        """The index's entries for subfolders that are not listed, which other readers need."""
        self._folders: dict[str, _Folder] = {}
        self._passing: set[str] = set()
        self._last_full_look: float | None = None
        self._n_unsaved = self._n_changes = 0
        self._lock = threading.Lock()

    def refresh(self) -> bool:
        """Bring `shots` up to date, and tell whether they have changed.

        This takes one `stat` of each folder that is unchanged, four of each shot in any other, and
        a look at each running shot. The first call reads every shot that the index lacks.
        """
        with self._lock:
            is_first, now, n_changes = (
                self._last_full_look is None,
                time.monotonic(),
                self._n_changes,
            )
            if is_first:
                for place, entry in load_index(self.folder).items():
                    is_listed = self._is_deep or "/" not in place
                    (self._entries if is_listed else self._left_out)[place] = entry
                entries = self._entries.items()
                self._passing = {key for key, (_, it) in entries if it and it.state in _PASSING}
            is_full = self._last_full_look is None or now > self._last_full_look + _FULL_LOOK_S
            if is_full:
                self._last_full_look = now
            passing = list(self._passing)
            if self._walk(is_full=is_full):
                listed = {place for folder in self._folders.values() for place in folder.places}
                for place in self._entries.keys() - listed:
                    self._n_changes += self._entries.pop(place).outcome is not None
                    self._passing.discard(place)
            for place in passing:
                if place in self._passing:
                    self._read(place, self._entries[place].stamp)
            if is_first or self._n_changes != n_changes:
                shots = [outcome for _, outcome in self._entries.values() if outcome]
                self.shots = sorted(shots, key=lambda it: (it.came, it.place), reverse=True)
            if self._n_unsaved >= _WORTH_SAVING:
                save_index(self.folder, self._left_out | self._entries)
                self._n_unsaved = 0
            return self._n_changes != n_changes or (is_first and bool(self.shots))

    def get(self, name: str) -> Outcome | None:
        """Return the shot with this `name` or `place`, if there is one."""
        return self.at(f"{name}.zarr") or self.at(name)

    def at(self, place: str) -> Outcome | None:
        entry = self._entries.get(place)
        return entry.outcome if entry else None

    def _walk(self, *, is_full: bool) -> bool:
        """List the folders that may have changed, and tell whether there were any."""
        prefixes, found, has_listed = [""], {}, False
        for prefix in prefixes:
            path = f"{self.folder}/{prefix}"
            found[prefix] = folder = self._folders.get(prefix) or _Folder(FolderStamp(path))
            if folder.stamp.may_have_changed() or is_full:
                self._list(folder, path, prefix)
                has_listed = True
            if self._is_deep:
                prefixes += folder.subfolders
        self._folders = found
        self.problems = {key: it for key, it in self.problems.items() if key in found}
        return has_listed

    def _list(self, folder: _Folder, path: str, prefix: str) -> None:
        folder.places, folder.subfolders = [], []
        self.problems.pop(prefix, None)
        try:
            with os.scandir(path) as listing:
                entries = {it.name: it for it in listing if not it.name.startswith(".")}
        except OSError as error:
            _LOG.debug("Cannot list %s: %s", path, error)
            self.problems[prefix] = f"Cannot look into {path}: {error.strerror}."
            return
        stores, recorded = set(), []
        for name, entry in entries.items():
            if name.endswith(".zarr"):
                stores.add(name)
            elif name.endswith(RECORD_SUFFIX):
                recorded.append(name.removesuffix(RECORD_SUFFIX))
            elif not name.endswith((JSON_SUFFIX, PAGE_SUFFIX)) and _is_folder(entry):
                if os.path.exists(f"{entry.path}/zarr.json"):
                    stores.add(name)
                elif not entry.is_symlink():  # a link could lead in a circle
                    folder.subfolders.append(f"{prefix}{name}/")
        stores.update(f"{name}.zarr" for name in recorded if name not in stores)
        for store in stores:
            name, place = store.removesuffix(".zarr"), prefix + store
            stamp = (
                name + PAGE_SUFFIX in entries,
                *_stamp(f"{path}{name}{RECORD_SUFFIX}"),
                *_stamp(f"{path}{name}{JSON_SUFFIX}"),
                *_stamp(f"{path}{store}/zarr.json"),
                # Every run, and every commit, changes this folder.
                *_stamp(f"{path}{store}/chunk_status"),
            )
            folder.places.append(place)
            if (known := self._entries.get(place)) is None or known.stamp != stamp:
                self._n_unsaved += self._read(place, stamp)
            if self._entries[place].outcome is None and _is_plain_folder(entries.get(store)):
                folder.subfolders.append(f"{place}/")

    def _read(self, place: str, stamp: tuple[int, ...]) -> bool:
        """Read a shot anew, and tell whether the index could keep it."""
        known, outcome = self._entries.get(place), read_outcome(self.folder, place)
        self._entries[place] = Entry(stamp, outcome)
        self._n_changes += outcome != (known.outcome if known else None)
        if outcome and outcome.state in _PASSING:
            self._passing.add(place)
            return False
        self._passing.discard(place)
        return outcome is not None


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to where we may not look
        return False


def _is_plain_folder(entry: os.DirEntry[str] | None) -> bool:
    """Recognise a folder that only has a store's name, as `watch -o day.zarr` makes one."""
    if entry is None or not entry.is_dir(follow_symlinks=False):
        return False
    try:
        return not is_zarr(Path(entry))
    except OSError:  # listing it as a folder then tells of the problem
        return True


def _stamp(path: str) -> tuple[int, int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return 0, 0, 0
    return status.st_mtime_ns, status.st_size, status.st_ino
