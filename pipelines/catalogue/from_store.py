"""What a store itself says of its shot, for a run's record and for a store that has none."""

import hashlib
import json
from pathlib import Path

import numpy as np

from intershot.pipelines.catalogue.record import (
    Record,
    State,
    as_seconds,
    as_text,
    new_record,
    number_in,
)
from intershot.pipelines.core.status import ChannelFlag, ChunkStatus, is_dark
from intershot.pipelines.store.reading import Store


def record_of(store: Store, report: Record | None = None) -> Record:
    """Describe a store as its journal has it. A report on the complete store saves reading that."""
    attributes, source = store.attributes, store.attributes["source"]
    is_known = report is not None and report["complete"] and report["n_chunks"] == store.n_chunks
    if report is not None and is_known:
        counts = {name: len(found) for name, found in report["chunks"].items() if found}
        bad_channels = []  # the report has them
    else:
        statuses = store.recorded_statuses()
        counts = {it.name.lower(): statuses.count(it) for it in ChunkStatus if it in statuses}
        bad_channels = _bad_channels(store)
    lacking = {name: n for name, n in counts.items() if not ChunkStatus[name.upper()].is_settled}
    sentences = []
    if lacking:
        listed = ", ".join(f"{n} {name}" for name, n in lacking.items())
        sentences.append(
            f"{sum(lacking.values())} of {store.n_chunks} chunks are unfinished ({listed})."
        )
    if store.is_open:
        sentences.append("The stream's end has not arrived.")
    shot_id = source["stream"]["announcement"]["shot_id"] if store.is_from_stream else None
    number = number_in(source["description"].get("shot"))
    state = State.INCOMPLETE if sentences else State.COMPLETE
    came = as_seconds(attributes["created"])
    return new_record(state, source["path"], came) | {
        "reason": " ".join(sentences),
        "ended": as_text(max(came, _time_of_last_commit(store.path))),
        "shot": number_in(shot_id) if number is None else number,
        "device": str(source["description"].get("device") or ""),
        "store": {
            "created": attributes["created"],
            "revision": source.get("revision", ""),
            "settings": _digest(attributes["configuration"], attributes.get("own_statistics")),
            "is_from_stream": store.is_from_stream,
            "chunks": counts,
        },
        "bad_channels": bad_channels,
    }


def _bad_channels(store: Store) -> list[str]:
    """Name the channels that are masked for half of the time with plasma, as a report does."""
    flags = store.read("channel_flags")
    flags = flags[flags[:, 0] != ChannelFlag.NOT_EVALUATED.value]
    if len(flags := flags[~is_dark(flags)]) == 0:
        return []
    is_bad = np.mean(flags & ~np.uint16(ChannelFlag.POWER_OUT_OF_RANGE) != 0, axis=0) >= 0.5
    return list(store.read("channel")[is_bad].tolist()) if is_bad.any() else []


def _digest(configuration: Record, own_statistics: object) -> str:
    """Make a digest that two stores share if they differ only in their inputs."""
    source = {key: it for key, it in configuration["source"].items() if key != "path"}
    text = json.dumps([configuration | {"source": source}, own_statistics], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _time_of_last_commit(store: Path) -> float:
    try:
        return (store / "chunk_status" / "c.0").stat().st_mtime
    except FileNotFoundError:
        return 0.0
