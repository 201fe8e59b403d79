"""`intershot.campaign`: a folder's shots, modes and events as tables."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from intershot.pipelines.catalogue import Outcome, query
from intershot.pipelines.catalogue.outcome import unpack_columns
from intershot.pipelines.catalogue.record import PAGE_SUFFIX
from intershot.pipelines.system.paths import resolve_path

_SHOT_KEYS = (
    "state", "reason", "came", "ended", "headline", "n_modes", "n_events", "bad_channels",
    "device", "input", "report",
)  # fmt: skip
# The other columns of numbers are floats. A missing n is then NaN, and equal to nothing.
_NOT_NUMBERS = {
    "shot", "store", "state", "reason", "headline", "bad_channels", "device", "input", "report",
    "behaviour", "reference", "n_alternatives", "m_alternatives", "kind",
}  # fmt: skip
_WHOLE_NUMBERS = ("number", "n_modes", "n_events")


@dataclass(frozen=True, eq=False, repr=False)
class Campaign:
    """Many shots at one moment, as `campaign` and `run_many` return them.

    Every table begins with `shot`, which is the shot's name with its subfolders, its `number`, and
    the path of its `store`. docs/campaigns.md lists all columns.

    Attributes
    ----------
    folder : pathlib.Path
        The folder that holds the stores.
    shots : pandas.DataFrame
        A row for each shot, also if it failed or was refused. It has the shot's `state` and the
        `reason` for that, when it `came` and `ended`, its `headline`, its `bad_channels` and the
        path of its `report`. `n_modes` is missing if no report has searched the shot.
    modes : pandas.DataFrame
        A row for each mode, with the keys of the report's JSON, such as `frequency_hz` and `n`.
    events : pandas.DataFrame
        A row for each burst and crash, with its `time` and `kind`.
    """

    folder: Path
    shots: pd.DataFrame
    modes: pd.DataFrame
    events: pd.DataFrame

    def __repr__(self) -> str:
        states = ", ".join(f"{n:,} {it}" for it, n in self.shots["state"].value_counts().items())
        return (
            f"<Campaign {self.folder}; shots: {states or 0}; modes: {len(self.modes):,}; "
            f"events: {len(self.events):,}>"
        )


def campaign(folder: str | os.PathLike[str]) -> Campaign:
    """List the shots of a folder with their modes and events, as tables.

    It reads what the runs and their reports have left beside the stores, and searches no signal.

    Parameters
    ----------
    folder : path-like
        The folder that holds the stores, in any subfolders. A watch may be writing to it.

    Returns
    -------
    Campaign
        Its `shots`, `modes` and `events` are pandas DataFrames, in the order of the shots' numbers.

    Raises
    ------
    InputError
        There is no such folder. A shot that cannot be read only gets a warning, and a row that
        says why.

    See Also
    --------
    run_many : Analyse many shots, or a campaign again.

    Examples
    --------
    >>> findings = intershot.report("shot.zarr", json="shot.report.json")
    >>> modes = intershot.campaign(".").modes
    >>> slow = modes.query("10e3 < frequency_hz < 15e3 and t_end - t_start > 0.05")
    >>> "shot" in set(slow.shot)
    True
    """
    path = resolve_path(folder)
    shots, problems = query.list_campaign(path)
    if problems:
        others = f" {len(problems) - 1:,} more cannot be read." if len(problems) > 1 else ""
        warnings.warn(problems[0] + others, stacklevel=2)
    elif any(shot.has_store for shot in shots) and all(shot.n_modes is None for shot in shots):
        # The empty table of modes would otherwise read as a campaign without any.
        warnings.warn(" ".join(query.describe_gaps(shots)), stacklevel=2)
    return tabulate(path, shots)


def tabulate(folder: Path, shots: Sequence[Outcome]) -> Campaign:
    labels = _table(_columns([*map(query.labels_of, shots)], query.SHOT_KEYS))
    table = _table(_columns([*map(_row_of, shots)], _SHOT_KEYS))
    for name in ("came", "ended"):
        table[name] = pd.to_datetime((1e3 * table[name]).round(), unit="ms", utc=True)
    return Campaign(
        folder,
        labels.join(table),
        _findings(labels, [shot.packed_modes for shot in shots], query.MODE_KEYS),
        _findings(labels, [shot.packed_events for shot in shots], query.EVENT_KEYS),
    )


def _row_of(shot: Outcome) -> dict[str, Any]:
    return {
        "state": shot.state.value,
        "reason": shot.reason,
        "came": shot.came,
        "ended": shot.ended,
        "headline": shot.headline,
        "n_modes": shot.n_modes,
        "n_events": shot.n_events,
        "bad_channels": list(shot.bad_channels),
        "device": shot.device,
        "input": shot.input,
        "report": f"{shot.folder}/{shot.name}{PAGE_SUFFIX}" if shot.has_page else None,
    }


def _findings(labels: pd.DataFrame, packed: list[bytes], keys: Sequence[str]) -> pd.DataFrame:
    """Put all shots' modes, or their events, into one table. Releases differ in their keys."""
    columns: dict[str, list[Any]] = {key: [] for key in keys}
    counts, n_rows = [], 0
    for own in map(unpack_columns, packed):
        counts.append(len(next(iter(own.values()), ())))
        if own:
            columns |= {key: [None] * n_rows for key in own if key not in columns}
            absent = [None] * counts[-1]
            for key, values in columns.items():
                values += own.get(key, absent)
            n_rows += counts[-1]
    return labels.loc[labels.index.repeat(counts)].reset_index(drop=True).join(_table(columns))


def _columns(rows: list[dict[str, Any]], keys: Sequence[str]) -> dict[str, list[Any]]:
    return {key: [row[key] for row in rows] for key in keys}


def _table(columns: dict[str, list[Any]]) -> pd.DataFrame:
    """Make a table whose columns keep their types, whichever values they lack."""

    def typed(name: str, values: list[Any]) -> Any:
        if name in _WHOLE_NUMBERS:
            return pd.array(values, "Int64")
        if name not in _NOT_NUMBERS and set(map(type, values)) <= {int, float, type(None)}:
            return np.array(values, float)
        return pd.Series(values, dtype=None if values else object)

    return pd.DataFrame({name: typed(name, values) for name, values in columns.items()})
