"""How an array's values are stored: the CF conventions' packing, and marks for missing values.

The rules are those that the netCDF4 library applies.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.attributes import as_numbers, as_text

_FILLS = ("_FillValue", "missing_value")
_LIMITS = ("valid_range", "valid_min", "valid_max")
ENCODING_ATTRIBUTES = (*_FILLS, *_LIMITS, "scale_factor", "add_offset", "_Unsigned")
# NetCDF leaves these values where nothing was written, with no attribute to say so.
_NETCDF_FLOAT_FILL = 9.969209968386869e36
_NETCDF_INTEGER_FILLS = {
    "i2": -(2**15) + 1,
    "u2": 2**16 - 1,
    "i4": -(2**31) + 1,
    "u4": 2**32 - 1,
    "i8": -(2**63) + 2,
    "u8": 2**64 - 2,
}


def netcdf_default_fill(dtype: np.dtype[Any]) -> int | None:
    """Return what NetCDF fills integers with. Bytes have no such value, and floats need none."""
    return _NETCDF_INTEGER_FILLS.get(dtype.str[1:])


@dataclass(frozen=True)
class Encoding:
    """The decoding of one array of real numbers."""

    dtype: np.dtype[Any]
    """The stored type, made unsigned if `_Unsigned` asks: classic NetCDF has no such types."""
    stated_fills: tuple[Any, ...]
    default_fills: tuple[Any, ...]
    """The values that mark a missing sample by the format's own rule."""
    lowest: Any
    """The least valid value as it is stored, or None."""
    highest: Any
    scale: Float64 | None
    """One gain, or one for each channel, with as many axes as the array."""
    offset: Float64 | None
    ignored: tuple[str, ...]
    """The limits that the array's type cannot hold, and that are therefore not applied."""

    @classmethod
    def of(
        cls,
        name: str,
        shape: tuple[int, ...],
        stored: np.dtype[Any],
        attributes: Mapping[str, Any],
        default_fill: float | None,
    ) -> "Encoding":
        is_unsigned = as_text(attributes.get("_Unsigned", "")).lower() == "true"
        dtype = np.dtype(f"u{stored.itemsize}") if is_unsigned and stored.kind == "i" else stored

        def held(values: Any, *, exactly: bool = False) -> list[Any]:
            """Convert those of the values that the stored type can hold."""
            numbers = [it for it in np.ravel(values) if isinstance(it, np.number) and it == it]
            with np.errstate(over="ignore", invalid="ignore"):
                cast = [number.astype(stored) for number in numbers]
            may_round = stored.kind == "f" and not exactly
            return [
                value.astype(dtype)
                for value, number in zip(cast, numbers, strict=True)
                if value == number or (may_round and np.isfinite(value))
            ]

        defaults = [] if default_fill is None or "_FillValue" in attributes else held(default_fill)
        if stored.kind == "f":
            defaults += held(_NETCDF_FLOAT_FILL)
        limits = {key: held(attributes[key], exactly=True) for key in _LIMITS if key in attributes}
        usable = {key: it for key, it in limits.items() if len(it) == 1 + (key == "valid_range")}
        lowest, highest = usable.get("valid_range") or [
            usable.get(key, [None])[0] for key in ("valid_min", "valid_max")
        ]
        if dtype.kind != "f":
            lowest = None if lowest == np.iinfo(dtype).min else lowest
            highest = None if highest == np.iinfo(dtype).max else highest
        return cls(
            dtype,
            tuple(value for key in _FILLS if key in attributes for value in held(attributes[key])),
            tuple(dict.fromkeys(defaults)),
            lowest,
            highest,
            _per_channel(name, shape, attributes, "scale_factor"),
            _per_channel(name, shape, attributes, "add_offset"),
            tuple(key for key in limits if key not in usable),
        )

    @property
    def is_packed(self) -> bool:
        return self.scale is not None or self.offset is not None

    @property
    def has_limits(self) -> bool:
        return self.lowest is not None or self.highest is not None

    def missing(self, stored: NDArray[Any]) -> NDArray[np.bool_] | None:
        """Mark the missing values, or return None if there are none."""
        values = stored.astype(self.dtype, copy=False)
        marks = [
            values == fill
            for fill in (*self.stated_fills, *self.default_fills)
            # A fill value mostly lies beyond all the samples, and their extreme shows that sooner.
            if values.size and not (values.max() < fill if fill > 0 else values.min() > fill)
        ]
        if self.lowest is not None:
            marks.append(values < self.lowest)
        if self.highest is not None:
            marks.append(values > self.highest)
        marks = [mark for mark in marks if mark.any()]
        return np.asarray(np.logical_or.reduce(marks)) if marks else None

    def decode(
        self, stored: NDArray[Any], index: tuple[slice, ...], dtype: np.dtype[Any]
    ) -> NDArray[Any]:
        """Decode the part `index` of the array. In a float `dtype`, missing values become NaN."""
        values = stored.astype(self.dtype, copy=False).astype(dtype, copy=False)
        if dtype.kind == "f" and (is_missing := self.missing(stored)) is not None:
            values = np.where(is_missing, np.nan, values)
        if not self.is_packed:
            return values
        for apply, numbers in ((np.multiply, self.scale), (np.add, self.offset)):
            if numbers is not None:
                pairs = zip(index, numbers.shape, strict=True)
                values = apply(values, numbers[tuple(it if n > 1 else slice(1) for it, n in pairs)])
        return values

    def describe(self) -> str:
        """Say what the attributes do to the values, or return "" if they do nothing."""
        parts = [
            f"{verb} {numbers.item():g}" if numbers.size == 1 else f"{verb} each channel's {key}"
            for verb, key, numbers in (
                ("times", "scale_factor", self.scale),
                ("plus", "add_offset", self.offset),
            )
            if numbers is not None
        ]
        unusual = [fill for fill in self.default_fills if abs(float(fill)) != _NETCDF_FLOAT_FILL]
        marks = [f"{fill:g}" for fill in (*self.stated_fills, *unusual)]
        marks += [] if self.lowest is None else [f"below {self.lowest:g}"]
        marks += [] if self.highest is None else [f"above {self.highest:g}"]
        return "; ".join([*parts, f"missing if {' or '.join(marks)}"] if marks else parts)


def _per_channel(
    name: str, shape: tuple[int, ...], attributes: Mapping[str, Any], key: str
) -> Float64 | None:
    """Shape an attribute's numbers so that they lie along the only axes that they fit."""
    numbers = np.array(as_numbers(attributes.get(key)))
    if not numbers.size:
        return None
    if (numbers == numbers[0]).all():
        return numbers[:1].reshape([1] * len(shape))
    shapes = {
        tuple(length if first <= axis < last else 1 for axis, length in enumerate(shape))
        for first, last in itertools.combinations(range(len(shape) + 1), 2)
        if math.prod(shape[first:last]) == numbers.size
    }
    if len(shapes) != 1:
        raise InputError(
            f"The {key} of '{name}' has {numbers.size} values, and the shape {shape} does not show "
            "which channel each is for. It must have one value, or one for each channel."
        )
    return numbers.reshape(shapes.pop())
