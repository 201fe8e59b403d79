"""Which of a shot's first frames says what its arrays are like."""

from collections import Counter
from typing import TypeAlias

from intershot.pipelines.errors import InputError
from intershot.pipelines.facility.messages import Frame

_Form: TypeAlias = tuple[tuple[int, ...], str]


class FirstFrames:
    """One odd frame must not make all the others unusable, so the commonest form counts."""

    def __init__(self, time_axis: int | None) -> None:
        self._time_axis = time_axis
        self._earliest: dict[_Form, Frame] = {}
        self._counts: Counter[_Form] = Counter()

    def add(self, frame: Frame) -> None:
        if (first := self.first) and first.source != frame.source:
            raise InputError(
                f"It has arrays from several sources, among them '{first.source}' and "
                f"'{frame.source}'. Name one in source.variable."
            )
        samples = frame.samples(self._time_axis)
        form = samples.shape[:-1], samples.dtype.name
        self._counts[form] += 1
        if frame.time_ns < self._earliest.setdefault(form, frame).time_ns:
            self._earliest[form] = frame

    def end_at(self, stop_ns: int) -> None:
        """Forget those that overtook the stop."""
        self._earliest = {form: it for form, it in self._earliest.items() if it.time_ns < stop_ns}

    @property
    def first(self) -> Frame | None:
        form = max(self._earliest, key=self._counts.__getitem__, default=None)
        return None if form is None else self._earliest[form]
