"""Checking the arguments of an `intershot.Sender`, and turning them into an announcement."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import MAX_CHUNKS, Span
from intershot.pipelines.readers.attributes import as_text
from intershot.pipelines.streams.announcement import Announcement, announce, per_channel

# The shortest transform has two samples, and a spectrum needs two segments of it.
_MIN_CHUNK_SIZE = 3


@dataclass(frozen=True, kw_only=True)
class ProgramShot:
    """What a program says of its shot, before the first block shows the shape and the type.

    The fields are the arguments of `intershot.Sender`, where `positions` is (R, z).
    """

    shot_id: str
    channels: Sequence[str] | None
    sample_rate: float
    t_start: float
    chunk_size: int | None
    units: str
    positions: tuple[ArrayLike | None, ArrayLike | None]
    volts_per_count: ArrayLike | None
    dark_window: tuple[float, float] | None

    def check(self) -> None:
        """Raise an InputError for a bad argument now, and not once the experiment is under way."""
        if isinstance(self.channels, str):
            raise InputError("channels must be a list of names.")
        if (self.positions[0] is None) != (self.positions[1] is None):
            raise InputError("Give both R and z, or neither.")
        if self.dark_window is not None and self.volts_per_count is None:
            raise InputError("dark_window is for ECEI data, which also needs volts_per_count.")
        # The remaining checks are those of an announcement, so one is made for a made-up block.
        lists: list[Any] = [self.channels, *self.positions, self.volts_per_count]
        n_channels = max(np.size(values) for values in lists)
        self.announce((n_channels, _MIN_CHUNK_SIZE), np.dtype(np.int8))

    def announce(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Announcement:
        """Return the announcement of a stream whose first block has this shape and type."""
        n_channels, n_samples = shape
        names = range(n_channels) if self.channels is None else self.channels
        chunk_size = n_samples if self.chunk_size is None else self.chunk_size
        if len(names) != n_channels:
            raise InputError(
                f"There are {len(names)} channels, and {n_channels} rows or positions. Blocks are "
                "(channel, sample)."
            )
        if not isinstance(chunk_size, int | np.integer) or chunk_size < _MIN_CHUNK_SIZE:
            raise InputError(
                f"A chunk of {chunk_size!r} samples gives no spectrum. Set chunk_size, such as "
                "10000: blocks of any length are then joined."
            )
        positions = volts_per_count = None
        if self.positions[0] is not None:
            positions = np.stack(
                [_broadcast(values, n_channels, "R and z") for values in self.positions]
            )
        if self.volts_per_count is not None:
            volts_per_count = per_channel(
                _broadcast(self.volts_per_count, n_channels, "volts_per_count")
            )
        diagnostic = Diagnostic(
            channels=tuple(map(as_text, names)),
            dtype=dtype,
            sample_rate=self.sample_rate,
            units=self.units,
            positions=positions,
            description={"layout": "intershot.Sender"},
        )
        # The length is unknown, so the window is the longest that a stream may have.
        window = Span(0, MAX_CHUNKS * int(chunk_size), self.t_start)
        return announce(
            diagnostic,
            [window],
            shot_id=self.shot_id,
            chunk_size=int(chunk_size),
            is_open_ended=True,
            volts_per_count=volts_per_count,
            dark_window=self.dark_window,
        )


def _broadcast(values: Any, n_channels: int, name: str) -> Float64:
    """Return a value for each channel, from either that or a single number."""
    try:
        return np.broadcast_to(np.asarray(values, np.float64), n_channels)
    except (ValueError, TypeError):
        raise InputError(f"{name} must have one number, or one for each channel.") from None
