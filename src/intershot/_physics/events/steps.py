"""Judge whether a jump in level is an event, and whether it is a crash with an inversion radius."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage
from numpy.typing import NDArray

from intershot._physics.events.bins import Bins
from intershot._physics.events.candidates import (
    DEVIATION_OVER_MAD,
    SEEN,
    SIGNIFICANT,
    Candidate,
    channels_that_see,
    jumps,
)
from intershot._physics.events.event import Event
from intershot.kernels.spec.arrays import Float64

# The slowest crashes and ELMs take about this long.
_SLOWEST_JUMP_S = 2e-3
# A level must last for twice this time, which a spike does not.
_SHORTEST_LEVEL_S = 1e-4
# The spans on each side in which an oscillation is looked for.
_CALM_SPANS_S = (1.25e-3, 2.5e-3, 5e-3, 1e-2, 2e-2)
# A sine that is switched off jumps by at most 1.4 times its RMS, and a sawtooth by 3.5 times.
_JUMP_OVER_RMS = 2.2
# An event has no like within this many of its own lengths, while a mode's swing has several.
_NEARBY = 8
_RECOVERY_S = 0.1
# Where the level's RMS is this many jumps, its coming back says nothing about the jump.
_WILDEST = 2.0
# The times over which a crash's levels are averaged. The longer ones see through a slow precursor.
_CRASH_WINDOWS_S = (2.5e-4, 5e-4, 1e-3, 2e-3)
# The core stays cold for longer than this, while a pulse in a coil is over by then.
_CRASH_LASTS_S = 5e-4
# A channel's noise is measured over this many windows on each side.
_FLANK_WINDOWS = 24
# If no more channels than this see a jump, one of them alone may show the inversion.
_FEW_CHANNELS = 8
# After a thermal quench, most channels have less than this share of their level.
_COLLAPSE = 0.5
# It takes several bins, none of which has this share of the fall. A step has half in one at least.
_SUDDEN = 0.48
# A variance needs this many bins.
_FEWEST_BINS = 8


class _Jump(NamedTuple):
    """The bins from `start` up to `stop` lie between the old level and the new one."""

    start: int
    stop: int


def find_steps(bins: Bins, radii: Float64, bursts: list[Event]) -> list[Event]:
    """Return the jumps in level, clearest first: crashes, and bursts if they have no inversion.

    `bursts` are the stretch's broadband bursts, whose swings must not be taken for crashes.
    """
    events = []
    is_taken = np.zeros(bins.n_bins, bool)
    spans = np.reshape([(b.start, b.start + b.duration) for b in bursts], (-1, 2)) / bins.seconds
    for candidate in jumps(bins):
        scale, centre = candidate.scale, candidate.centre
        if is_taken[max(centre - 2 * scale, 0) : centre + 2 * scale].any():
            continue
        offset, trace = _common_trace(bins, candidate)
        window = max(scale, bins.count(_SHORTEST_LEVEL_S))
        jump = _fit_jump(trace, centre - offset, window)
        if jump is None or (jump.stop - jump.start) * bins.seconds > _SLOWEST_JUMP_S:
            continue
        size = _lasting_size(trace, jump, window)
        if size <= 0 or _oscillates(bins, trace / size, jump, window):
            continue
        start, stop = offset + jump.start, offset + jump.stop
        if _is_locking(bins, candidate, _Jump(start, stop), window):
            continue
        # Within a burst the level is all over the place, so a crash must show across all of it.
        span = _Jump(start, stop + bins.count(_CRASH_LASTS_S))
        around = spans[(spans[:, 0] <= stop) & (2 * spans[:, 1] - spans[:, 0] >= start)]
        if len(around):
            span = _Jump(min(span.start, int(around.min())), max(span.stop, int(around.max())))
        crash = _measure_crash(bins, _Jump(start, stop), span, radii)
        if crash is None and _is_collapse(bins, candidate, _Jump(start, stop), window):
            crash = candidate.contrast.astype(np.float64), math.nan
        if crash is None and not _is_undone(trace / size, jump, window):
            continue
        margin = bins.count(_CRASH_LASTS_S)
        is_taken[max(start - margin, 0) : stop + margin] = True
        contrast, radius = crash or (candidate.contrast, math.nan)
        events.append(
            Event(
                time=(start + stop) / 2 * bins.seconds,
                duration=max(stop - start, 1) * bins.seconds,
                kind="burst" if crash is None else "crash",
                channels=tuple(channels_that_see(contrast).tolist()),
                inversion_radius=radius,
                start=start * bins.seconds,
            )
        )
    return events


def _common_trace(bins: Bins, candidate: Candidate) -> tuple[int, Float64]:
    """Add up the clearest channels so that the jump goes up. Return the first bin, and the sum."""
    centre, scale, reach = candidate.centre, candidate.scale, bins.count(_RECOVERY_S)
    offset = max(centre - max(reach, 8 * scale), 0)
    levels = bins.level[candidate.leading, offset : centre + max(reach, 8 * scale)]
    first = centre - offset - scale // 2
    before = levels[:, first - scale : first].mean(axis=1, dtype=np.float64)
    after = levels[:, first + scale : first + 2 * scale].mean(axis=1, dtype=np.float64)
    contrast = candidate.contrast[candidate.leading]
    # Each channel is scaled to a jump of 1, and then weighted by the inverse of its variance.
    sizes = np.where(after == before, np.inf, abs(after - before))
    weights = contrast * abs(contrast) / sizes
    return offset, weights @ (levels - before[:, None])


def _fit_jump(trace: Float64, centre: int, window: int) -> _Jump | None:
    """Fit two straight lines that a ramp joins, and return the ramp."""
    first, end = max(centre - 4 * window, 0), min(centre + 4 * window + 1, len(trace))
    step = max(1, window // 8)
    middles = np.arange(centre - 3 * window // 2, centre + 3 * window // 2 + 2, step)
    lengths = np.unique(np.rint(window * np.array([0, 0.12, 0.25, 0.5, 1, 1.5, 2, 3, 4])))
    starts = (middles[:, None] - lengths // 2).ravel()
    stops = starts + np.tile(lengths, len(middles))
    has_sides = (starts >= first + 2) & (stops <= end - 2)
    if not has_sides.any():
        return None
    starts, stops = starts[has_sides, None], stops[has_sides, None]
    time = np.arange(first, end) + 0.5
    ramp = np.clip((time - starts) / np.maximum(stops - starts, 0.5), 0, 1)
    before, after = np.minimum(time - starts, 0) / window, np.maximum(time - stops, 0) / window
    terms = np.stack([ramp, 1 - ramp, before, after], axis=1)
    projections = terms @ trace[first:end]
    fits = np.linalg.solve(terms @ terms.transpose(0, 2, 1), projections[..., None])[..., 0]
    explained = np.where(fits[:, 0] > fits[:, 1], (fits * projections).sum(axis=1), -np.inf)
    best = np.argmax(explained)
    return _Jump(int(starts[best, 0]), int(stops[best, 0])) if explained[best] > 0 else None


def _lasting_size(trace: Float64, jump: _Jump, window: int) -> float:
    """Return the size of the jump, or 0 unless each level lasts for two windows."""
    if jump.start < 2 * window or jump.stop + 2 * window > len(trace):
        return 0.0
    earlier, before = trace[jump.start - 2 * window : jump.start].reshape(2, -1).mean(axis=1)
    after, later = trace[jump.stop : jump.stop + 2 * window].reshape(2, -1).mean(axis=1)
    size = float(after - before)
    return size if min(later - before, after - earlier, later - earlier) > size / 3 else 0.0


def _oscillates(bins: Bins, trace: Float64, jump: _Jump, window: int) -> bool:
    """Tell whether a jump of 1 is a swing of a mode, or its abrupt start or end."""
    length = jump.stop - jump.start
    # Both sides run away from the jump, and are turned so that it still goes up.
    for side in (-trace[: jump.start][::-1], trace[jump.stop :]):
        side = side[: max(bins.count(_CALM_SPANS_S[-1]), 10 * (window + length))]
        total = np.concatenate([[0], np.cumsum(side)])
        smooth = (total[window:] - total[:-window]) / window
        near, lag = smooth[: _NEARBY * max(window, length)], window + length
        if (near[lag:] - near[:-lag]).max(initial=0) > 0.5:
            return True
        for span in _CALM_SPANS_S:
            part = smooth[: bins.count(span)]
            if len(part) > 2 and _fit_line(part)[1] * _JUMP_OVER_RMS > 1:
                return True
    return False


def _is_locking(bins: Bins, candidate: Candidate, jump: _Jump, window: int) -> bool:
    """Tell whether a mode merely stops or starts to turn, and so leaves its mean level.

    It then rests within its own swing. After a precursor, some channels jump beyond theirs.
    """
    levels, inner, rows = bins.level, bins.variance, candidate.leading
    short = max(2 * window, _FEWEST_BINS)
    after = slice(jump.stop, jump.stop + short)
    new = levels[rows, jump.stop : jump.stop + window].mean(axis=1)
    # The variance between the bins is taken about a line, since a heat pulse decays.
    new_variance = _fit_line(levels[rows, after])[1] ** 2 + inner[rows, after].mean(axis=1)
    # A mode that slows has its last swing in the short span, and several in the long one.
    for span in (short, _NEARBY * (window + jump.stop - jump.start)):
        before = slice(max(jump.start - span, 0), jump.start)
        old, rms = _fit_line(levels[rows, before])
        swing = np.sqrt(abs(rms**2 + inner[rows, before].mean(axis=1) - new_variance))
        if np.count_nonzero(abs(new - old) > _JUMP_OVER_RMS * swing) < 2:
            return True
    return False


def _fit_line(values: NDArray[Any]) -> tuple[Float64, Float64]:
    """Fit a line along the last axis, and return its last value and the RMS about it."""
    time = np.arange(values.shape[-1]) - (values.shape[-1] - 1) / 2
    centred = values - (mean := values.mean(axis=-1, dtype=np.float64))[..., None]
    slope = centred @ time / (time @ time)
    return mean + slope * time[-1], np.std(centred - slope[..., None] * time, axis=-1)


def _is_collapse(bins: Bins, candidate: Candidate, jump: _Jump, window: int) -> bool:
    """Tell whether most channels lose much of their level, as in a thermal quench.

    A change of gain is over within one bin, and a dropout leaves no noise.
    """
    before = bins.level[:, jump.start - window : jump.start].mean(axis=1) + bins.origins
    later = slice(jump.stop + window, jump.stop + 2 * window)
    after = bins.level[:, later].mean(axis=1) + bins.origins
    has_fallen = (candidate.contrast <= -SEEN) & (after >= 0) & (after < _COLLAPSE * before)
    is_alive = bins.roughness[:, later].mean(axis=1) > 0
    if np.mean(has_fallen & is_alive) <= 0.5:
        return False
    total = bins.level[has_fallen, jump.start - window : later.start].sum(axis=0)
    return bool(-np.diff(total).min() < _SUDDEN * np.ptp(total))


def _is_undone(trace: Float64, jump: _Jump, window: int) -> bool:
    """Tell whether a jump of 1 was built up before or decays after, unlike a change of gain."""
    for side in (-trace[: jump.start][::-1], trace[jump.stop :]):
        smooth = scipy.ndimage.uniform_filter1d(side, 4 * window)
        if side[:window].mean() - smooth.min() > 0.5 and _fit_line(smooth)[1] < _WILDEST:
            return True
    return False


def _measure_crash(
    bins: Bins, jump: _Jump, span: _Jump, radii: Float64
) -> tuple[Float64, float] | None:
    """Return each channel's contrast and the inversion radius, or None if it is no crash."""
    best, clearest = None, SEEN
    for window in sorted({bins.count(seconds) for seconds in _CRASH_WINDOWS_S}):
        if (measured := _channel_jumps(bins, jump, window)) is None:
            break
        sizes, contrast = measured
        clarity = min(_evidence(contrast), _evidence(-contrast))
        if clarity > clearest:
            best, clearest = (sizes, contrast, window), clarity
    if best is None:
        return None
    sizes, contrast, window = best
    if not _stays_down(bins, span, window, sizes, contrast):
        return None
    radius = _inversion_radius(sizes, contrast, radii)
    return None if radius is None else (contrast, radius)


def _evidence(contrast: Float64) -> float:
    """Return the contrast of the second channel that rises, or less of the first if it is alone."""
    second, first = np.sort(contrast)[-2:]
    # Among many channels that see a jump, one of the other sign is more likely to be faulty.
    if len(channels_that_see(contrast)) > _FEW_CHANNELS:
        return float(second)
    return float(max(second, first * SEEN / SIGNIFICANT))


def _channel_jumps(bins: Bins, jump: _Jump, window: int) -> tuple[Float64, Float64] | None:
    """Return each channel's jump between the windows on each side, and its contrast."""
    gap, reach = jump.stop - jump.start, _FLANK_WINDOWS * window
    if jump.start < window or jump.stop + window >= bins.n_bins:
        return None
    offset = max(jump.start - reach, 0)
    levels = bins.level[:, offset : jump.stop + reach].astype(np.float64)
    # A taper lets through less of a precursor than a plain mean does.
    taper = np.sin(np.pi * (np.arange(window) + 0.5) / window)
    own, lag = jump.start - window - offset, window + gap
    stride = max(1, window // 2)
    starts = np.arange(own % stride, levels.shape[1] - window - lag + 1, stride)
    windows = np.lib.stride_tricks.sliding_window_view(levels, window, axis=1)
    changes = (windows[:, starts + lag] - windows[:, starts]) @ (taper / taper.sum())
    flanks = [changes[:, starts <= own - lag], changes[:, starts >= own + lag]]
    if min(flank.shape[1] for flank in flanks) < _FLANK_WINDOWS // 2:
        flanks = [np.hstack(flanks)]
    if flanks[0].shape[1] < _FLANK_WINDOWS // 2:
        return None
    trend = np.median(np.hstack(flanks), axis=1)
    scatter = np.max([np.median(abs(flank - trend[:, None]), axis=1) for flank in flanks], axis=0)
    sizes = changes[:, own // stride] - trend
    # A burst's own noise moves the mean too. White noise has a sixth of its roughness as variance.
    during = slice(jump.stop + 1, jump.stop + 1 + max(window, _FEWEST_BINS))
    noise = np.sqrt(bins.roughness[:, during].mean(axis=1) / (6 * window * bins.width))
    deviation = np.maximum(DEVIATION_OVER_MAD * scatter, noise)
    return sizes, sizes / np.where(scatter > 0, deviation, np.inf)


def _stays_down(bins: Bins, span: _Jump, window: int, sizes: Float64, contrast: Float64) -> bool:
    """Tell whether most of the falling channels keep a third of their fall across `span`."""
    falling = contrast <= -SEEN
    later = _channel_jumps(bins, span, window)
    return later is not None and bool(np.median(later[0][falling] / sizes[falling]) > 1 / 3)


def _inversion_radius(sizes: Float64, contrast: Float64, radii: Float64) -> float | None:
    """Return the R at which the fall turns into a rise, or NaN if too few radii are known.

    A crash cools one range of R, and heats what lies on either side. If both sides are seen, the
    outer one is returned. None means that the rises are not outside the fall, as with a reversed
    channel.
    """
    seen = np.flatnonzero(np.isfinite(radii) & (abs(contrast) >= SEEN))
    seen = seen[np.argsort(radii[seen], kind="stable")]
    falls = contrast[seen] < 0
    if falls.all() or not falls.any() or radii[seen[0]] == radii[seen[-1]]:
        return math.nan
    # The range in which falling channels outnumber rising ones by the most is the core.
    lead = np.concatenate([[0], np.cumsum(np.where(falls, 1, -1))])
    stop = int(np.argmax(lead - np.minimum.accumulate(lead)))
    start = int(np.argmin(lead[:stop]))
    n_inside, n_outside = np.sum(~falls[:start]), np.sum(~falls[stop:])
    if n_inside + n_outside == 0:
        return None
    outward = 2 * n_outside >= n_inside
    low, high = seen[stop - 1 : stop + 1] if outward else seen[start - 1 : start + 1]
    # The channels in between see too little to count alone, but they show where zero is crossed.
    between = np.flatnonzero((radii >= radii[low]) & (radii <= radii[high]) & (contrast != 0))
    if radii[low] == radii[high]:
        return float(radii[low])
    slope, intercept = np.polyfit(radii[between], sizes[between], 1)
    if slope * sizes[high] <= 0:
        return float(radii[low] + radii[high]) / 2
    return float(np.clip(-intercept / slope, radii[low], radii[high]))
