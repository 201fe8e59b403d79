"""Ask a campaign for its modes, as rows of plain values."""

import math
from collections.abc import Iterable, Iterator, Sequence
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
        return bool(
            self.frequency[0] <= mode["frequency_hz"] <= self.frequency[1]
            and mode["t_end"] - mode["t_start"] >= self.min_duration
            and (not self.n or mode["n"] in self.n)
            and (not self.m or mode["m"] in self.m)
            and (not self.behaviour or mode["behaviour"] in self.behaviour)
        )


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


def mode_rows(shots: Iterable[Outcome], wanted: ModeFilter) -> Iterator[dict[str, Any]]:
    for shot in shots:
        if modes := list(filter(wanted.admits, shot.modes)):
            labels = labels_of(shot)
            yield from (labels | mode for mode in modes)


def labels_of(shot: Outcome) -> dict[str, Any]:
    """Return the columns that say which shot a row is of."""
    store = f"{shot.folder}/{shot.place}" if shot.has_store else None
    return {"shot": shot.name, "number": shot.number, "store": store}
