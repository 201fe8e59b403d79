"""Notice a time or a band that is valid, but was probably meant in another unit.

The value may also be meant as it stands, so it is used, and the user gets a warning. Each function
returns the warnings, of which there is at most one.
"""

# A span may overshoot the shot by this many of the shot's durations, and be merely generous.
_GENEROUS = 10
_SMALL_TIME_UNITS = {"ms": 1e-3, "µs": 1e-6}


def time_slips(name: str, span: tuple[float, float] | None, shot: tuple[float, float]) -> list[str]:
    """Warn if a span in s reaches far outside the shot, and would not do so in ms or µs."""
    if span is None or (unit := likely_time_unit(span, shot)) is None:
        return []
    return [
        f"{name} is in s, and {span[0]:g} to {span[1]:g} s reaches far outside the shot, which "
        f"runs from {shot[0]:g} to {shot[1]:g} s. Was it meant in {unit}?"
    ]


def likely_time_unit(span: tuple[float, float], shot: tuple[float, float]) -> str | None:
    """Return the unit in which a span suits the shot, if it does not suit it in s."""
    margin = _GENEROUS * (shot[1] - shot[0])

    def suits(scale: float) -> bool:
        start, end = (scale * time for time in span)
        ends = [time for time in (start, end) if abs(time) != float("inf")]
        return all(shot[0] - margin <= time <= shot[1] + margin for time in ends)

    if suits(1):
        return None
    return next((unit for unit, scale in _SMALL_TIME_UNITS.items() if suits(scale)), None)


def band_slips(name: str, highest: float, sample_rate: float) -> list[str]:
    """Warn if a band's upper edge in Hz is so low that the signal would have it in kHz too."""
    if not 0 < 1000 * highest <= sample_rate / 2:
        return []
    return [
        f"{name} is in Hz, and keeps nothing above {highest:g} Hz of a signal that reaches "
        f"{sample_rate / 2:g} Hz. Was it meant in kHz?"
    ]


def lower_edge_slips(name: str, lowest: float, duration: float, sample_rate: float) -> list[str]:
    """Warn if a high-pass edge in Hz is too low for pieces of this duration, and suits in kHz."""
    # An edge of 1 Hz or less is the usual way to leave out only the mean.
    if not (1 < lowest < 1 / duration and 1000 * lowest < sample_rate / 2):
        return []
    return [
        f"{name} is in Hz, and {lowest:g} Hz is less than one period in the {duration:.3g} s that "
        "are analysed at a time, so it removes little but the mean. Was it meant in kHz?"
    ]
