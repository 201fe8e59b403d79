"""Chooses what each spectrogram of the page shows: its time, band, window and channels."""

import math
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np
import xarray as xr

from intershot._report.groups import Facts, Group, duration, main_families
from intershot._report.quantities import listed

# A mode gets a panel of its own if it keeps below this share of the first panel's top...
_LOW_SHARE = 1 / 5
# ...or lasts for less than this share of its time.
_BRIEF_SHARE = 1 / 12
# Without modes, a second panel shows this share of the frequencies.
_BLIND_SHARE = 1 / 16
# The whole record is shown if the activity, with these margins, fills half of it.
_MARGIN = 0.15
_MOST_CHANNELS, _MOST_VALUES = 6, 15_000_000
_FEWEST_BINS, _MOST_BINS, _FEWEST_SAMPLES = 24, 240, 16


@dataclass(frozen=True)
class Frame:
    title: str
    time: tuple[float, float]
    band: tuple[float, float]
    window: float
    """The length of a segment, in s."""
    channels: list[int]
    """These are indices along the modes' `channel`."""
    filled_bands: list[tuple[float, float]]
    """Lasting modes fill these bands, which therefore say nothing of the background."""


def choose_frames(facts: Facts, modes: xr.Dataset, groups: list[Group]) -> list[Frame]:
    """Frame the labelled groups and the events, and add close-ups of what that shows poorly."""
    record, nyquist = tuple(facts["time_range"]), facts["sample_rate"] / 2
    shown = [group for group in groups if group.label]
    main = [group for group in shown if group.is_main]

    def frame(
        title: str, time: tuple[float, float], band: tuple[float, float], subjects: list[Facts]
    ) -> Frame:
        n_samples = (time[1] - time[0]) * facts["sample_rate"]
        count = int(np.clip(_MOST_VALUES // n_samples, 2, _MOST_CHANNELS))
        window = max(_window(time, band, subjects), _FEWEST_SAMPLES / facts["sample_rate"])
        # A mode of a few cycles is blurred so much that it needs more room above it.
        band = band[0], min(nyquist, max(band[1], band[0] + _FEWEST_BINS / 2 / window))
        channels = _best_channels(modes, subjects)[:count]
        return Frame(title, time, band, window, channels, _filled_bands(shown, time, window))

    if not shown:
        frames = [frame("", record, (0, nyquist), [])]
        if (record[1] - record[0]) * nyquist * _BLIND_SHARE > _FEWEST_BINS**2:
            frames.append(frame("Low frequencies", record, (0, nyquist * _BLIND_SHARE), []))
        return frames

    time = _time(shown, [event["time"] for event in facts["events"]], record)
    top = min(nyquist, _top(modes, [it for each in shown for it in each.members + each.harmonics]))
    low = [it for it in shown if _top(modes, it.members) < _LOW_SHARE * top]
    # Main modes choose the channels and the window, unless a panel has none.
    high = [it for it in main if it not in low] or [it for it in shown if it not in low] or main
    frames = [frame("", time, (0, top), [group.lead for group in high])]
    if low_leads := [group.lead for group in low if group.is_main]:
        low_top = _top(modes, [it for group in low for it in group.members + group.harmonics])
        low_band = 0, min(low_top, _LOW_SHARE * top)
        frames.append(frame("Low frequencies", time, low_band, low_leads))
    if crowded := [family for family in main_families(groups) if len(family) > 1]:
        lines = [group.lead for group in crowded[0]]
        paths = modes["path_frequency"].to_numpy()[[mode["index"] for mode in lines]]
        margin = 0.3 * float(np.ptp(paths))
        close = max(0, float(paths.min()) - margin), min(nyquist, float(paths.max()) + margin)
        if close[1] - close[0] < _LOW_SHARE * top:
            title = f"Close-up of {listed([group.label for group in crowded[0]], len(lines))}"
            frames.append(frame(title, time, close, lines))
    if brief := [it for it in main if duration(it.lead) < _BRIEF_SHARE * (time[1] - time[0])]:
        lead, life = brief[0].lead, duration(brief[0].lead)
        around = max(record[0], lead["t_start"] - life), min(record[1], lead["t_end"] + life)
        own = [lead, *(it for it in brief[0].harmonics if it["harmonic_of"] == lead["index"])]
        band = 0, min(nyquist, 1.3 * _top(modes, own))
        frames.append(frame(f"Close-up of {brief[0].label}", around, band, [lead]))
    return frames


def _time(
    groups: list[Group], events: list[float], record: tuple[float, float]
) -> tuple[float, float]:
    times = [*events, *(group.start for group in groups), *(group.end for group in groups)]
    margin = _MARGIN * (max(times) - min(times))
    start, end = max(record[0], min(times) - margin), min(record[1], max(times) + margin)
    return record if 2 * (end - start) > record[1] - record[0] else (start, end)


def _top(modes: xr.Dataset, members: list[Facts]) -> float:
    """Return a frequency that leaves some room above these modes' paths."""
    paths = modes["path_frequency"].to_numpy()[[mode["index"] for mode in members]]
    widths = np.array([[mode["bandwidth_hz"] or 0] for mode in members])
    return 1.25 * float((paths + widths).max())


def _window(time: tuple[float, float], band: tuple[float, float], subjects: list[Facts]) -> float:
    """Return a window that blurs the picture equally both ways, unless the modes are brief."""
    length, width = time[1] - time[0], band[1] - band[0]
    window = min(1.1 * math.sqrt(length / width), _MOST_BINS / width)
    if subjects:
        window = min(window, geometric_mean(map(_longest_window, subjects)))
    return min(max(window, _FEWEST_BINS / width), length / 4)


def _longest_window(mode: Facts) -> float:
    """Return the longest window in which a mode neither sweeps across many bins nor is diluted."""
    sweep = abs(mode["frequency_end_hz"] - mode["frequency_start_hz"])
    return duration(mode) * min(0.7, 2 / math.sqrt(1 + sweep * duration(mode)))


def _filled_bands(
    groups: list[Group], time: tuple[float, float], window: float
) -> list[tuple[float, float]]:
    """Return the band of each mode that keeps its frequency for a third of this time or more."""
    bands = []
    for group in groups:
        spans = [min(it["t_end"], time[1]) - max(it["t_start"], time[0]) for it in group.members]
        is_lasting = 3 * sum(max(0, span) for span in spans) > time[1] - time[0]
        if is_lasting and group.behaviour in ("steady", "broad"):
            centre = group.lead["frequency_hz"]
            reach = (group.lead["bandwidth_hz"] or 0) + 2 / window
            bands.append((centre - reach, centre + reach))
    return bands


def _best_channels(modes: xr.Dataset, subjects: list[Facts]) -> list[int]:
    """List channels for these modes in turn, each mode's most coherent first."""
    searched = np.flatnonzero(modes["is_searched"].to_numpy())
    if not subjects:
        n_events = modes["sees_event"].to_numpy().sum(axis=0)[searched]
        # Among equals, each next channel lies far from those before it.
        spread = np.arange(len(searched)) * (math.sqrt(5) - 1) / 2 % 1
        return list(searched[np.lexsort((spread, -n_events))].tolist())
    coherence = modes["coherence"].to_numpy()[[mode["index"] for mode in subjects]][:, searched]
    rankings = searched[np.argsort(-coherence, axis=1, kind="stable")]
    is_useful = -np.sort(-coherence, axis=1) >= 0.5 * np.sort(coherence, axis=1)[:, -2:-1]
    return list(dict.fromkeys(rankings.T[is_useful.T].tolist()))
