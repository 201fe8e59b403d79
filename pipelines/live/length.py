"""How far a stream is known to go."""

from dataclasses import dataclass

from intershot.pipelines.errors import InputError
from intershot.pipelines.live.announcement import Announcement
from intershot.pipelines.timeline import Timeline


@dataclass(frozen=True)
class Length:
    n_samples: int
    is_final: bool = False
    """The stream ends here, and not just what has been heard of it."""

    @classmethod
    def announced(cls, announcement: Announcement) -> "Length":
        if announcement.is_open_ended:
            return cls(0)
        return cls(announcement.timeline.n_samples, is_final=True)

    def merged(self, other: "Length", timeline: Timeline) -> "Length":
        """What follows from both, or an InputError if they cannot be of the same shot."""
        short, long = sorted((self, other), key=lambda at: (at.n_samples, at.is_final))
        if not 0 <= short.n_samples <= long.n_samples <= timeline.n_samples:
            raise InputError(
                f"The stream has {long.n_samples:,} samples, and its limit is "
                f"{timeline.n_samples:,}."
            )
        can_grow = not short.is_final and timeline.is_boundary(short.n_samples)
        if short.n_samples < long.n_samples and not can_grow:
            raise InputError(
                f"The stream ended after {short.n_samples:,} samples, and also has "
                f"{long.n_samples:,}: two different shots have the same shot ID."
            )
        return long
