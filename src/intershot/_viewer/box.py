"""What a box in time and frequency holds: its structure across the array, and its mode numbers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from intershot._physics.array_spectra import mode_number
from intershot._physics.maps import coherence_map, rms_map
from intershot._reader.view import View
from intershot._viewer.choice import Box, Choice
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.system.paths import escape_path

# A box of this many chunks is rounded to whole ones, whose spectra the store may hold.
_MANY_CHUNKS = 20
_FEWEST_BINS, _FEWEST_LENGTHS = 2, 4


@dataclass(frozen=True)
class Contents:
    """The results for a box, under the names that `code` gives them."""

    rms: xr.DataArray
    structure: xr.Dataset
    fit: xr.Dataset | None
    why_no_fit: str
    code: str
    """Lines of Python that give the same."""


def examine(view: View, choice: Choice, store: Path | None) -> Contents:
    """Analyse the choice's box. Without a `store`, the code takes a Dataset `shot` for granted."""
    box, ref = choice.box, choice.ref
    assert box is not None
    assert ref is not None
    nfft = choice.nfft or _segment_length(view, box)
    part = view.narrowed(box.time, box.band, nfft)
    where = f"time=time, band=band{f', nfft={nfft}' if nfft else ''}"
    lines = [
        f"time, band = {box.time}, {box.band}  # s, Hz",
        f"rms = shot.intershot.rms_map({where})",
        f"structure = shot.intershot.coherence_map({ref!r}, {where})",
    ]
    rms, structure = rms_map(part), coherence_map(part, view.find(ref, "ref"))

    fit, why_no_fit = None, "Mode numbers need the channels' phi or theta, which this shot lacks."
    if view.shot.diagnostic.angles:
        try:
            # Unless the user has chosen the segments, the fit chooses its own.
            fit, why_no_fit = mode_number(view.narrowed(box.time, box.band, choice.nfft)), ""
        except InputError as error:
            why_no_fit = f"No mode number was fitted. {error}"
        else:
            arguments = where if choice.nfft else "time=time, band=band"
            lines.append(f"fit = shot.intershot.mode_number({arguments})")
    if store is not None:
        lines = ["import intershot", "", f"shot = intershot.open({escape_path(store)!r})", *lines]
    return Contents(rms, structure, fit, why_no_fit, "\n".join(lines))


def is_coherent(structure: xr.Dataset) -> xr.DataArray:
    """Tell which channels' phases mean something: their coherence is twice that of noise."""
    return structure["coherence"] > np.minimum(2 * structure["noise_level"], 0.9)


def _segment_length(view: View, box: Box) -> int | None:
    """Choose segments that resolve the box, or None where the run's own chunks will do."""
    shot = view.shot
    n_samples, own = (box.time[1] - box.time[0]) * shot.sample_rate, shot.segmenting.nfft
    n_bins = (box.band[1] - box.band[0]) * own / shot.sample_rate
    if n_bins >= _FEWEST_BINS and n_samples >= _MANY_CHUNKS * shot.n_samples.max():
        return None
    # A quarter of the box's time at most, and otherwise a few bins in its band.
    wanted = 2 ** np.ceil(np.log2(2 * _FEWEST_BINS * own / max(n_bins, 1e-9)))
    longest = 2 ** np.floor(np.log2(max(8, n_samples / _FEWEST_LENGTHS)))
    return int(min(wanted, longest, 2**16))
