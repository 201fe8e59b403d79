"""The report that lies beside a store, and whether it still shows what the store holds."""

import json
import logging
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from intershot.pipelines.catalogue.record import JSON_SUFFIX, PAGE_SUFFIX, beside, is_report_on
from intershot.pipelines.store.creation import time_of_making
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.summary import Summary

_LOG = logging.getLogger(__name__)


def report_paths(store: Path) -> tuple[Path, Path]:
    """Name the report's page and its JSON, which lie beside the store."""
    return beside(store, PAGE_SUFFIX), beside(store, JSON_SUFFIX)


def read_facts(store: Path) -> dict[str, Any] | None:
    """Return the JSON of this store's report, or None unless both it and the page are usable."""
    page, file = report_paths(store)
    # Older files are left from a store that this one has replaced.
    if min(time_of(page), time_of(file)) <= time_of_making(store):
        return None
    try:
        facts = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        _LOG.debug("%s is written again, since it cannot be read: %s", file, error)
        return None
    is_report = isinstance(facts, dict) and isinstance(facts.get("chunks"), dict)
    is_report = is_report and {"running", "length_known"} <= facts.keys()
    is_report = is_report and is_report_on(facts, Store(store).attributes["created"])
    return {"n_awaiting_pairs": 0} | facts if is_report else None  # The first release had none.


def has_same_state(facts: dict[str, Any], summary: Summary) -> bool:
    if facts["running"] or facts["length_known"] != summary.length_known:
        return False
    return _chunks_of(facts["chunks"]) == _chunks_of(summary.chunks)


def has_every_chunk(facts: dict[str, Any], summary: Summary) -> bool:
    """Tell whether a report covers the whole shot, and at most pairs have been stored since."""
    from intershot._report.findings import covers_whole_shot

    before, now = (_chunks_of(it, "done", "received") for it in (facts["chunks"], summary.chunks))
    return covers_whole_shot(facts) and before == now


def time_of_last_result(store: Path) -> int:
    """Return when the store was made or last gained a chunk, in ns."""
    return max(time_of_making(store), *map(time_of, (store / "chunk_status").iterdir()))


def time_of(file: Path) -> int:
    """Return when a file was last written, in ns, or 0 if there is none."""
    try:
        found = file.stat()
    except OSError:
        return 0
    return found.st_mtime_ns if stat.S_ISREG(found.st_mode) and found.st_size else 0


def _chunks_of(chunks: Mapping[str, Sequence[int]], *left_out: str) -> dict[str, list[int]]:
    return {name: list(found) for name, found in chunks.items() if found and name not in left_out}
