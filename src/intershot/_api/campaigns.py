"""`intershot.campaign`: a folder's shots, modes and events as tables."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from intershot.pipelines.catalogue import Outcome, query
from intershot.pipelines.catalogue.record import PAGE_SUFFIX
from intershot.pipelines.system.paths import resolve_path

_SHOT_KEYS = (
    "state", "reason", "came", "ended", "headline", "n_modes", "n_events", "bad_channels",
    "device", "input", "report",
)  # fmt: skip
# A missing value is NaN, with which a comparison is false and so selects nothing.
_NOT_NUMBERS = {
    "shot", "store", "state", "reason", "headline", "bad_channels", "device", "input", "report",
    "behaviour", "reference", "n_alternatives", "m_alternatives", "kind",
}  # fmt: skip
_LABELS = ("number", "n_modes", "n_events")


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
    return tabulate(path, shots)


def tabulate(folder: Path, shots: Sequence[Outcome]) -> Campaign:
    labels = [query.labels_of(shot) for shot in shots]
    pairs = list(zip(labels, shots, strict=True))
    table = _table([label | _row_of(shot) for label, shot in pairs], _SHOT_KEYS)
    for name in ("came", "ended"):
        table[name] = pd.to_datetime((1e3 * table[name]).round(), unit="ms", utc=True)
    modes = [label | mode for label, shot in pairs for mode in shot.modes]
    events = [label | event for label, shot in pairs for event in shot.events]
    return Campaign(folder, table, _table(modes, query.MODE_KEYS), _table(events, query.EVENT_KEYS))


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


def _table(rows: list[dict[str, Any]], keys: Sequence[str]) -> pd.DataFrame:
    """Make a table whose usual columns have the same types, whichever values they lack."""
    columns = query.columns_of(rows, keys)
    table = pd.DataFrame(rows, columns=columns)
    numbers = [name for name in (*query.SHOT_KEYS, *keys) if name not in _NOT_NUMBERS]
    return table.astype({name: "Int64" if name in _LABELS else float for name in numbers})
