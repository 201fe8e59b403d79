"""What a box in time and frequency holds: its structure across the array, and its mode numbers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from intershot._physics.array_spectra import mode_number
from intershot._physics.maps import coherence_map, rms_map
from intershot._reader.samples import selected_spans
from intershot._reader.view import View
from intershot._report.groups import Facts
from intershot._viewer.choice import Box, Choice, rounded
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.system.paths import escape_path

# A box of this many chunks is rounded to whole ones, whose spectra the store may hold.
_MANY_CHUNKS = 20
# Beyond this many samples, two bins of the run's own chunks will do, which are ten times as quick.
_MANY_VALUES = 2**25
_FINE_BINS, _MANY_LENGTHS = 32, 16
# A short or narrow box makes do with these.
_FEWEST_BINS, _FEWEST_LENGTHS = 4, 4
_LONGEST_SEGMENT = 2**16


@dataclass(frozen=True)
class Contents:
    """The results for a box, under the names that `code` gives them."""

    rms: xr.DataArray
    structure: xr.Dataset
    bin_width: float
    """The resolution of `rms` and `structure`, in Hz."""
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
        bad = f", bad_channels={view.shot.bad_channels!r}" if view.shot.bad_channels else ""
        opening = f"shot = intershot.open({escape_path(store)!r}{bad})"
        lines = ["import intershot", "", opening, *lines]
    return Contents(rms, structure, part.bin_width, fit, why_no_fit, "\n".join(lines))


def apart_from_others(around: Box, mode: Facts, modes: list[Facts]) -> Box:
    """Shrink the box around a mode of the report to its middle, if others run beside it there.

    The report gives only the ends and the mean of a path, so a bent one keeps its whole box.
    """
    middle, duration = sum(around.time) / 2, around.time[1] - around.time[0]

    def at_middle(it: Facts) -> float:
        times = it["t_start"], it["t_end"]
        return float(np.interp(middle, times, (it["frequency_start_hz"], it["frequency_end_hz"])))

    centre, sweep = at_middle(mode), abs(mode["frequency_end_hz"] - mode["frequency_start_hz"])
    beside = [
        at_middle(it) for it in modes if it is not mode and it["t_start"] < middle < it["t_end"]
    ]
    gaps = [abs(it - centre) for it in beside if around.band[0] < it < around.band[1]]
    if not gaps or mode["bandwidth_hz"]:
        return around
    reach = min(gaps) / 2
    if sweep > reach:  # The mode then crosses half of the box's band.
        duration *= reach / sweep
    is_straight = abs(mode["frequency_hz"] - centre) < reach / 2
    if not is_straight or 2 * reach * duration < _FEWEST_BINS * _FEWEST_LENGTHS:
        return around
    time = rounded(middle - duration / 2, middle + duration / 2)
    return Box(time, rounded(centre - reach, centre + reach))


def is_coherent(structure: xr.Dataset) -> xr.DataArray:
    """Tell which channels' phases mean something: their coherence is twice that of noise."""
    return structure["coherence"] > np.minimum(2 * structure["noise_level"], 0.9)


def _segment_length(view: View, box: Box) -> int | None:
    """Choose segments that resolve the box, or None where the run's own chunks will do.

    A line leaks two bins across the box's edges, so the bins are fine as long as that leaves
    enough segments for the coherence.
    """
    shot, own = view.shot, view.shot.segmenting.nfft
    lengths = [span.n_samples for span in selected_spans(view.narrowed(box.time))]
    band_share = max((box.band[1] - box.band[0]) / shot.sample_rate, 1e-9)

    def with_bins(count: int) -> float:
        return float(2 ** np.ceil(np.log2(count / band_share)))

    def fitting(count: int) -> float:
        """Return a length that fits this often into the box, and also between its gaps."""
        return float(2 ** np.floor(np.log2(max(8, min(sum(lengths) / count, max(lengths))))))

    fine = min(max(own, with_bins(_FINE_BINS)), fitting(_MANY_LENGTHS))
    coarse = min(with_bins(_FEWEST_BINS), fitting(_FEWEST_LENGTHS))
    nfft = int(min(max(fine, coarse), _LONGEST_SEGMENT))
    is_long = sum(lengths) >= _MANY_CHUNKS * shot.n_samples.max()
    is_costly = sum(lengths) * len(view.rows) > _MANY_VALUES
    return None if is_long and own >= (with_bins(2) if is_costly else nfft) else nfft
