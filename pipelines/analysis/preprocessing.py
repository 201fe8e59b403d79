"""The `[preprocess]` settings, turned into steps that filter or denoise one channel's chunk."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from intershot.kernels.signal.preprocessing import filter_both_ways, shrink_wavelets
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.config.preprocess import (
    MAX_ORDER,
    ButterworthConfig,
    IirConfig,
    PreprocessConfig,
    WaveletConfig,
)
from intershot.pipelines.core.errors import InputError, suggest

Step: TypeAlias = Callable[[Float64], Float64]

# For each family of IIR filter, the function in scipy.signal that finds the lowest order.
_ORDER_FUNCTIONS = {
    "butter": "buttord",
    "cheby1": "cheb1ord",
    "cheby2": "cheb2ord",
    "ellip": "ellipord",
}


def plan_steps(config: PreprocessConfig, sample_rate: float) -> tuple[Step, ...]:
    """Design the configured steps in their order, or raise an InputError if one cannot work."""
    steps: dict[str, Step] = {}
    if config.butterworth:
        steps["butterworth"] = _filter(_butterworth(config.butterworth, sample_rate / 2))
    if config.iir:
        steps["iir"] = _filter(_iir(config.iir, sample_rate / 2))
    if config.wavelet:
        steps["wavelet"] = _wavelet(config.wavelet)
    return tuple(steps[name] for name in config.steps)


def preprocess(signal: Float64, steps: Sequence[Step]) -> None:
    """Apply the steps to (channel, sample) in place.

    A flat channel stays flat, and one with a non-finite sample becomes all NaN.
    """
    if not steps:
        return
    for row in signal:
        if not np.isfinite(row).all():
            row[:] = np.nan
            continue
        is_flat = row.min() == row.max()
        for step in steps:
            row[:] = step(row)
        if is_flat:  # rounding has left noise
            row[:] = row[len(row) // 2]


def _filter(sections: Float64) -> Step:
    """Make a zero-phase step of second-order sections, if SciPy can find their initial state."""
    from scipy.signal import sosfilt_zi

    try:
        with np.errstate(all="raise", under="ignore"):
            sosfilt_zi(sections)
    except (np.linalg.LinAlgError, FloatingPointError, ValueError):
        raise InputError(
            "A filter in [preprocess] has an edge too near 0 Hz or the Nyquist frequency to work. "
            'Its frequencies are in Hz, unless it has units = "nyquist".'
        ) from None
    return partial(filter_both_ways, sections)


def _butterworth(config: ButterworthConfig, nyquist: float) -> Float64:
    from scipy.signal import butter

    cutoff = _nyquist_fractions(config.cutoff, config.units, nyquist, "butterworth.cutoff")
    return np.asarray(butter(config.order, cutoff, config.type, output="sos"))


def _iir(config: IirConfig, nyquist: float) -> Float64:
    """Design the second-order sections of the lowest order that meets both bands' limits."""
    from scipy import signal

    specification = (
        _nyquist_fractions(config.passband, config.units, nyquist, "iir.passband"),
        _nyquist_fractions(config.stopband, config.units, nyquist, "iir.stopband"),
        config.ripple_db,
        config.attenuation_db,
    )
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            order = getattr(signal, _ORDER_FUNCTIONS[config.family])(*specification)[0]
            if order > MAX_ORDER:
                raise ValueError(f"it would be of order {order}, and the limit is {MAX_ORDER}")
            return np.asarray(signal.iirdesign(*specification, ftype=config.family, output="sos"))
    except (ValueError, IndexError, ArithmeticError, RuntimeWarning) as error:
        raise InputError(
            f"No filter meets preprocess.iir ({str(error).rstrip('.')}). One band must lie inside "
            "the other, with room between their edges."
        ) from None


def _wavelet(config: WaveletConfig) -> Step:
    import pywt

    if config.name not in (known := pywt.wavelist(kind="discrete")):
        raise InputError(
            f"preprocess.wavelet.name '{config.name}' is none of PyWavelets' discrete wavelets."
            f"{suggest(config.name, known)}"
        )
    return partial(
        shrink_wavelets,
        wavelet=config.name,
        levels=config.levels,
        is_universal=config.method == "visushrink",
        mode=config.mode,
    )


def _nyquist_fractions(edges: Sequence[float], units: str, nyquist: float, key: str) -> Float64:
    """Convert a filter's edges to fractions of the Nyquist frequency. `key` names the setting."""
    fractions = np.array(edges) / (1 if units == "nyquist" else nyquist)
    if fractions.max() >= 1:
        limit = "1, the Nyquist frequency" if units == "nyquist" else f"{nyquist:g} Hz"
        raise InputError(f"preprocess.{key} reaches {edges[-1]:g}, and must stay below {limit}.")
    return np.asarray(fractions.squeeze())
