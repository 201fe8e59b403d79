"""Ask a campaign for its modes, as rows of plain values."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from intershot.pipelines.catalogue.listing import Catalogue
from intershot.pipelines.catalogue.outcome import Outcome
from intershot.pipelines.catalogue.record import State
from intershot.pipelines.core.errors import InputError

BEHAVIOURS = ("steady", "chirping", "slowing", "locking", "broad")
# A table has these columns even without rows. Any other key of the report's JSON follows them.
SHOT_KEYS = ("shot", "number", "store")
MODE_KEYS = (
    "frequency_hz", "t_start", "t_end", "behaviour", "n", "m", "rms", "t_lock",
    "frequency_start_hz", "frequency_end_hz", "bandwidth_hz", "R", "z", "k_z_rad_per_m",
    "peak_coherence", "reference", "harmonic_of", "group", "n_alternatives", "m_alternatives",
    "residual_rad", "n_runner_up", "runner_up_residual_rad",
)  # fmt: skip
EVENT_KEYS = ("time", "kind", "duration_s", "inversion_radius_m")


@dataclass(frozen=True)
class ModeFilter:
    """What a mode must be like. An empty list allows every value."""

    frequency: tuple[float, float] = (0, math.inf)
    min_duration: float = 0
    n: Sequence[int] = ()
    m: Sequence[int] = ()
    behaviour: Sequence[str] = ()

    def admits(self, mode: dict[str, Any]) -> bool:
        return self.may_admit(mode) and None not in map(mode.get, self.asked_keys)

    def may_admit(self, mode: dict[str, Any]) -> bool:
        """Tell whether nothing that is known of a mode rules it out."""
        return bool(
            self.frequency[0] <= mode["frequency_hz"] <= self.frequency[1]
            and mode["t_end"] - mode["t_start"] >= self.min_duration
            and (not self.n or mode["n"] in (None, *self.n))
            and (not self.m or mode["m"] in (None, *self.m))
            and (not self.behaviour or mode["behaviour"] in (None, *self.behaviour))
        )

    @property
    def asked_keys(self) -> list[str]:
        """The keys that it asks about, of those that a mode may lack."""
        return [key for key in ("n", "m", "behaviour") if getattr(self, key)]


def list_campaign(folder: Path) -> tuple[list[Outcome], list[str]]:
    """Return a folder's shots by number, and a sentence on each thing that could not be read."""
    if not folder.is_dir():
        raise InputError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}.")
    if (folder / "zarr.json").exists():
        raise InputError(f"{folder} is one store. Give the folder that holds a campaign's stores.")
    catalogue = Catalogue(folder)
    catalogue.refresh()
    if "" in catalogue.problems:
        raise InputError(catalogue.problems[""])
    shots = sorted(catalogue.shots, key=lambda it: (it.number is None, it.number or 0, it.came))
    unreadable = [shot.reason for shot in shots if shot.state is State.UNREADABLE]
    return shots, [*catalogue.problems.values(), *unreadable]


def describe_gaps(shots: Sequence[Outcome]) -> list[str]:
    """Say which shots' modes a query cannot know, so that it is not taken to have found none."""
    sentences = []
    unsearched = [it.name for it in shots if it.state is State.COMPLETE and it.n_modes is None]
    if unsearched:
        sentences.append(
            f"No report has searched {len(unsearched):,} of the {len(shots):,} shots, such as "
            f"{unsearched[0]}. `submit-workflow report STORE` does so."
        )
    if unfinished := [it for it in shots if it.state not in (State.COMPLETE, State.UNREADABLE)]:
        sentences.append(
            f"Modes may be lacking for {len(unfinished):,} of the {len(shots):,} shots, such as "
            f"{unfinished[0].name} ({unfinished[0].state})."
        )
    return sentences


def find_modes(shots: Iterable[Outcome], wanted: ModeFilter) -> tuple[list[dict[str, Any]], int]:
    """Return the modes that match, and count those of which too little is known to say."""
    rows, keys = [], wanted.asked_keys
    for shot in shots:
        if modes := list(filter(wanted.may_admit, shot.modes)):
            labels = labels_of(shot)
            rows += [labels | mode for mode in modes]
    sure = [row for row in rows if None not in map(row.get, keys)] if keys else rows
    return sure, len(rows) - len(sure)


def labels_of(shot: Outcome) -> dict[str, Any]:
    """Return the columns that say which shot a row is of."""
    store = f"{shot.folder}/{shot.place}" if shot.has_store else None
    return {"shot": shot.name, "number": shot.number, "store": store}
