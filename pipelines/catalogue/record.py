"""A shot's record, NAME.outcome.json, which lies where its store is or would have been."""

import enum
import json
import math
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeAlias

from intershot.pipelines.core.errors import InputError, newer_format_error
from intershot.pipelines.store.lease import draft_beside
from intershot.pipelines.system.paths import store_name

FORMAT, FORMAT_VERSION = "intershot-outcome", 1
RECORD_SUFFIX, PAGE_SUFFIX, JSON_SUFFIX = ".outcome.json", ".report.html", ".report.json"
# These keys of a record come from its report.
FINDINGS = ("bad_channels", "headline", "modes", "events")

Record: TypeAlias = dict[str, Any]

_NONE = type(None)
_TYPES: dict[str, tuple[type, ...]] = {
    "state": (str,),
    "reason": (str,),
    "came": (str,),
    "ended": (str, _NONE),
    "input": (str,),
    "shot": (int, _NONE),
    "device": (str,),
    "subfolder": (str, _NONE),
    "store": (dict, _NONE),
    "bad_channels": (list,),
    "headline": (str,),
    "modes": (list, _NONE),
    "events": (list, _NONE),
}
# The first release's reports lack these keys of a mode.
_LATER_KEYS = ("n", "m", "behaviour", "t_lock", "group")


class State(enum.StrEnum):
    """How far a shot has got."""

    RUNNING = "running"
    COMPLETE = "complete"
    INCOMPLETE = "incomplete"
    """Its run ended with unfinished chunks."""
    INTERRUPTED = "interrupted"
    """Its run was stopped or killed."""
    FAILED = "failed"
    """Its run broke down."""
    REFUSED = "refused"
    """Its input or its settings could not be used."""
    UNREADABLE = "unreadable"
    """Its record or its store is damaged, or of a later release."""


def beside(store: Path, suffix: str) -> Path:
    """Name the record, or one of the report's files, of a store."""
    return store.with_name(store_name(store) + suffix)


def new_record(state: State, location: str, came: float) -> Record:
    """Make the record of a shot of which nothing else is known yet."""
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "state": state.value,
        "reason": "",
        "came": as_text(came),
        "ended": None,
        "input": location,
        "shot": None,
        "device": "",
        "subfolder": None,
        "store": None,
        "bad_channels": [],
        "headline": "",
        "modes": None,
        "events": None,
    }


def read_record(store: Path) -> Record | None:
    """Return a store's record, or None if there is none or it is damaged.

    A record of a later release raises an InputError, so that it is neither misread nor replaced.
    """
    file = beside(store, RECORD_SUFFIX)
    record = read_json(file)
    if record is None or record.get("format") != FORMAT:
        return None
    _check_version(file, record)
    if not all(isinstance(record.get(key, ...), kinds) for key, kinds in _TYPES.items()):
        return None
    try:
        State(record["state"])
        as_seconds(record["ended"] or record["came"])
        as_seconds(record["came"])
    except ValueError:
        return None
    return record


def check_record_version(store: Path) -> None:
    """Refuse a store whose record is of a later release. One that cannot be read is no obstacle."""
    file = beside(store, RECORD_SUFFIX)
    try:
        record = read_json(file)
    except InputError:  # whatever ails the folder is said of the store, which matters more
        return
    if record is not None and record.get("format") == FORMAT:
        _check_version(file, record)


def write_record(store: Path, record: Record) -> None:
    """Replace a store's record in one step, or raise an OSError."""
    from intershot.pipelines.system.durable import write_durably  # It imports NumPy.

    file = beside(store, RECORD_SUFFIX)
    file.parent.mkdir(parents=True, exist_ok=True)
    staging = draft_beside(file)
    staging.mkdir()
    try:
        write_durably(file, [json.dumps(record, indent=1).encode(), b"\n"], staging)
    finally:
        staging.rmdir()


def read_json(file: Path) -> dict[str, Any] | None:
    """Return the object in a JSON file, or None if the file is absent or holds no object."""
    try:
        if not file.is_file():  # reading a pipe would never end
            return None
        content = json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        return None
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    return content if isinstance(content, dict) else None


def findings_in(facts: dict[str, Any]) -> Record:
    """Return those keys of a record that come from its report's JSON."""
    modes = [mode | {key: mode.get(key) for key in _LATER_KEYS} for mode in facts["modes"]]
    if not all(math.isfinite(it["frequency_hz"] + it["t_start"] + it["t_end"]) for it in modes):
        raise ValueError("a mode lacks its frequency or its times")
    # A list of channels for each of a thousand events would be most of the record.
    events = [
        {key: value for key, value in event.items() if key != "channels"}
        for event in facts.get("events", ())
    ]
    was_searched = bool(facts.get("searched", facts["n_analysed"]))
    # Without plasma every channel's signal is low, which says nothing of its health.
    flagged = [] if facts.get("has_plasma") is False else facts["flagged_channels"]
    return {
        "bad_channels": [channel["name"] for channel in flagged if channel["bad"]],
        "headline": facts.get("headline") or (_plain_headline(modes) if was_searched else ""),
        "modes": modes if was_searched else None,
        "events": events if was_searched else None,
    }


def is_report_on(facts: dict[str, Any], created: str) -> bool:
    """Tell whether a report may be of the store that was created then, and of that store alone."""
    # The first release's reports do not say when their store was created.
    return "diagnostics" not in facts and facts.get("store_created", created) == created


def is_outdated(facts: dict[str, Any], record: Record) -> bool:
    """Tell whether a report saw only a part of a shot that has since been completed."""
    is_partial = not facts["complete"] and facts["n_analysed"] < _n_analysed(record)
    return bool(is_partial and record["state"] == State.COMPLETE)


def lasting_findings(earlier: Record, record: Record) -> Record:
    """Return the findings of a store's earlier record, unless the store has gained chunks since."""
    do_last = earlier["modes"] is not None and _n_analysed(earlier) >= _n_analysed(record)
    return {key: earlier[key] for key in FINDINGS} if do_last else {}


def number_in(text: object) -> int | None:
    """Read a shot's number, or return None if its ID is no number."""
    return int(str(text)) if re.fullmatch(r"[0-9]{1,18}", str(text)) else None


def as_text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def as_seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _n_analysed(record: Record) -> int:
    chunks = record["store"].get("chunks", {})
    return int(chunks.get("done", 0) + chunks.get("skipped", 0))


def _check_version(file: Path, record: Record) -> None:
    version = record.get("format_version")
    if type(version) is not int or version > FORMAT_VERSION:
        raise newer_format_error(file, version, FORMAT_VERSION)


def _plain_headline(modes: list[dict[str, Any]]) -> str:
    """Sum up an earlier release's report, whose JSON has no headline."""
    if not modes:
        return "No coherent mode was found."
    first = modes[0]
    subject = "A mode" if len(modes) == 1 else f"The strongest of {len(modes):,} modes"
    return (
        f"{subject} ran at {first['frequency_hz'] / 1e3:.3g} kHz from {first['t_start']:.3f} to "
        f"{first['t_end']:.3f} s."
    )
