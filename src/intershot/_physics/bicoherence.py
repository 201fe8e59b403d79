"""Measures three-wave coupling by the bicoherence, normalised as by Kim and Powers (1979)."""

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.labels import about
from intershot._reader.raw_spectra import transforms
from intershot._reader.samples import selected_spans, span_times
from intershot._reader.segments import n_independent
from intershot._reader.view import View
from intershot.kernels.spec.significance import coherence_level
from intershot.pipelines.core.errors import InputError

_MAX_CELLS = 2 * 10**7


def bicoherence(view: View, ref: int, cmp: int) -> xr.Dataset:
    """Return the squared bicoherence and the biphase over (f1, f2), with f1 in the view's band.

    With X and Y the STFTs of `ref` and `cmp`, and E the mean over the segments, the square is
    |E[X(f1) X(f2) conj(Y(f1 + f2))]|^2 / (E[|X(f1) X(f2)|^2] E[|Y(f1 + f2)|^2]).
    """
    from intershot.kernels.signal.bicoherence import add_triples

    shot, bins = view.shot, view.bins
    whole = view.narrowed(band=(0, None))  # f2 and f1 + f2 reach outside the band
    f1, f2 = np.array(bins), np.arange(1 - bins.stop, bins.stop)
    if len(f1) * len(f2) > _MAX_CELLS:
        raise InputError(f"That is over {_MAX_CELLS:,} frequency pairs. Lower nfft, or the band.")
    bispectrum = np.zeros((len(f1), len(f2)), complex)
    pair_power = np.zeros((len(f1), len(f2)))
    cmp_power = np.zeros(len(whole.bins))
    is_used, scale = [], 0.0
    for _, spectra in transforms(whole, np.array([ref, cmp])):
        is_unmasked = np.isfinite(spectra[..., 0]).all(axis=0)
        spectra = spectra[:, is_unmasked]
        # The result holds sixth powers, which in some units would overflow without a scale.
        scale = scale or float(np.abs(spectra).max(initial=0))
        x, y = np.ascontiguousarray(spectra / (scale or 1))
        add_triples(x, y, bins.start, bispectrum, pair_power)
        cmp_power += np.sum(np.abs(y) ** 2, axis=0)
        is_used.append(is_unmasked)

    bound = pair_power * cmp_power[np.clip(f1[:, None] + f2, 0, len(cmp_power) - 1)]
    bound[:, f2 == 0] = 0
    squared = np.abs(bispectrum) ** 2 / np.where(bound > 0, bound, np.nan)
    biphase = np.where(bound > 0, np.angle(bispectrum), np.nan)
    # The overlap of segments correlates triple products less than it does powers, so a level
    # that is meant for powers errs on the safe side.
    level = coherence_level(n_independent(view, np.concatenate(is_used)), 0.05) ** 2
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
        labels.provenance(view, span_times(selected_spans(view), shot.sample_rate)),
    )
