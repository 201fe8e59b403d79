"""One shot's outcome, from its record and its report, and from its store where those fall short.

A record is believed unless its store has changed since, or its run has died. So the first release's
stores, which have no record, and those that another program has repaired, show as they are.
"""

import logging
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from intershot.pipelines.catalogue.record import (
    FINDINGS,
    JSON_SUFFIX,
    PAGE_SUFFIX,
    RECORD_SUFFIX,
    Record,
    State,
    as_seconds,
    beside,
    findings_in,
    is_outdated,
    is_report_on,
    lasting_findings,
    new_record,
    read_json,
    read_record,
)
from intershot.pipelines.core.errors import InputError, describe
from intershot.pipelines.store.lease import LEASES, lease_holder

# A run gives up its lease a moment before it writes how it has ended.
_ENDING_S = 5.0
# A store that was made this soon after the time in its root is not a copy.
_MAKING_S = 2.0
# These come from a file whose content is not what its name promises.
_GARBLED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)
# A file's name need not be UTF-8.
UNICODE_ERRORS = "surrogatepass"

_LOG = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """What has become of one shot. Its text comes from files, so escape it for a page."""

    folder: Path
    """The folder that was listed."""
    place: str
    """The path of the store within `folder`, whether or not the store exists."""
    state: State
    reason: str
    """Why it is not complete, or ""."""
    came: float
    """When its file arrived, or else when its run began, in s since 1970."""
    ended: float | None
    input: str
    number: int | None
    """The shot's number, as its data or else its name gives it."""
    device: str
    headline: str
    """What its report begins with, or "" if it has none."""
    bad_channels: tuple[str, ...]
    n_modes: int | None
    """None, as is `n_events`, if no report has searched the shot."""
    n_events: int | None
    has_store: bool
    has_page: bool
    is_reported: bool
    """Whether the complete store has both files of a report, which its record has taken in."""
    n_chunks: int
    n_done: int
    n_skipped: int
    is_from_stream: bool
    revision: str
    """The input's revision when it was read."""
    settings: str
    """A digest that is the same for stores with the same settings."""
    packed_modes: bytes
    """Ten thousand shots' modes and events would take gigabytes as objects."""
    packed_events: bytes

    @property
    def name(self) -> str:
        """The shot's name with its subfolders, such as "monday/22289"."""
        return self.place.removesuffix(".zarr")

    @property
    def store(self) -> Path | None:
        return self.folder / self.place if self.has_store else None

    @property
    def report(self) -> Path | None:
        """The report's page, if there is one."""
        return self.folder / (self.name + PAGE_SUFFIX) if self.has_page else None

    @property
    def modes(self) -> list[dict[str, Any]]:
        """The modes as the report's JSON has them. Each call unpacks them anew."""
        return _rows(self.packed_modes)

    @property
    def events(self) -> list[dict[str, Any]]:
        """The events as the report's JSON has them, but without their channels."""
        return _rows(self.packed_events)


def unpack_columns(packed: bytes) -> dict[str, list[Any]]:
    """Unpack a shot's modes or its events, with a list of values for each key."""
    return msgpack.unpackb(packed, unicode_errors=UNICODE_ERRORS) if packed else {}


def _pack(rows: list[dict[str, Any]] | None) -> bytes:
    if not rows:
        return b""
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = {key: [row.get(key) for row in rows] for key in keys}
    return bytes(msgpack.packb(columns, unicode_errors=UNICODE_ERRORS))


def _rows(packed: bytes) -> list[dict[str, Any]]:
    columns = unpack_columns(packed)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def read_outcome(folder: Path, place: str) -> Outcome | None:
    """Read the shot whose store is, or would be, `folder / place`. None means that there is none.

    Whatever is wrong with its files becomes the outcome's reason.
    """
    store = folder / place
    try:
        return _read_outcome(folder, place)
    except InputError as error:
        reason = str(error)
    except (OSError, *_GARBLED) as error:
        _LOG.debug("The shot %s cannot be read.", store, exc_info=True)
        reason = f"The record or the store of {store} cannot be read ({describe(error)})."
    came = _time_of(beside(store, RECORD_SUFFIX)) or _time_of(store)
    record = new_record(State.UNREADABLE, "", came) | {"reason": reason}
    return as_outcome(folder, place, record, has_store=bool(_time_of(store)))


def as_outcome(
    folder: Path,
    place: str,
    record: Record,
    *,
    has_store: bool = False,
    has_page: bool = False,
    is_reported: bool = False,
) -> Outcome:
    made, modes, events = record["store"] or {}, record["modes"], record["events"]
    chunks = made.get("chunks", {})
    return Outcome(
        folder=folder,
        place=place,
        state=State(record["state"]),
        reason=record["reason"],
        came=as_seconds(record["came"]),
        ended=as_seconds(record["ended"]) if record["ended"] else None,
        input=record["input"],
        number=_number_of(place, record),
        device=record["device"],
        headline=str(record["headline"]),
        bad_channels=tuple(map(str, record["bad_channels"])),
        n_modes=None if modes is None else len(modes),
        n_events=None if events is None else len(events),
        has_store=has_store,
        has_page=has_page,
        is_reported=is_reported,
        n_chunks=sum(chunks.values()),
        n_done=chunks.get("done", 0),
        n_skipped=chunks.get("skipped", 0),
        is_from_stream=bool(made.get("is_from_stream")),
        revision=str(made.get("revision", "")),
        settings=str(made.get("settings", "")),
        packed_modes=_pack(modes),
        packed_events=_pack(events),
    )


def read_report(store: Path, created: str) -> dict[str, Any] | None:
    """Return the JSON of the report beside a store, unless it is damaged or of another store."""
    file = beside(store, JSON_SUFFIX)
    if not _is_of_store(file, store, created) or (facts := read_json(file)) is None:
        return None
    try:
        is_known = facts["format_version"] == 1 and {"complete", "running"} <= facts.keys()
        return facts | findings_in(facts) if is_known and is_report_on(facts, created) else None
    except _GARBLED as error:
        _LOG.debug("%s is no report: %s", file, describe(error))
        return None


def has_foreign_report(store: Path, created: str) -> bool:
    """Tell whether the report beside a store is another store's, though its time does not show it.

    That happens when a store is replaced by hand, or a folder is copied without its files' times.
    """
    file = beside(store, JSON_SUFFIX)
    facts = read_json(file) if _is_of_store(file, store, created) else None
    return facts is not None and facts.get("store_created", created) != created


def _read_outcome(folder: Path, place: str) -> Outcome | None:
    store, record = folder / place, read_record(folder / place)
    record_time = _time_of(beside(store, RECORD_SUFFIX))
    if not (_time_of(store / "zarr.json") or _time_of(store / "chunk_status")):
        if record is None and record_time:
            raise InputError(f"{beside(store, RECORD_SUFFIX)} is damaged.")
        # A shot whose store has been deleted is gone.
        return as_outcome(folder, place, record) if record and not record["store"] else None
    writer = lease_holder(store)
    if writer and not _time_of(store / "zarr.json"):  # it is being overwritten
        record = new_record(State.RUNNING, record["input"] if record else "", time.time())
        return as_outcome(folder, place, record)
    if record is None or not _is_current(store, record, record_time):
        record = _ask_store(store, record, is_running=writer is not None)
    if record is None:
        return None
    if writer and record["state"] != State.COMPLETE:
        record |= {"state": State.RUNNING, "reason": "", "ended": None}
    created = record["store"]["created"]
    report, is_whole = read_report(store, created), False
    if report and not is_outdated(report, record):
        is_entered = not record_time or record["headline"] == report["headline"]
        is_whole = bool(is_entered and report["complete"] and not report["running"])
        record |= {key: report[key] for key in FINDINGS}
    has_page = _is_of_store(beside(store, PAGE_SUFFIX), store, created)
    has_page = has_page and (report is not None or not has_foreign_report(store, created))
    return as_outcome(
        folder, place, record, has_store=True, has_page=has_page, is_reported=has_page and is_whole
    )


def _is_current(store: Path, record: Record, record_time: float) -> bool:
    """Tell whether a record is of a run that has ended, and its store is as that run left it."""
    if not record["store"] or record["state"] == State.RUNNING:
        return False
    # A store that is moved or copied over this one may keep its mtimes, but not its ctimes.
    with suppress(OSError):
        paths = (store, store / "zarr.json", store / "chunk_status")
        if max(path.stat().st_ctime for path in paths) <= record_time:
            return True
    # The files of a copy have their times in any order, and that must not make it slow to list.
    attributes = (read_json(store / "zarr.json") or {}).get("attributes", {})
    if attributes.get("created") != record["store"]["created"]:
        return False
    is_complete: bool = record["state"] == State.COMPLETE
    return is_complete or _time_of(store / "chunk_status" / "c.0") <= record_time


def _ask_store(store: Path, record: Record | None, *, is_running: bool) -> Record | None:
    """Describe a store as it is now, with what only its record knows. None means it is not ours."""
    from intershot.pipelines.catalogue.from_store import record_of  # Zarr is slow to import.
    from intershot.pipelines.store.reading import Store, has_damaged_root, is_store

    try:
        opened = Store(store)
    except InputError:
        if is_store(store) or has_damaged_root(store):
            raise
        return None
    created = opened.attributes["created"]
    found = record_of(opened, None if record else read_report(store, created))
    if record is not None and record["store"] and record["store"]["created"] == created:
        found |= {key: record[key] for key in ("came", "subfolder")}
        found |= lasting_findings(record, found)
    else:
        record = None
    if is_running or found["state"] == State.COMPLETE:
        return found
    # Only a run that was killed leaves its lease behind.
    was_killed = (store / LEASES).exists()
    if was_killed or (record and record["state"] == State.RUNNING):
        if not was_killed and time.time() - _time_of(store / "chunk_status") < _ENDING_S:
            return found | {"state": State.RUNNING, "reason": "", "ended": None}
        found |= {"state": State.INTERRUPTED, "reason": f"Its run was killed. {found['reason']}"}
    return found


def _is_of_store(file: Path, store: Path, created: str) -> bool:
    """Tell whether a file is there, and is not left from a store that this one has replaced."""
    planned, made = as_seconds(created), _time_of(store / "frequency" / "zarr.json")
    return _time_of(file) > (made if made < planned + _MAKING_S else planned + 1)


def _number_of(place: str, record: Record) -> int | None:
    """Take the number that the data states, or else the longest in the store's name."""
    if record["shot"] is not None:
        return int(record["shot"])
    *folders, name = place.removesuffix(".zarr").split("/")
    # A watch adds -2 for a file that has changed.
    file_name = record["input"].rpartition("/")[2]
    if (copy := re.fullmatch(r"(.+)-\d+", name)) and file_name.startswith(f"{copy[1]}."):
        name = copy[1]
    digits = max(re.findall(r"(?<![0-9])[0-9]{1,18}(?![0-9])", name), key=len, default="")
    # In 22289/probe2 the folder has the number. One of eight digits would be a date.
    if len(digits) < 3:
        digits = next((it for it in folders[::-1] if re.fullmatch("[0-9]{3,7}", it)), digits)
    return int(digits) if digits else None


def _time_of(path: Path) -> float:
    """Return when a file or a folder was last written, or 0 if it cannot be found."""
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0
