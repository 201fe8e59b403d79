"""Arrays of records, such as HDF5's compound tables, and complex numbers that are kept as pairs."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.readers.containers.variable import Variable, check_text_size

_PAIRS = ({"real": 0, "imag": 1}, {"re": 0, "im": 1}, {"r": 0, "i": 1}, {"i": 0, "q": 1})
# The most of a table that is in memory at once. A column cannot be read without the others.
_PIECE_BYTES = 2**26
_TIME_PIECE_BYTES = 2**21
# A long table may have a remark of this many bytes in every row.
_MAX_TEXT_IN_ROW = 2**16


def unpack(variables: Mapping[str, Variable], *, wants_complex: bool) -> dict[str, Variable]:
    """Make each column of a table a variable `table/column`, and each (real, imag) pair complex.

    Two separate arrays, or columns I and Q, are a pair only if the user `wants_complex` samples.
    """
    unpacked = {
        member.name: member
        for variable in variables.values()
        for member in _members(variable, wants_complex)
    }
    for name, real in list(unpacked.items()) if wants_complex else ():
        if match := re.fullmatch(r"(?:(.+)[_/])?(real|re)", name):
            other = name.removesuffix(match[2]) + {"real": "imag", "re": "im"}[match[2]]
            joined = match[1] or "signal"
            if other in unpacked and unpacked[other].shape == real.shape and joined not in unpacked:
                unpacked[joined] = _joined(joined, unpacked.pop(name), unpacked.pop(other))
    return unpacked


def complex_from_last_axis(variable: Variable) -> Variable:
    """Take a last axis of length 2 for the real and the imaginary part."""

    def read(index: tuple[slice, ...]) -> NDArray[Any]:
        values = variable.read(*index, slice(None))
        return _complex(values[..., 0], values[..., 1])

    return replace(
        _as_complex(variable, variable.dtype),
        shape=variable.shape[:-1],
        read_stored=read,
        dimensions=variable.dimensions[:-1],
        coordinates=variable.coordinates[:-1],
        block_shape=variable.block_shape[:-1],
    )


def split_off_column(matrix: Variable, number: int) -> tuple[Variable, Variable]:
    """Part a matrix into the line with this index on its shorter axis, and all the others."""
    axis = int(np.argmin(matrix.shape))
    others = np.delete(np.arange(matrix.shape[axis]), number)

    def read(index: tuple[slice, ...]) -> NDArray[Any]:
        whole = matrix.read(*(slice(None) if at == axis else it for at, it in enumerate(index)))
        return whole.take(others[index[axis]], axis)

    shape = tuple(length - (at == axis) for at, length in enumerate(matrix.shape))
    units = {"units": matrix.units}
    rest = Variable(matrix.name, shape, matrix.dtype, read, (), units, matrix.inherited)
    return replace(matrix.row(axis, number), attributes={}), replace(rest, is_seekable=False)


def read_as_matrix(
    columns: Sequence[Variable],
) -> Callable[[Sequence[int], int, int], NDArray[Any]] | None:
    """Make a `Recording.read` that takes these columns together, and decodes them at once.

    Return None unless they are of one table, and are all decoded alike.
    """
    first, table = columns[0], columns[0].table
    if table is None or len(table.shape) != 1 or (encoding := first.encoding) is None:
        return None
    if not all(
        column.table is table
        and column.attributes is first.attributes
        and (column.shape, column.stored_dtype) == (table.shape, first.stored_dtype)
        and column.dtype == first.dtype
        for column in columns
    ):
        return None
    names = table.stored_dtype.names or ()
    fields = [names[column.column or 0] for column in columns]

    def read(rows: Sequence[int], start: int, stop: int) -> NDArray[Any]:
        index = (slice(start, stop),)
        records = np.asarray(table.read_stored(index))
        stored = np.stack([records[fields[row]] for row in rows])
        return encoding.decode(stored, index, first.dtype)

    return read


def _members(variable: Variable, wants_complex: bool) -> Iterator[Variable]:
    dtype = variable.stored_dtype
    if not dtype.names:
        yield variable
        return
    folded = {name.casefold() for name in dtype.names}
    pair = next((pair for pair in _PAIRS if folded == set(pair)), None)
    if pair and "q" in pair and not wants_complex and variable.is_vector:
        pair = None
    columns = list(_columns(variable))
    if pair and all(column.stored_dtype.kind in "iuf" for column in columns):
        real, imag = sorted(columns, key=lambda column: pair[column.base_name.casefold()])
        joined = _joined(variable.name, real, imag)
        yield replace(joined, inherited=variable.inherited, column=variable.column)
        return
    for column in columns:
        yield from _members(column, wants_complex)


def _columns(table: Variable) -> Iterator[Variable]:
    row_bytes = table.stored_dtype.itemsize * table.size // max([1, *table.shape[:1]])
    n_rows = max(1, _PIECE_BYTES // max(1, row_bytes))
    # No other column shares the time's reads, so they can be short enough for the CPU's cache.
    is_in_blocks = bool(table.block_shape)
    n_time_rows = n_rows if is_in_blocks else max(1, _TIME_PIECE_BYTES // max(1, row_bytes))
    latest: list[tuple[tuple[slice, ...], NDArray[Any]]] = []

    def records(index: tuple[slice, ...]) -> NDArray[Any]:
        """Keep the latest piece, since every column asks for the same rows in turn."""
        if (text_bytes := _text_bytes(table.stored_dtype)) > _MAX_TEXT_IN_ROW:
            check_text_size(table.label, table.size * text_bytes)
        if not (latest and latest[0][0] == index):
            latest.clear()
            latest.append((index, np.asarray(table.read_stored(index))))
        return latest[0][1]

    def column(number: int, field: str) -> Variable:
        def read(index: tuple[slice, ...]) -> NDArray[Any]:
            outer = index[: len(table.shape)]
            inner = (*[slice(None)] * len(outer), *index[len(outer) :])
            rows = range(table.shape[0])[outer[0]] if outer else range(0)
            step = n_time_rows if is_time else n_rows
            if not table.is_vector or len(rows) <= step:
                return records(outer)[field][inner].copy()
            parts = (rows[first : first + step] for first in range(0, len(rows), step))
            pieces = (records((slice(part.start, part.stop), *outer[1:])) for part in parts)
            return np.concatenate([piece[field][inner].copy() for piece in pieces])

        dtype = table.stored_dtype[field]
        more = (None,) * dtype.ndim
        # The table's units and gain are those of its samples, and not of its time.
        is_time = field.casefold() == "t" or "time" in field.casefold()
        return replace(
            table,
            name=f"{table.name}/{field.replace('/', '|')}",
            shape=table.shape + dtype.shape,
            stored_dtype=dtype.base,
            read_stored=read,
            dimensions=table.dimensions and table.dimensions + more,
            coordinates=table.coordinates and table.coordinates + more,
            attributes={} if is_time else table.attributes,
            inherited=(table.attributes, *table.inherited),
            block_shape=table.block_shape and table.block_shape + dtype.shape,
            column=number,
            table=table,
        )

    return (column(*item) for item in enumerate(table.stored_dtype.names or ()))


def _text_bytes(dtype: np.dtype[Any]) -> int:
    """Count the bytes of a record that are not numbers, which are read along with any column."""
    if dtype.base.names:
        return math.prod(dtype.shape) * sum(_text_bytes(dtype.base[it]) for it in dtype.base.names)
    return dtype.itemsize if dtype.base.kind in "SUV" else 0


def _joined(name: str, real: Variable, imag: Variable) -> Variable:
    def read(index: tuple[slice, ...]) -> NDArray[Any]:
        return _complex(real.read(*index), imag.read(*index))

    joined = _as_complex(real, np.result_type(real.dtype, imag.dtype))
    return replace(joined, name=name, read_stored=read)


def _as_complex(variable: Variable, part: np.dtype[Any]) -> Variable:
    dtype = np.result_type(part, np.complex64)
    return replace(variable, stored_dtype=dtype, load_dtype=None, table=None)


def _complex(real: NDArray[Any], imag: NDArray[Any]) -> NDArray[Any]:
    values = real.astype(np.result_type(real, imag, np.complex64))
    values.imag = imag
    return values
