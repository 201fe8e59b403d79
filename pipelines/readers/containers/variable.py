"""A named array in a file, whatever the container, and the attributes that say how to read it."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.attributes import SYNTHETIC_ATTRIBUTE, as_text
from intershot.pipelines.readers.containers.encoding import ENCODING_ATTRIBUTES, Encoding
from intershot.pipelines.readers.names import squashed
from intershot.pipelines.system.paths import format_size

ReadPart: TypeAlias = Callable[[tuple[slice, ...]], NDArray[Any]]
"""A function that reads part of an array, given one slice for each axis."""

# The names under which a file may state its sample rate and its first sample's time.
RATE_NAMES = tuple(
    f"{name}{units}"
    for name in ("sample_rate", "samplerate", "sampling_rate", "sampling_frequency", "fs")
    for units in ("", "_hz", "_khz", "_mhz")
)
_TIME_SUFFIXES = ("", "_s", "_ms", "_us", "_ns")
START_NAMES = (
    *(name + units for name in ("t_start", "t0", "start_time") for units in _TIME_SUFFIXES),
    *("tstart", "starttime", "time_start", "starting_time", "wf_start_offset"),
    *("xstart", "x_start", "xorg", "xorigin", "x_origin", "xzero"),
)
# The names of the time between samples, among them those that oscilloscopes and LabVIEW use.
STEP_NAMES = (
    *(
        name + units
        for name in ("dt", "delta_t", "time_step", "sample_interval", "sampling_interval")
        for units in _TIME_SUFFIXES
    ),
    *("deltat", "timestep", "t_step", "tinterval", "sampleinterval", "time_increment"),
    *("sample_period", "sampling_period", "wf_increment"),
    *("xspacing", "x_spacing", "xinc", "xincr", "xincrement", "x_increment", "xdelta"),
)
PLACE_NAMES = ("r", "z", "phi", "theta", "phi_deg", "theta_deg")
# No convention says how these apply to the samples, so the user is told of them.
GAIN_NAMES = (
    *("gain", "gains", "scale", "calibration", "yinc", "vertical_gain", "scale_factor"),
    *("scaling", "scaling_factor", "calibration_factor", "slope", "conversion", "sensitivity"),
    *("conversion_factor", "volts_per_count", "volts_per_bit", "y_increment", "y_mult"),
)
DELAY_NAMES = (
    *("delay", "delays", "time_offset", "time_delay", "skew", "t_offset", "t_delay", "x_offset"),
    *("trigger_time", "trigger_delay", "t_trigger", "t_trig", "start", "x0"),
)
CAPTION_NAMES = ("long_name", "description", "title")
_UNITS = ("units", "unit", "Units", "Unit", "UNITS")
_USED_NAMES = {
    *RATE_NAMES,
    *START_NAMES,
    *STEP_NAMES,
    *PLACE_NAMES,
    *GAIN_NAMES,
    *DELAY_NAMES,
    *CAPTION_NAMES,
    "yorg",
    "coordinates",
    "axes",
}
_USED_KEYS = set(map(squashed, _USED_NAMES))
_VALUES_AT_ONCE = 2**22
# Only names and units are read that are not numbers, and a header may declare any size for them.
_MAX_TEXT_BYTES = 2**26
# A search for missing values would take minutes in an array that is this large.
_MAX_SEARCHED_WITH_HOLES = 2**34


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
    coordinates: tuple[str | None, ...] = ()
    """The full name of each axis's coordinate, if the container links an axis to one."""
    default_fill: float | None = None
    """What the format leaves where nothing was written, unless `_FillValue` says otherwise."""
    has_missing: bool | None = None
    """Whether some of its integers are missing, if that is known without searching them."""
    column: int | None = None
    """Its place among the columns of a table."""
    table: "Variable | None" = None
    """That table."""
    check_readable: Callable[[], None] = lambda: None
    """Raises an InputError if reading it needs something that is not installed."""
    alias: str = ""
    """The name by which the user knows it, if that is not `name`."""

    @property
    def label(self) -> str:
        """What messages call it."""
        return self.alias or self.name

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
        if not (self.is_vector and self.stored_dtype.kind in "iufMm"):
            return False
        return self.load_dtype is None or self.load_dtype().kind != "c"

    @property
    def is_datetime(self) -> bool:
        """Whether it holds NumPy's dates or durations, which carry their own units."""
        return self.stored_dtype.kind in "Mm"

    @property
    def units(self) -> str:
        return next((as_text(self.attributes[key]) for key in _UNITS if key in self.attributes), "")

    @cached_property
    def encoding(self) -> Encoding | None:
        """How its values are stored, or None unless they are real numbers."""
        if self.stored_dtype.kind not in "iuf":
            return None
        return Encoding.of(
            self.name, self.shape, self.stored_dtype, self.attributes, self.default_fill
        )

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The type that `read` gives: the stored one, unless CF attributes ask for decoding."""
        if self.load_dtype is not None and (loaded := self.load_dtype()).kind == "c":
            return loaded
        if (encoding := self.encoding) is None:
            return self.stored_dtype
        if encoding.is_packed:
            return np.dtype(np.float64)
        if encoding.dtype.kind == "f" and not encoding.stated_fills:
            return encoding.dtype
        if encoding.stated_fills or self._lacks_values(encoding):
            return np.result_type(encoding.dtype, np.float32)
        return encoding.dtype

    def read(self, *index: slice) -> NDArray[Any]:
        """Read a part, or all. CF packing is undone, and missing values become NaN."""
        if self.stored_dtype.kind in "SUV":
            check_text_size(self.label, self.size * self.stored_dtype.itemsize)
        index = index or (slice(None),) * len(self.shape)
        stored = np.asarray(self.read_stored(index))
        if self.encoding is None or stored.dtype.kind not in "iuf":
            return stored
        return self.encoding.decode(stored, index, self.dtype)

    def row(self, axis: int, index: int) -> "Variable":
        """Return the decoded vector of a matrix that has this `index` along `axis`."""

        def read(part: tuple[slice, ...]) -> NDArray[Any]:
            one = slice(index, index + 1)
            return self.read(*((one, *part) if axis == 0 else (*part, one))).ravel()

        attributes = {key: self.attributes[key] for key in _UNITS if key in self.attributes}
        return Variable(self.name, (self.shape[1 - axis],), self.dtype, read, (), attributes)

    def squeezed(self) -> "Variable":
        """Return the same variable without its axes of length one."""
        if 1 not in self.shape:
            return self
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
            coordinates=tuple(self.coordinates[axis] for axis in kept) if self.coordinates else (),
            block_shape=tuple(self.block_shape[axis] for axis in kept) if self.block_shape else (),
        )

    def _lacks_values(self, encoding: Encoding) -> bool:
        """Decide whether integers must become floats, which take twice the room in a store."""
        if not (self.size and (encoding.default_fills or encoding.has_limits)):
            return False
        if self.has_missing is not None:
            return self.has_missing
        if self.size > _MAX_SEARCHED_WITH_HOLES and self.has_holes():
            return True  # a small file may declare any size, and floats suit either answer
        pieces = (np.asarray(self.read_stored(index)) for index in self._pieces())
        return any(encoding.missing(piece) is not None for piece in pieces)

    def _pieces(self) -> Iterator[tuple[slice, ...]]:
        """Cover the array with pieces of bounded size, in whole blocks and in the file's order."""
        steps: list[int] = []
        room = _VALUES_AT_ONCE
        blocks = self.block_shape or (1,) * len(self.shape)
        for axis in reversed(range(len(self.shape))):
            n_blocks = max(1, room // math.prod(blocks[: axis + 1]))
            steps.insert(0, min(self.shape[axis], n_blocks * blocks[axis]))
            room //= steps[0]
        return itertools.product(
            *(
                [slice(start, start + step) for start in range(0, length, step)]
                for length, step in zip(self.shape, steps, strict=True)
            )
        )


def check_text_size(name: str, n_bytes: int) -> None:
    """Refuse to read text whose declared size is beyond that of any names or units."""
    if n_bytes > _MAX_TEXT_BYTES:
        raise InputError(
            f"'{name}' declares {format_size(n_bytes)} of text, over the limit of "
            f"{format_size(_MAX_TEXT_BYTES)}. Save it with a narrower type."
        )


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
        if key in (*_UNITS, *ENCODING_ATTRIBUTES, SYNTHETIC_ATTRIBUTE)
        or squashed(key) in _USED_KEYS
        or key.casefold().endswith(("units", "unit"))
    }
