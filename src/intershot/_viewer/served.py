"""What a viewer serves: the stores within one path, or a shot that is open in a notebook."""

import functools
import logging
import os
import threading
import time
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from intershot._physics.compiling import compiling_search_on_all_cores
from intershot._physics.labels import quantity, shot_name
from intershot._physics.modes.merging import modes_of_any
from intershot._reader.shot import Shot
from intershot._reader.view import View
from intershot._report import wording
from intershot._report.findings import open_for_report, reopened, search_as_json
from intershot._report.groups import Facts
from intershot._viewer.picture import extent
from intershot.pipelines.catalogue.outcome import read_outcome, read_report
from intershot.pipelines.catalogue.record import RECORD_SUFFIX, beside
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.status import ChannelFlag
from intershot.pipelines.store.creation import time_of_making
from intershot.pipelines.store.lease import lease_holder
from intershot.pipelines.store.reading import Store, has_damaged_root
from intershot.pipelines.system.paths import escape_path

_LOG = logging.getLogger(__name__)
_OPEN_SHOTS = 16
# While a shot grows, its search rests this many times as long as it took.
_REST_FACTOR = 10
# One search at a time leaves a core for the pictures.
_SEARCHING = threading.Lock()


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A shot as it was at one moment."""

    view: View
    state: str
    """It is "running", "incomplete" or "complete"."""
    report: Facts | None = None
    """The JSON of its report, if it has one that is up to date."""
    has_report_page: bool = False
    subfolder: Path = Path()
    """Where its store lies in the served folder."""
    created: str = ""
    """When its store was made, which tells it from one that replaces it."""
    reason: str = ""
    """Why it is incomplete, as its row in the list of shots says."""

    @property
    def name(self) -> str:
        """A name for titles. Unless the data states a number, only the subfolder may tell it."""
        name = shot_name(self.view.shot)
        if self.view.shot.diagnostic.description.get("shot"):
            return name
        return "/".join([*self.subfolder.parts, name])


class ShotSource:
    """A shot that any number of pages show. Its methods are slow, and safe on any thread."""

    key = ""
    """The value of `shot` in a URL that means this shot."""
    path: Path | None = None

    def __init__(self) -> None:
        self._searched: tuple[Snapshot, Facts] | None = None
        self._next_search = 0.0

    def snapshot(self) -> Snapshot:
        """Return the shot as it is now, which is the same object until the shot changes."""
        raise NotImplementedError

    def findings(self, snapshot: Snapshot) -> Facts:
        """Return the report's modes and events, and search for them if there is no report."""
        if snapshot.report is not None:
            return snapshot.report
        with _SEARCHING:
            if self._searched is not None:
                searched, facts = self._searched
                is_resting = snapshot.state == "running" and time.monotonic() < self._next_search
                if searched is snapshot or (is_resting and searched.state == "running"):
                    return facts
            began = time.monotonic()
            facts = _search(snapshot)
            self._next_search = time.monotonic() + _REST_FACTOR * (time.monotonic() - began)
            self._searched = snapshot, facts
            return facts


class OpenShot(ShotSource):
    """A Dataset's shot, with the Dataset's selection and masks. It never changes."""

    def __init__(self, view: View) -> None:
        super().__init__()
        self._snapshot = Snapshot(view, "complete" if view.shot.is_complete else "incomplete")

    def snapshot(self) -> Snapshot:
        return self._snapshot


class StoredShot(ShotSource):
    """A store, which a run may still be filling, or may replace."""

    path: Path

    def __init__(self, served: "Served", key: str) -> None:
        super().__init__()
        self._served, self.key, self.path = served, key, served.locate(key)
        self._lock = threading.Lock()
        self._latest: tuple[Hashable, Snapshot] | None = None

    def snapshot(self) -> Snapshot:
        with self._lock:
            self.path = self._served.locate(self.key)
            # The lease is read first. If the run had ended by then, the shot has all that it wrote.
            is_running = lease_holder(self.path) is not None
            files = [self._served.report_file(self.key, suffix) for suffix in ("json", "html")]
            record = beside(self.path, RECORD_SUFFIX)
            changing = [self.path / "zarr.json", self.path / "chunk_status", record, *files]
            stamp = self.path, is_running, *map(_time_of, changing)
            if self._latest is None or self._latest[0] != stamp:
                self._latest = stamp, self._open(is_running, *files)
            return self._latest[1]

    def _open(self, is_running: bool, json_file: Path | None, page: Path | None) -> Snapshot:
        self._served.check_links(self.path)
        shot = open_for_report(escape_path(self.path), mask=True, bad_channels=())
        state = "running" if is_running else "complete" if shot.is_complete else "incomplete"
        created = shot.store.attributes["created"]
        report = read_report(self.path, created) if json_file else None
        # An older page without its JSON is left from a store that this one has replaced.
        has_page = _time_of(page) > (0 if report else time_of_making(self.path))
        if report is not None and not _is_usable(report, len(shot.finished)):
            report = None
        if marked := _marked_only_in(report, shot):
            shot = reopened(shot, mask=True, bad_channels=marked)
        outcome = read_outcome(self.path.parent, self.path.name) if state == "incomplete" else None
        subfolder, reason = Path(self.key).parent, outcome.reason if outcome else ""
        return Snapshot(View.whole(shot), state, report, has_page, subfolder, created, reason)


class Served:
    """The path that a viewer was given, or its one open shot. Nothing else can be reached."""

    def __init__(self, subject: Path | View) -> None:
        self.root: Path | None = None
        """The folder or the store, with its links resolved. It is None for an open shot."""
        self.is_folder = False
        self.is_closed = False
        """Whether its server has stopped, so that nobody waits for what is still computed."""
        self._open_shot = OpenShot(subject) if isinstance(subject, View) else None
        self._stored_shot = functools.lru_cache(_OPEN_SHOTS)(functools.partial(StoredShot, self))
        if isinstance(subject, Path):
            self.root = subject.resolve()
            is_zarr = os.path.lexists(self.root / "zarr.json") or has_damaged_root(self.root)
            self.is_folder = self.root.is_dir() and not is_zarr
            if not self.is_folder:
                Store(self.root)  # raises the error that says why this is not a store

    def shot(self, key: str) -> ShotSource:
        """Return the shot at this path below the root, or raise an InputError."""
        return self._open_shot or self._stored_shot(key)

    def locate(self, key: str) -> Path:
        """Return the store at this path below the root. An error never tells what is outside."""
        if self.root is not None and "\0" not in key and not Path(key).is_absolute():
            path = Path(os.path.realpath(self.root / key))
            if path.is_relative_to(self.root) and os.path.lexists(path / "zarr.json"):
                return path
        raise InputError(f"There is no shot '{key}' here.")

    def report_file(self, key: str, suffix: str) -> Path | None:
        """Return a shot's report as "html" or "json", unless there is none within the root.

        If the root is the store itself, the two files beside it are served too.
        """
        named = beside(self.locate(key), f".report.{suffix}")
        file = Path(os.path.realpath(named))
        assert self.root is not None
        is_inside = file == named or (self.is_folder and file.is_relative_to(self.root))
        return file if is_inside and file.is_file() else None

    def check_links(self, store: Path) -> None:
        """Raise an InputError if any link in a store leads out of the root."""
        assert self.root is not None
        folders, seen = [store], {store}
        while folders:
            for entry in _entries(folders.pop()):
                if not (entry.is_symlink() or entry.is_dir()):
                    continue
                target = Path(os.path.realpath(entry))
                if not target.is_relative_to(self.root):
                    raise InputError(
                        f"{os.path.relpath(entry, self.root)} is a link that leads out of "
                        f"{self.root}, so this shot is not shown."
                    )
                if entry.is_dir() and target not in seen:
                    seen.add(target)
                    folders.append(target)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except (FileNotFoundError, PermissionError):  # a run's lease or staging folder
        return []


def _time_of(path: Path | None) -> int:
    try:
        return 0 if path is None else path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0


def _is_usable(report: Facts, n_chunks: int) -> bool:
    """Tell whether a report covers all the chunks, and has all of today's keys."""
    try:
        wording.digest(report)  # This uses nearly every key.
        return bool(report["n_analysed"] >= n_chunks)
    except (ValueError, LookupError, TypeError) as error:
        _LOG.debug("A shot is searched again, since its report cannot be used: %r", error)
        return False


def _marked_only_in(report: Facts | None, shot: Shot) -> list[str]:
    """List the channels that the report was told to leave out, and the run was not."""
    flagged = report["flagged_channels"] if report else []
    named = {it["name"] for it in flagged if "marked_bad" in it["flags"]}
    is_unmarked = (shot.flags[shot.finished] & ChannelFlag.MARKED_BAD.value == 0).all(axis=0)
    return [name for name in shot.channels[is_unmarked].tolist() if name in named]


def _search(snapshot: Snapshot) -> Facts:
    """Search a shot as its report would, and return the keys that tell of modes and events."""
    view, shot = snapshot.view, snapshot.view.shot
    with compiling_search_on_all_cores():
        found = modes_of_any(view)
    is_possible = found["is_searched"].sum() >= 2
    return search_as_json(found) | {
        "time_range": list(extent(view)),
        "sample_rate": shot.sample_rate,
        "quantity": quantity(shot),
        "units": shot.units,
        "n_channels": len(view.rows),
        "n_analysed": len(view.available),
        "notes": [] if is_possible else ["Coherent modes need two sound channels or more."],
    }
