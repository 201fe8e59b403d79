"""Three-wave coupling, normalised as by Kim and Powers (1979)."""

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.labels import about
from intershot._reader.raw_spectra import transforms
from intershot._reader.samples import span_times, stretches
from intershot._reader.view import View
from intershot.kernels.spec.significance import coherence_level
from intershot.pipelines.core.errors import InputError

_MAX_CELLS = 2 * 10**7


def bicoherence(view: View, ref: int, cmp: int) -> xr.Dataset:
    from intershot.kernels.signal.bicoherence import add_triples

    shot, bins, whole = view.shot, view.bins, view.narrowed(band=(0, None))
    f1, f2 = np.array(bins), np.arange(1 - bins.stop, bins.stop)
    if len(f1) * len(f2) > _MAX_CELLS:
        raise InputError(f"That is over {_MAX_CELLS:,} frequency pairs. Lower nfft, or the band.")
    bispectrum, pair_power = np.zeros((len(f1), len(f2)), complex), np.zeros((len(f1), len(f2)))
    sum_power, n_segments, scale = np.zeros(len(whole.bins)), 0, 0.0
    for _, spectra in transforms(whole, np.array([ref, cmp])):
        spectra = spectra[:, np.isfinite(spectra[..., 0]).all(axis=0)]
        # Sixth powers of some units would overflow.
        scale = scale or float(np.abs(spectra).max(initial=0))
        x, y = np.ascontiguousarray(spectra / (scale or 1))
        add_triples(x, y, bins.start, bispectrum, pair_power)
        sum_power += np.sum(np.abs(y) ** 2, axis=0)
        n_segments += len(y)

    bound = pair_power * sum_power[np.clip(f1[:, None] + f2, 0, len(sum_power) - 1)]
    bound[:, f2 == 0] = 0
    squared = np.abs(bispectrum) ** 2 / np.where(bound > 0, bound, np.nan)
    biphase = np.where(bound > 0, np.angle(bispectrum), np.nan)
    # Cubes of overlapping segments are less alike than squares, so this errs on the safe side.
    level = coherence_level(view.segmenting.n_independent(n_segments), 0.05) ** 2
    plane = ("f1", "f2")
    return xr.Dataset(
        {
            "squared_bicoherence": (plane, squared, about("squared bicoherence")),
            "biphase": (plane, biphase, about("biphase", "rad")),
            "significance_level": ((), level, about("95 % level of noise")),
        },
        labels.pair_names(shot, ref, cmp)
        | {
            "f1": ("f1", f1 * view.bin_width, about("first frequency", "Hz")),
            "f2": ("f2", f2 * view.bin_width, about("second frequency", "Hz")),
        },
        labels.provenance(view, span_times(stretches(view), shot.sample_rate)),
    )
