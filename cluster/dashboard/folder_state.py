"""Read a folder's catalogue for any number of open pages, and nothing outside that folder."""

import functools
import os
import stat
import threading
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from intershot.pipelines.catalogue import Catalogue, Outcome, State
from intershot.pipelines.catalogue.outcome import as_outcome
from intershot.pipelines.catalogue.record import JSON_SUFFIX, RECORD_SUFFIX, new_record
from intershot.pipelines.core.errors import InputError

MAX_FOLDERS = 24
REPORT_HEADERS = {
    # Whoever can write to the folder can write a report, so it may run no script and load nothing.
    "Content-Security-Policy": (
        "sandbox allow-same-origin; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

# Looking takes a tenth of the time at most, unless that would keep a new shot waiting too long.
_REST_PER_LOOK = 9
_LONGEST_REST_S = 1.5


@dataclass(frozen=True, eq=False)
class FolderState:
    """A folder's shots at one moment, the newest first."""

    version: str
    """It changes with the rest, and no other process has the same."""
    shots: list[Outcome]
    problems: list[str]
    """A sentence for each folder that cannot be listed."""


def state_of(folder: Path, *, is_deep: bool = True) -> FolderState:
    """Return the folder's state, which is the same object until it changes. Call it on a thread."""
    return _reader(folder, is_deep).read()


def read_report_page(folder: Path, page: Path) -> bytes:
    """Read a report, or raise an InputError unless it is a plain file within the folder."""
    try:
        if not _leads_out(str(page), folder):
            # Opening a pipe would otherwise wait for its writer.
            with os.fdopen(os.open(page, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    return file.read()
    except OSError as error:
        raise InputError(f"Cannot read {page}: {error.strerror}.") from error
    raise InputError(f"{page} is not a plain file within {folder}.")


class _Reader:
    def __init__(self, folder: Path, is_deep: bool) -> None:
        self._catalogue = Catalogue(folder, is_deep=is_deep)
        self._state = FolderState("", [], [])
        self._checked: dict[str, tuple[Outcome, Outcome]] = {}
        """For each place, the catalogue's outcome and the one that may be shown."""
        self._next_look = 0.0
        self._lock = threading.Lock()

    def read(self) -> FolderState:
        with self._lock:
            if (began := time.monotonic()) < self._next_look:
                return self._state
            has_changed = self._catalogue.refresh()
            problems = list(self._catalogue.problems.values())
            if has_changed or problems != self._state.problems or not self._state.version:
                self._checked = {shot.place: self._check(shot) for shot in self._catalogue.shots}
                shots = [shown for _, shown in self._checked.values()]
                self._state = FolderState(uuid.uuid4().hex, shots, problems)
            now = time.monotonic()
            self._next_look = now + min(_REST_PER_LOOK * (now - began), _LONGEST_REST_S)
            return self._state

    def _check(self, shot: Outcome) -> tuple[Outcome, Outcome]:
        """Hide what the catalogue has learnt through a link that leads out of the folder."""
        if (known := self._checked.get(shot.place)) and known[0] is shot:
            return known
        for name in (shot.place, shot.name + RECORD_SUFFIX, shot.name + JSON_SUFFIX):
            path = f"{shot.folder}/{name}"
            if os.path.islink(path) and _leads_out(path, shot.folder):  # noqa: PTH114  (for speed)
                reason = f"{name} is a link that leads out of the folder, so it is not shown."
                record = new_record(State.UNREADABLE, "", shot.came) | {"reason": reason}
                return shot, as_outcome(shot.folder, shot.place, record)
        return shot, shot


_reader = functools.lru_cache(MAX_FOLDERS)(_Reader)


def _leads_out(path: str, folder: Path) -> bool:
    return not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
