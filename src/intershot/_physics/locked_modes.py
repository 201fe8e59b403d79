"""The amplitude and toroidal phase of one n against time, from a ring of coils or saddle loops.

The signals are integrated if need be, averaged in steps of time, and freed of a baseline.
`toroidal_fit` then fits each step, and `rotation` finds the lock. docs/mode-numbers.md has more.
"""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from intershot._physics import labels
from intershot._physics.labels import about
from intershot._physics.rotation import Lock, find_lock, rotation_frequency, strongest_rotation
from intershot._physics.toroidal_fit import Design, Fitted, fit_ring, reversed_coils
from intershot._reader.samples import read_signal, seconds_to_samples, selected_spans, span_times
from intershot._reader.view import Times, View
from intershot.kernels.spec.arrays import Complex128, Float64, Indices
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import Span
from intershot.pipelines.readers.time_units import UNITS_PER_SECOND, plain_unit

# The finest steps resolve a rotation of 10 kHz, unless they would be more values than this.
_FINE_STEP_S, _MAX_VALUES = 1e-5, 2**23
_READ_VALUES = 2**21
# By default the baseline is this share of the time, from its start.
_FIRST_SHARE = 0.1
_MIN_BASELINE_STEPS = 4
# The coils of one ring differ by less than these in theta, in rad, and in R and z, in m.
_SAME_THETA, _SAME_PLACE = 0.1, 0.05
# The frequency is a mean over this share of the time, and needs an amplitude of so many errors.
_FREQUENCY_SHARE, _MIN_SIGNIFICANCE = 0.002, 3.0
_FIELD_OR_FLUX = re.compile(r"(?i)[kmun\u03bc]?(?:T|tesla|G|gauss|Wb|weber|V[ .*·]?s)")
_RATE = re.compile(r"(.+?)\s*(?:/\s*(\w+)|[ .*·](\w+?)(?:(?:\^|\*\*)?-1|⁻¹))")


@dataclass(frozen=True)
class _Record:
    """The coils' fields in steps of time, each with an arbitrary offset and drift."""

    fields: Float64
    """As (coil, step), with NaN where a coil is masked."""
    times: Float64
    step: float
    pieces: Indices
    """As (coil, step). A coil's offset holds while this number does, and is lost at a gap."""

    def between(self, spans: Float64) -> list[NDArray[np.bool_]]:
        return [(self.times >= start) & (self.times < end) for start, end in spans]

    def span_of(self, steps: slice) -> list[float]:
        return [self.times[steps][0] - self.step / 2, self.times[steps][-1] + self.step / 2]

    def less_baseline(self, spans: Float64, *, drift: bool) -> Float64:
        """Subtract each coil's mean or straight line in the spans. It is NaN if there is none.

        All lines go through the same steps if they can. Otherwise a field that all coils share
        would leave a different rest in each, and pass for a mode.
        """
        weights = np.zeros(len(self.times))
        for is_in in self.between(spans):
            # The taper keeps the broken turns at a span's ends from biasing the line.
            weights[is_in] = np.hanning(is_in.sum() + 2)[1:-1]
        used = np.flatnonzero(weights)
        if len(used) < _MIN_BASELINE_STEPS:
            raise InputError(
                f"The baseline must hold {_MIN_BASELINE_STEPS} steps of {self.step:g} s or more, "
                f"and has {len(used)}."
            )
        times, result = self.times - self.times[used].mean(), np.full(self.fields.shape, np.nan)
        is_same = np.array([it == np.bincount(it[used]).argmax() for it in self.pieces])
        is_good = (np.isfinite(self.fields) & is_same)[:, used]
        coils = np.flatnonzero(2 * is_good.sum(axis=1) >= len(used))
        for is_in in self.between(spans) if len(coils) else ():
            counts = is_good[np.ix_(coils, is_in[used])].sum(axis=1)
            coils = coils[2 * counts >= np.median(counts)]
        common = used[is_good[coils].all(axis=0)]
        is_enough = len(common) >= max(_MIN_BASELINE_STEPS, len(used) / 4)
        for coil in coils:
            good = common if is_enough else used[is_good[coil]]
            field = self.fields[coil]
            line = np.polyfit(times[good], field[good], int(drift), w=np.sqrt(weights[good]))
            result[coil] = np.where(is_same[coil], field - np.polyval(line, times), np.nan)
        return result


def one_ring(view: View, n: int) -> tuple[View, list[str]]:
    """Keep the largest ring of channels that can tell n, and name the others of their kind."""
    shot, diagnostic = view.shot, view.shot.diagnostic
    if diagnostic.phi is None or np.isnan(diagnostic.phi[view.rows]).all():
        raise InputError(
            f"This needs the channels' phi, which {shot.store.path} lacks. Analyse it again with "
            "the angles in source.geometry. `run` takes a store as its input."
        )
    rows = view.rows[np.isfinite(diagnostic.phi[view.rows])]
    units = np.array([shot.units_of(rows[[index]]) for index in range(len(rows))])
    is_near = units[:, np.newaxis] == units
    places = (
        [] if diagnostic.positions is None else [(it, _SAME_PLACE) for it in diagnostic.positions]
    )
    if diagnostic.theta is not None:
        places.append((np.exp(1j * diagnostic.theta), _SAME_THETA))
    for values, tolerance in places:
        is_unknown = np.isnan(values[rows])
        is_close = np.abs(values[rows, np.newaxis] - values[rows]) <= tolerance
        is_near &= is_close | np.outer(is_unknown, is_unknown)
    rings = sorted(dict.fromkeys(tuple(rows[it]) for it in is_near), key=len, reverse=True)
    for ring in map(np.array, rings):
        if Design.of(diagnostic.phi[ring], n):
            others = np.setdiff1d(rows[units == shot.units_of(ring)], ring)
            return replace(view, rows=ring), shot.channels[others].tolist()
    which = "The channels" if len(rings) == 1 else "The most channels at one poloidal position"
    raise _inseparable(which, diagnostic.phi[list(rings[0])], n)


def doubtful_units(view: View) -> str:
    """Word the signals' units if they leave open whether those are integrated, or return ""."""
    units = view.shot.units_of(view.rows)
    if _as_rate(units) or _FIELD_OR_FLUX.fullmatch(plain_unit(units)):
        return ""
    return "without units" if units == "1" else f"in {units}"


def locked_mode(
    view: View,
    n: int,
    baseline: Times,
    step: float | None,
    *,
    integrate: bool | None,
    drift: bool,
) -> xr.Dataset:
    """Fit n to the view's channels, which are one ring."""
    shot, rate = view.shot, view.shot.sample_rate
    assert shot.diagnostic.phi is not None
    phi, shown = shot.diagnostic.phi[view.rows], span_times(selected_spans(view), rate)
    given = shown if baseline is None else _baseline_spans(view, baseline)
    whole = min(shown.min(), given.min()), max(shown.max(), given.max())
    spans = selected_spans(replace(view, interval=whole))
    length, n_merged = _step_lengths(view, spans, step)
    units, per_second = _field_units(shot.units_of(view.rows), integrate)
    integrate = per_second is not None
    record = _read(view, spans, length, integrate=integrate)
    record.fields[:] *= per_second or 1

    quiet = _first_part(record) if baseline is None else given
    is_used = np.isfinite(record.less_baseline(quiet, drift=drift)).any(axis=1)
    if not Design.of(phi[is_used], n):
        raise _inseparable("The channels that are not masked in the baseline", phi[is_used], n)
    is_reversed = np.zeros(len(phi), bool)
    is_reversed[is_used] = reversed_coils(record.fields[is_used], phi[is_used], n)
    record.fields[is_reversed] *= -1
    (is_shown,) = record.between(np.array([[shown.min(), shown.max()]]))
    lock = _find_lock(record, is_shown, quiet, phi, n, drift=drift)
    if lock and baseline is None:
        quiet = _before_lock(record, lock, quiet)
        is_used = np.isfinite(record.less_baseline(quiet, drift=drift)).any(axis=1)
        if not Design.of(phi[is_used], n):  # Too many integrals have a gap between the spans.
            quiet = quiet[-1:]
    fields = record.less_baseline(quiet, drift=drift)

    steps = _merged_steps(record, is_shown, n_merged)
    fields, times = fields[:, steps].mean(axis=2), record.times[steps].mean(axis=1)
    fitted, duration = fit_ring(fields, phi, n), n_merged * record.step
    others = [
        fit_ring(record.less_baseline(half, drift=drift)[:, steps].mean(axis=2), phi, n).phasor
        for half in _halves(record, quiet)
    ]
    variables = _variables(fitted, others, duration, units)
    t_lock = record.times[lock.stop] if lock else np.nan
    variables |= {
        "t_lock": ((), t_lock, about("time at which the rotation stops", "s")),
        "used": ("channel", np.isfinite(fields).any(axis=1), about("fitted at some time")),
        "reversed": ("channel", is_reversed, about("wired the other way round")),
        "baseline": (("span", "end"), quiet, about("start and end of the baseline", "s")),
    }
    coordinates = labels.channel_coordinates(shot, view.rows, shown) | {
        "time": ("time", times, about("time", "s")),
        "n": ((), n, about("toroidal mode number")),
    }
    attributes = labels.provenance(replace(view, band=None), shown)
    return xr.Dataset(variables, coordinates, attributes | {"is_integrated": int(integrate)})


def _baseline_spans(view: View, baseline: Times) -> Float64:
    """Return the recorded parts of a user's span or list of spans, as (span, 2) in s."""
    try:
        return span_times(selected_spans(view.during(baseline)), view.shot.sample_rate)
    except InputError as error:
        raise InputError(f"Cannot use baseline={baseline!r:.80} as a time. {error}") from None


def _inseparable(which: str, phi: Float64, n: int) -> InputError:
    degrees = ", ".join(f"{it:.0f}" for it in np.unique(np.rad2deg(phi).round() % 360)[:12])
    lower = "an n = 0 field" if abs(n) == 1 else f"n = 0 to {abs(n) - 1}"
    return InputError(
        f"{which} ({len(phi)}{f', at phi = {degrees} degrees' if degrees else ''}) cannot tell "
        f"n = {n} from {lower}. That takes {2 * abs(n) + 1} or more, spread round the torus."
    )


def _as_rate(units: str) -> tuple[str, float] | None:
    """Split units such as G/ms into G and the 1000 ms in a second, if they are a rate."""
    rate = _RATE.fullmatch(units.strip("[] "))
    per_second = rate and UNITS_PER_SECOND.get(plain_unit(rate[2] or rate[3]))
    return (rate[1], per_second) if rate and per_second else None


def _field_units(units: str, integrate: bool | None) -> tuple[str, float | None]:
    """Return the field's units and, if it is an integral, the time's units in a second."""
    rate = _as_rate(units)
    if not (bool(rate) if integrate is None else integrate):
        return units, None
    return rate or ("s" if units == "1" else f"{units} s", 1.0)


def _step_lengths(view: View, spans: list[Span], step: float | None) -> tuple[int, int]:
    """Return the samples in a fine step, in which the lock is sought, and their count in `step`."""
    n_values = len(view.rows) * sum(span.n_samples for span in spans)
    least = math.ceil(n_values / _MAX_VALUES)
    fine = max(least, round(_FINE_STEP_S * view.shot.sample_rate))
    if step is None:
        return fine, 1
    if (wanted := seconds_to_samples(step, view.shot, "step")) < least:
        raise InputError(
            f"That would be too many steps. Give a shorter time, or a step of at least "
            f"{least / view.shot.sample_rate:g} s."
        )
    lengths = range(min(fine, wanted), 0, -1)
    length = min((it for it in lengths if 2 * it >= lengths[0]), key=lambda it: wanted % it)
    return length, round(wanted / length)


def _read(view: View, spans: list[Span], length: int, *, integrate: bool) -> _Record:
    """Average the raw signals, or their integrals, over steps of `length` samples."""
    shot, rows, rate = view.shot, view.rows, view.shot.sample_rate
    block = length * max(1, _READ_VALUES // (length * len(rows)))
    times: list[Float64] = []
    means, starts = [], []
    total = np.zeros((len(rows), 1))
    for span in spans:
        starts.append(sum(it.size for it in times))
        end = span.n_samples // length * length
        for first in range(0, end, block):
            part = span.part(first, min(first + block, end), rate)
            values = read_signal(shot, rows, part, raw=True)
            if integrate:
                sums = total + np.nancumsum(values, axis=1)
                # Half of the last sample makes this the trapezoidal rule, which adds no phase.
                values, total = (sums - values / 2) / rate, sums[:, -1:]
            means.append(values.reshape(len(rows), -1, length).mean(axis=2))
            centres = np.arange(0, part.n_samples, length) + (length - 1) / 2
            times.append(part.t_start + centres / rate)
    if not means:
        raise InputError(f"The time is shorter than one step of {length / rate:g} s.")
    fields = np.hstack(means)
    if (gain := shot.diagnostic.gain) is not None:
        fields /= gain[rows, np.newaxis]
    is_break = np.zeros(fields.shape, bool)
    if integrate:
        is_break = np.isnan(fields)
        is_break[:, [it for it in starts if it < fields.shape[1]]] = True
    return _Record(fields, np.concatenate(times), length / rate, np.cumsum(is_break, axis=1))


def _first_part(record: _Record) -> Float64:
    """Return the default baseline: the start of the time in which most coils are sound."""
    n_sound = np.isfinite(record.fields).sum(axis=0)
    steps = np.flatnonzero(2 * n_sound >= n_sound.max())
    count = max(_MIN_BASELINE_STEPS, round(_FIRST_SHARE * len(steps)))
    return np.array([record.span_of(slice(steps[0], steps[0] + count))])


def _find_lock(
    record: _Record,
    is_shown: NDArray[np.bool_],
    quiet: Float64,
    phi: Float64,
    n: int,
    *,
    drift: bool,
) -> Lock | None:
    """Find when the strongest rotation stops. Its own centre is the zero, and not the baseline."""
    fields = np.where(is_shown, record.less_baseline(quiet, drift=drift), np.nan)
    if (rotation := strongest_rotation(fit_ring(fields, phi, n).phasor)) is None:
        return None
    centred = replace(record, fields=fields).less_baseline(
        np.array([record.span_of(rotation)]), drift=False
    )
    fitted = fit_ring(centred, phi, n)
    errors = fitted.residual * np.sqrt(np.trace(fitted.covariance, axis1=1, axis2=2) / 2)
    return find_lock(fitted.phasor, np.nan_to_num(errors), rotation)


def _before_lock(record: _Record, lock: Lock, first_part: Float64) -> Float64:
    """Return the second half of the rotation, with the first part if that is short for a drift."""
    start, end = record.span_of(slice((lock.start + lock.last_turns) // 2, lock.last_turns))
    if end - start >= record.times[-1] - end or start < first_part.max():
        return np.array([[start, end]])
    return np.vstack([first_part, [start, end]])


def _halves(record: _Record, spans: Float64) -> list[Float64]:
    """Return the spans' first halves and their second halves, unless those are too short."""
    start, end = spans.T
    halves = [np.column_stack(it) for it in ((start, (start + end) / 2), ((start + end) / 2, end))]
    counts = [np.any(record.between(half), axis=0).sum() for half in halves]
    return halves if min(counts) >= _MIN_BASELINE_STEPS else []


def _merged_steps(record: _Record, is_shown: NDArray[np.bool_], count: int) -> Indices:
    """Group the fine steps that are shown, as (step, count), so that no group spans a gap."""
    shown = np.flatnonzero(is_shown)
    runs = np.split(shown, np.flatnonzero(np.diff(record.times[shown]) > 1.5 * record.step) + 1)
    steps = np.vstack([run[: len(run) // count * count].reshape(-1, count) for run in runs])
    if not len(steps):
        raise InputError(f"The time is shorter than one step of {count * record.step:g} s.")
    return steps


def _variables(fitted: Fitted, others: list[Complex128], step: float, units: str) -> dict[str, Any]:
    """Label the fit. `others` are the phasors that each half of the baseline would give."""
    amplitude, phase = np.abs(fitted.phasor), np.angle(fitted.phasor)
    along, across = (
        fitted.residual * np.sqrt(np.einsum("it,tij,jt->t", unit, fitted.covariance, unit))
        for unit in np.array([[np.cos(phase), np.sin(phase)], [-np.sin(phase), np.cos(phase)]])
    )
    if others:
        # The coils' scatter cannot show a field of this n in the baseline, but its halves can.
        shifts = np.nan_to_num((np.array(others) - fitted.phasor) * np.exp(-1j * phase)) / 2
        along = np.maximum(along, np.sqrt(np.mean(shifts.real**2, axis=0)))
        across = np.maximum(across, np.sqrt(np.mean(shifts.imag**2, axis=0)))
    # A phase that is not known at all has an error of pi.
    phase_error = np.pi * across / np.maximum(np.pi * amplitude, np.maximum(across, 1e-300))
    width = 1 + 2 * round(_FREQUENCY_SHARE * len(phase) / 2)
    is_noise = amplitude < _MIN_SIGNIFICANCE * along
    frequency = rotation_frequency(np.where(is_noise, np.nan, fitted.phasor), step, width)
    return {
        "amplitude": ("time", amplitude, about("amplitude", units)),
        "amplitude_error": ("time", along, about("standard error of the amplitude", units)),
        "phase": ("time", phase, about("toroidal phase", "rad")),
        "phase_error": ("time", phase_error, about("standard error of the phase", "rad")),
        "frequency": ("time", frequency, about("frequency", "Hz")),
        "offset": ("time", fitted.offset, about("n = 0 field", units)),
        "residual": ("time", fitted.residual, about("scatter of the coils about the fit", units)),
    }
