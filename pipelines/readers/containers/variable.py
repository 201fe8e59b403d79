"""A named array in a file, whatever the container, and the attributes that say how to read it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.readers.attributes import SYNTHETIC_ATTRIBUTE, as_numbers, as_text

ReadPart: TypeAlias = Callable[[tuple[slice, ...]], NDArray[Any]]
"""A function that reads part of an array, given one slice for each axis."""

# The names under which a file may state its sample rate and its first sample's time.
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
# The attributes of the CF conventions that say how values are encoded, and other spellings.
_UNITS = ("units", "unit", "Units", "Unit", "UNITS")
_FILLS = ("_FillValue", "missing_value")
_ENCODING = (*_UNITS, *_FILLS, "scale_factor", "add_offset", "_Unsigned")
# NetCDF leaves this value where nothing was written, with no attribute to say so.
_NETCDF_DEFAULT_FILL = np.float64(9.969209968386869e36)


@dataclass(frozen=True, eq=False)
class Variable:
    """An array in a file, which is read only when `read` is called."""

    name: str
    shape: tuple[int, ...]
    stored_dtype: np.dtype[Any]
    read_stored: ReadPart
    """Reads values as they are in the file, without decoding them."""
    dimensions: tuple[str | None, ...] = ()
    """The axes' names, if the container has any."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    inherited: tuple[Mapping[str, Any], ...] = ()
    """The attributes of its group, then of that group's parent, and so on up to the root."""
    block_shape: tuple[int, ...] = ()
    """The shape of the blocks in which it is stored, which HDF5 and Zarr call chunks."""
    has_holes: Callable[[], bool] = lambda: False
    """Tells whether some blocks were never written, so that they read as a constant."""
    load_dtype: Callable[[], np.dtype[Any]] | None = None
    """Loads the array to find its type, where the container cannot tell real from complex sooner.

    `stored_dtype` is then the real type, and `dtype` is costly: ask for it last.
    """
    is_seekable: bool = True
    """Whether a part can be read without loading or unpacking the rest."""
    skip_verification: Callable[[], None] = lambda: None
    """Turns off a check of the whole array that the first read would make."""

    @property
    def group(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def base_name(self) -> str:
        """The name without its group."""
        return self.name.rpartition("/")[2]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_vector(self) -> bool:
        """Whether exactly one axis is longer than 1. MATLAB saves a vector as (1, n) or (n, 1)."""
        return self.size > 1 and self.size in self.shape

    @property
    def could_be_signal(self) -> bool:
        return self.stored_dtype.kind in "iufc" and self.size > 1

    @property
    def could_be_time(self) -> bool:
        return self.is_vector and self.dtype.kind in "iufMm"

    @property
    def is_datetime(self) -> bool:
        """Whether it holds NumPy's dates or durations, which carry their own units."""
        return self.stored_dtype.kind in "Mm"

    @property
    def units(self) -> str:
        return next((as_text(self.attributes[key]) for key in _UNITS if key in self.attributes), "")

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that `read` gives: the stored one, unless CF attributes ask for decoding."""
        if self.load_dtype is not None and (loaded := self.load_dtype()).kind == "c":
            return loaded
        if self.stored_dtype.kind not in "iuf":
            return self.stored_dtype
        if self._numbers("scale_factor") or self._numbers("add_offset"):
            return np.dtype(np.float64)
        if self._fill_values:
            return np.result_type(self._intended_dtype, np.float32)
        return self._intended_dtype

    def read(self, *index: slice) -> NDArray[Any]:
        """Read a part, or all. CF packing is undone, and fill values become NaN."""
        stored = np.asarray(self.read_stored(index or (slice(None),) * len(self.shape)))
        if stored.dtype.kind not in "iuf":
            return stored
        values = stored.astype(self._intended_dtype, copy=False).astype(self.dtype, copy=False)
        for fill_value in self._fill_values:
            if (is_fill := stored == stored.dtype.type(fill_value)).any():
                values = np.where(is_fill, np.nan, values)
        for scale in self._numbers("scale_factor"):
            values = values * scale
        for offset in self._numbers("add_offset"):
            values = values + offset
        return values

    def squeezed(self) -> "Variable":
        """Return the same variable without its axes of length one."""
        kept = [axis for axis, length in enumerate(self.shape) if length != 1]

        def read(index: tuple[slice, ...]) -> NDArray[Any]:
            full_index = [slice(1)] * len(self.shape)
            for axis, part in zip(kept, index, strict=True):
                full_index[axis] = part
            values = np.asarray(self.read_stored(tuple(full_index)))
            return values.reshape([values.shape[axis] for axis in kept])

        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in kept),
            read_stored=read,
            dimensions=tuple(self.dimensions[axis] for axis in kept) if self.dimensions else (),
            block_shape=tuple(self.block_shape[axis] for axis in kept) if self.block_shape else (),
        )

    @property
    def _intended_dtype(self) -> np.dtype[Any]:
        """The stored type, made unsigned if `_Unsigned` asks: classic NetCDF has no such types."""
        is_unsigned = as_text(self.attributes.get("_Unsigned", "")).lower() == "true"
        if is_unsigned and self.stored_dtype.kind == "i":
            return np.dtype(f"u{self.stored_dtype.itemsize}")
        return self.stored_dtype

    @property
    def _fill_values(self) -> list[Any]:
        """The values that mark a missing sample, except NaN and any that the type cannot hold."""
        values = [
            value
            for name in _FILLS
            for value in np.ravel(self.attributes.get(name, []))
            if isinstance(value, np.number) and not np.isnan(value)
        ]
        if self.stored_dtype.kind == "f":
            return [*values, _NETCDF_DEFAULT_FILL] if self.stored_dtype.itemsize >= 4 else values
        limits = np.iinfo(self.stored_dtype)
        return [value for value in values if limits.min <= value.item() <= limits.max]

    def _numbers(self, attribute: str) -> list[float]:
        return as_numbers(self.attributes.get(attribute))


def in_memory(
    name: str,
    values: NDArray[Any],
    *,
    dimensions: tuple[str | None, ...] = (),
    attributes: Mapping[str, Any] | None = None,
    inherited: tuple[Mapping[str, Any], ...] = (),
) -> Variable:
    """Wrap an array that has already been read. `Variable` describes the other arguments."""
    return Variable(
        name,
        values.shape,
        values.dtype,
        values.__getitem__,
        dimensions=dimensions,
        attributes=attributes or {},
        inherited=inherited,
        is_seekable=False,
    )


def used_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Read only the attributes that Intershot uses, since a library may fail on others."""
    return {
        key: attributes[key]
        for key in attributes
        if key in (*_ENCODING, SYNTHETIC_ATTRIBUTE)
        or key.casefold() in (*RATE_NAMES, *START_NAMES)
        or key.casefold().endswith(("_units", "_unit"))
    }
