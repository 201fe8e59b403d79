"""Check a shot's frames, and give each its place in the assembly."""

from typing import NamedTuple

from intershot.pipelines.config import Config
from intershot.pipelines.errors import InputError
from intershot.pipelines.facility.assembly import Assembly
from intershot.pipelines.facility.messages import Frame, Skipped
from intershot.pipelines.facility.reader import Offsets, Record
from intershot.pipelines.facility.shot_marks import ShotMarks
from intershot.pipelines.live.feed import Sink
from intershot.pipelines.source import Samples

# How far a lone last frame may lie ahead, if no stop can say whether it is the shot's.
_CREDIBLE_GAP_S = 1.0


class _Placed(NamedTuple):
    start: int
    samples: Samples | None
    """None for an unusable frame, which only shows that the shot goes this far."""
    time_ns: int
    record: Record


class Placing:
    def __init__(self, assembly: Assembly, sink: Sink, config: Config, skipped: Skipped) -> None:
        self._assembly, self._sink, self._config, self._skip = assembly, sink, config, skipped.add
        self._marks, self._rate = ShotMarks.of(sink.announcement), sink.announcement.sample_rate
        self._anew = f"--overwrite --set stream.shot_id={self._marks.job_id}"
        self._ahead: _Placed | None = None
        """The furthest frame, if it leaves a gap. Its timestamp may be wild, so it waits."""
        self._highest: tuple[int, int, Record] | None = None
        """The ID, time and record of the frame with the highest ID."""
        self._restart: tuple[int, Record] | None = None
        """The time and record of the frame with which the IDs began again."""
        self._check_same_placing()

    def add(self, frame: Frame, record: Record) -> bool:
        """False if it is skipped."""
        held, marks, length = self._sink.announcement, self._marks, self._sink.length
        samples = frame.samples(None if marks.tag else self._config.source.time_axis)
        start, fault = marks.place(frame, self._rate), ""
        if (samples.ndim, len(samples), samples.dtype.name) != (2, len(held.channels), held.dtype):
            fault = "another shape or type than the shot's arrays"
        elif marks.first_number is not None and samples.shape[1] > marks.frame_samples:
            fault = "longer than the first array"
        elif marks.first_number is not None and (fault := self._fault_of_id(frame, record)):
            start = max(marks.place_by_time(frame, self._rate), self._assembly.end)
        if start is None or start < 0:
            advice = f"To include it, run again with {self._anew}." * (not fault and not marks.tag)
            self._skip(fault or "earlier than the first array", record, advice)
            return False
        in_reach = self._assembly.end + self._config.stream.timeout * self._rate
        limit = length.n_samples if length.is_final else held.timeline.n_samples
        if start > in_reach or start + (1 if fault else samples.shape[1]) > limit:
            self._skip(fault or "beyond the shot's end", record)
            return False
        if fault:
            self._skip(fault, record)
        self._offer(_Placed(start, None if fault else samples, frame.time_ns, record))
        return not fault

    def settle(self, stop_ns: int | None) -> None:
        """Decide on a frame that waits, now that the stop is known or will not come."""
        ahead, self._ahead = self._ahead, None
        if ahead is None:
            return
        is_near = ahead.start - self._assembly.end <= _CREDIBLE_GAP_S * self._rate
        if is_near if stop_ns is None else ahead.time_ns < stop_ns:
            self._put(ahead)
        elif ahead.samples is not None:
            self._skip("beyond the shot's end", ahead.record)

    def needed_records(self) -> list[Offsets]:
        records = (it[-1] for it in (self._ahead, self._highest, self._restart) if it)
        return [{record.partition: record.offset} for record in records]

    def _check_same_placing(self) -> None:
        kafka, marks = self._config.kafka, self._marks
        used = "timestamp" if marks.first_number is None else "id"
        if "place_by" in kafka.model_fields_set and kafka.place_by != used and not marks.tag:
            raise InputError(
                f"The store's arrays were placed with kafka.place_by={used}. To place them anew, "
                f"add {self._anew}."
            )

    def _fault_of_id(self, frame: Frame, record: Record) -> str:
        """A lower ID at a later time is no second copy: the counter was reset."""
        if frame.number is None:
            return ""
        if self._highest and not self._restart:
            number, time_ns, _ = self._highest
            if frame.number == number and frame.time_ns != time_ns:
                return "the ID of another array"
            if frame.number < number and frame.time_ns > time_ns:
                self._restart = frame.time_ns, record
        if self._restart and frame.time_ns >= self._restart[0]:
            return "after the arrays' IDs began again"
        if self._highest is None or frame.number > self._highest[0]:
            self._highest = frame.number, frame.time_ns, record
        return ""

    def _offer(self, placed: _Placed) -> None:
        if self._marks.tag:
            return self._put(placed)
        ahead, self._ahead = self._ahead, None
        if ahead is not None and ahead.start == placed.start:  # a copy vouches for nothing
            placed = placed if ahead.samples is None else ahead
        elif ahead is not None:  # the further of the two vouches for the nearer
            nearer, placed = sorted((ahead, placed), key=lambda it: it.start)
            self._put(nearer)
        if placed.start > self._assembly.end:
            self._ahead = placed
        else:
            self._put(placed)
        return None

    def _put(self, placed: _Placed) -> None:
        if placed.samples is None:
            self._assembly.end = max(self._assembly.end, placed.start + 1)
        elif not self._assembly.add(placed.start, placed.samples, placed.record):
            advice = (
                "Check source.sample_rate. If timestamps are not exact to a sample, run again with "
                f"{self._anew} --set kafka.place_by=id."
            )
            is_by_time = self._marks.first_number is None and not self._marks.tag
            self._skip("overlapping another array", placed.record, advice * is_by_time)
