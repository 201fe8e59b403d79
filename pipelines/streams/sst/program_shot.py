"""What a program says of its shot, before the first block shows its shape and type."""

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

# Two segments of the shortest transform.
_MIN_CHUNK_SIZE = 3


@dataclass(frozen=True, kw_only=True)
class ProgramShot:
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
        """Refuse now what can be, and not once the experiment is under way."""
        if isinstance(self.channels, str):
            raise InputError("channels must be a list of names.")
        if (self.positions[0] is None) != (self.positions[1] is None):
            raise InputError("Give both R and z, or neither.")
        if self.dark_window is not None and self.volts_per_count is None:
            raise InputError("dark_window is for ECEI data, which also needs volts_per_count.")
        n_channels = max(map(np.size, [self.channels, *self.positions, self.volts_per_count]))  # type: ignore[arg-type]
        self.announce((n_channels, _MIN_CHUNK_SIZE), np.dtype(np.int8))

    def announce(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Announcement:
        names = range(shape[0]) if self.channels is None else self.channels
        chunk_size = shape[1] if self.chunk_size is None else self.chunk_size
        if len(names) != shape[0]:
            raise InputError(
                f"There are {len(names)} channels, and {shape[0]} rows or positions. Blocks are "
                "(channel, sample)."
            )
        if not isinstance(chunk_size, int | np.integer) or chunk_size < _MIN_CHUNK_SIZE:
            raise InputError(
                f"A chunk of {chunk_size!r} samples gives no spectrum. Set chunk_size, such as "
                "10000: blocks of any length are then joined."
            )
        positions = scale = None
        if self.positions[0] is not None:
            positions = np.stack([_each(values, shape[0], "R and z") for values in self.positions])
        if self.volts_per_count is not None:
            scale = per_channel(_each(self.volts_per_count, shape[0], "volts_per_count"))
        diagnostic = Diagnostic(
            channels=tuple(map(as_text, names)),
            dtype=dtype,
            sample_rate=self.sample_rate,
            units=self.units,
            positions=positions,
            description={"layout": "intershot.Sender"},
        )
        return announce(
            diagnostic,
            [Span(0, MAX_CHUNKS * int(chunk_size), self.t_start)],
            shot_id=self.shot_id,
            chunk_size=int(chunk_size),
            is_open_ended=True,
            volts_per_count=scale,
            dark_window=self.dark_window,
        )


def _each(values: Any, n_channels: int, name: str) -> Float64:
    try:
        return np.broadcast_to(np.asarray(values, np.float64), n_channels)
    except (ValueError, TypeError):
        raise InputError(f"{name} must have one number, or one for each channel.") from None
