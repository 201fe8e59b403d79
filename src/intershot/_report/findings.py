"""What a report is about, before it is put into words."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from intershot._physics.health import health
from intershot._physics.modes import MAX_CANDIDATES, modes
from intershot._reader.shot import Shot
from intershot._reader.view import Channels, View, open_shot
from intershot.pipelines.store.summary import Summary, describe_store


@dataclass(frozen=True)
class Findings:
    summary: Summary
    view: View
    """Of the channels that the spectrogram and the modes are from."""
    health: xr.Dataset | None
    """None, like the modes, while no chunk is finished."""
    modes: xr.Dataset | None
    notes: list[str]


def investigate(shot: Shot, bad_channels: Channels) -> Findings:
    summary, view = describe_store(shot.store, shot.statuses.tolist()), View.whole(shot)
    if len(shot.finished) == 0:
        return Findings(summary, view, None, None, ["No chunk has been analysed."])
    channels, notes = health(view), []
    if len(view.rows) < 2:
        notes.append("Coherent modes need two channels or more.")
    elif np.sum(~shot.is_masked[view.plasma_chunks], axis=1).max() < 2:
        notes.append(
            "Hardly a channel is sound, so the spectrogram and the modes use flagged ones."
        )
        view = View.whole(open_shot(shot.store.path, mask=False, bad_channels=bad_channels))
    found = modes(view)
    if n_untested := found.attrs["n_untested"]:
        notes.append(
            f"Only the {MAX_CANDIDATES} strongest spectral lines were tested for coherence, and "
            f"{n_untested} weaker ones were not. In Python, shot.intershot.modes takes a time and "
            "a band."
        )
    return Findings(summary, view, channels, found, notes)
