"""A named array in a file, whatever the container."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.readers.attributes import as_numbers, as_text

T = TypeVar("T")
_UNITS = ("units", "unit", "Units", "Unit", "UNITS")
_FILLS = ("_FillValue", "missing_value")
_OWN_ATTRIBUTES = (*_UNITS, *_FILLS, "scale_factor", "add_offset", "_Unsigned")
RATE_NAMES = tuple(
    f"{name}{units}"
    for name in ("sample_rate", "samplerate", "sampling_rate", "sampling_frequency", "fs")
    for units in ("", "_hz", "_khz", "_mhz")
)
START_NAMES = tuple(
    f"{name}{units}"
    for name in ("t_start", "t0", "start_time")
    for units in ("", "_s", "_ms", "_us", "_ns")
)
# What NetCDF leaves where nothing was written, with no attribute to say so.
_NETCDF_DEFAULT_FILL = np.float64(9.969209968386869e36)
Read = Callable[[tuple[slice, ...]], NDArray[Any]]
_PIECE_BYTES = 2**25
# Of long rows, only the pages around the part that is read are mapped.
_LEAST_ROWS = 16


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    shape: tuple[int, ...]
    stored_dtype: np.dtype[Any]
    read_stored: Callable[[tuple[slice, ...]], NDArray[Any]]
    dimensions: tuple[str | None, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    has_holes: Callable[[], bool] = lambda: False
    """Whether parts were never written, so that they read as a constant."""
    grain: tuple[int, ...] = ()
    """The shape of the pieces in which it is stored, if it is."""
    inherited: tuple[Mapping[str, Any], ...] = ()
    """The attributes of its group, and of each that holds that."""

    @property
    def group(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def last_name(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_vector(self) -> bool:
        """MATLAB has no 1-D arrays."""
        return self.size > 1 and self.size in self.shape

    @property
    def is_series(self) -> bool:
        """It could be a signal."""
        return self.dtype.kind in "iufc" and max(self.shape, default=0) > 1 and self.size > 0

    def squeezed(self) -> "Variable":
        """Without the axes of length one."""
        kept = [axis for axis, length in enumerate(self.shape) if length != 1]

        def read(index: tuple[slice, ...]) -> NDArray[Any]:
            whole = (
                index[kept.index(at)] if at in kept else slice(1) for at in range(len(self.shape))
            )
            values = np.asarray(self.read_stored(tuple(whole)))
            return values.reshape([values.shape[axis] for axis in kept])

        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in kept),
            read_stored=read,
            dimensions=tuple(self.dimensions[axis] for axis in kept if self.dimensions),
            grain=tuple(self.grain[axis] for axis in kept if self.grain),
        )

    @property
    def units(self) -> str:
        return next((as_text(self.attributes[key]) for key in _UNITS if key in self.attributes), "")

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that `read` gives: the stored one, unless CF attributes ask for decoding."""
        if self.stored_dtype.kind not in "iuf":
            return self.stored_dtype
        if self._numbers("scale_factor", "add_offset"):
            return np.dtype(np.float64)
        if self._fill_values:
            return np.result_type(self._unpacked_dtype, np.float32)
        return self._unpacked_dtype

    def read(self, *index: slice) -> NDArray[Any]:
        """Read a part, or all. CF packing is undone, and fill values become NaN."""
        stored = np.asarray(self.read_stored(index or (slice(None),) * len(self.shape)))
        if stored.dtype.kind not in "iuf":
            return stored
        values = stored.astype(self._unpacked_dtype, copy=False).astype(self.dtype, copy=False)
        for fill_value in self._fill_values:
            if (is_fill := stored == stored.dtype.type(fill_value)).any():
                values = np.where(is_fill, np.nan, values)
        for scale in self._numbers("scale_factor"):
            values = values * scale
        for offset in self._numbers("add_offset"):
            values = values + offset
        return values

    @property
    def _unpacked_dtype(self) -> np.dtype[Any]:
        unsigned = as_text(self.attributes.get("_Unsigned", "")).lower() == "true"
        if unsigned and self.stored_dtype.kind == "i":
            return np.dtype(f"u{self.stored_dtype.itemsize}")
        return self.stored_dtype

    @property
    def _fill_values(self) -> list[Any]:
        """Those that the stored type can hold, apart from NaN."""
        values = [
            value
            for name in _FILLS
            for value in np.ravel(self.attributes.get(name, []))
            if isinstance(value, np.number) and not np.isnan(value)
        ]
        if self.stored_dtype.kind == "f":
            return values + [_NETCDF_DEFAULT_FILL] * (self.stored_dtype.itemsize >= 4)
        limits = np.iinfo(self.stored_dtype)
        return [value for value in values if limits.min <= value.item() <= limits.max]

    def _numbers(self, *names: str) -> list[float]:
        return [number for name in names for number in as_numbers(self.attributes.get(name))]


def used_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Others are not read, since some cannot be."""
    return {
        key: attributes[key]
        for key in attributes
        if key in _OWN_ATTRIBUTES
        or key.casefold() in (*RATE_NAMES, *START_NAMES)
        or key.casefold().endswith(("_units", "_unit"))
    }


def failing_once(make: Callable[[], T]) -> Callable[[], T]:
    """Keep the result, and a failure too, or every chunk would unpack a damaged array again."""

    @functools.cache
    def outcome() -> T | Exception:
        try:
            return make()
        except Exception as error:  # noqa: BLE001  (raised below, each time)
            return error

    def result() -> T:
        if isinstance(found := outcome(), Exception):
            raise found.with_traceback(None)
        return found

    return result


def starts_with(path: Path, signature: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(signature)) == signature


def in_pieces(read: Read, shape: tuple[int, ...], itemsize: int, order: str = "C") -> Read:
    """`read` maps the file anew for each call. It is given a few rows at a time."""
    if not math.prod(shape) or not shape:
        return read
    axis = 0 if order == "C" else len(shape) - 1
    step = max(_LEAST_ROWS, _PIECE_BYTES * shape[axis] // max(1, itemsize * math.prod(shape)))

    def read_pieces(index: tuple[slice, ...]) -> NDArray[Any]:
        wanted = [range(length)[part] for length, part in zip(shape, index, strict=True)]
        rows, values = wanted[axis], None
        for first in range(0, len(rows) if len(rows) > step else 0, step):
            part = rows[first : first + step]
            piece = read((*index[:axis], slice(part.start, part.stop), *index[axis + 1 :]))
            if values is None:
                values = np.empty_like(piece, shape=tuple(map(len, wanted)))
            values.swapaxes(0, axis)[first : first + step] = piece.swapaxes(0, axis)
        return read(index) if values is None else values

    return read_pieces
