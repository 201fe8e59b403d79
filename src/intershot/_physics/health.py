"""Counts how often each channel is flagged and masked."""

import numpy as np
import xarray as xr

from intershot._physics.labels import about, channel_coordinates, provenance
from intershot._reader.view import View
from intershot.pipelines.core.status import ChannelFlag

_FLAGS = [flag for flag in ChannelFlag if flag is not ChannelFlag.NOT_EVALUATED]


def health(view: View) -> xr.Dataset:
    """Return each channel's flags and masking, as shares of the chunks that have plasma."""
    shot, chunks = view.shot, view.plasma_chunks
    cells = np.ix_(chunks, view.rows)
    shares = [np.mean((shot.flags[cells] & flag.value) != 0, axis=0) for flag in _FLAGS]
    masked = shot.is_masked[cells].mean(axis=0)
    return xr.Dataset(
        {
            "flagged": (("flag", "channel"), shares, about("share of the chunks with the flag")),
            "masked": ("channel", masked, about("share of the chunks in which it is masked")),
            "bad": ("channel", masked >= 0.5, about("masked for half the time or more")),
        },
        channel_coordinates(shot, view.rows, shot.chunk_times(chunks))
        | {"flag": [flag.name.lower() for flag in _FLAGS]},
        provenance(view, shot.chunk_times(chunks)),
    )
