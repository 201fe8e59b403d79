"""Where an input is not what its settings take it for."""

import math

from intershot.pipelines.config import Expected
from intershot.pipelines.source import Header


def contradictions(expected: Expected, header: Header) -> tuple[str, ...]:
    shot, device = (header.description.get(key) for key in ("shot", "device"))
    rate, found = header.sample_rate, []
    if None not in (expected.shot, shot) and expected.shot != shot:
        found.append((f"shot {expected.shot}", f"shot {shot}"))
    if expected.device and device and expected.device.upper() != device.upper():
        found.append((f"device {expected.device}", f"device {device}"))
    if expected.sample_rate and not math.isclose(expected.sample_rate, rate, rel_tol=1e-4):
        found.append((f"the sample rate {expected.sample_rate:g} Hz", f"{rate:g} Hz"))
    return tuple(
        f"The configuration names {named}, which contradicts the input. The input's {own} is used."
        for named, own in found
    )
