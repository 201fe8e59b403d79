"""Parse a text table's numbers into a temporary file, from which any part can then be read.

pandas parses a block of lines at a time. A block that it cannot take is first gone through line by
line, which drops comments and a footer, or finds the cell to blame.
"""

import io
import math
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import overlaps
from intershot.pipelines.readers.text.layout import (
    END_OF_HEADER,
    Layout,
    is_comment,
    is_date,
    open_text,
    split,
    to_number,
    without_segment_headers,
)

# A block of a very wide table is longer, since pandas has a cost for each column.
_BLOCK_CHARACTERS = 2**22
_MIN_BLOCK_CHARACTERS_PER_COLUMN = 2**11
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_SUMMARY = re.compile(r"(?i)(mean|average|median|sum|total|min|max|std|stdev|rms)[a-z]*\W*")
# SCPI instruments write 9.9E+37 for a value that is out of range, and 9.91E+37 for none at all.
_OVERRANGE = (9.89e37, 9.92e37)


class Numbers:
    """Columns of float64 in a file, which holds one block of rows after another."""

    def __init__(self, file: io.BufferedRandom, columns: Sequence[int]) -> None:
        self._file = file
        self._places = {column: place for place, column in enumerate(columns)}
        self._starts = [0]
        self.n_rows = 0
        """The number of rows, without any empty ones at the end."""
        self.n_overrange = 0
        """The number of cells that held an instrument's mark for a value out of range."""
        self.first_date = ""
        """The date from which any dates are counted."""
        self.stump = ""
        """The last line, if it was left out because it seems to be cut off."""

    def append(self, block: Float64) -> None:
        """Add rows, given as (column, row)."""
        block = np.ascontiguousarray(block)
        if block.size and not -_OVERRANGE[0] < block.min() <= block.max() < _OVERRANGE[0]:
            is_marked = (np.abs(block) > _OVERRANGE[0]) & (np.abs(block) < _OVERRANGE[1])
            self.n_overrange += int(is_marked.sum())
            block = np.where(is_marked, np.nan, block)
        if not np.isnan(block[:, -1:]).all():
            self.n_rows = self._starts[-1] + block.shape[1]
        elif len(filled := np.flatnonzero(~np.isnan(block).all(axis=0))):
            self.n_rows = self._starts[-1] + int(filled[-1]) + 1
        self._file.write(block.data)
        self._starts.append(self._starts[-1] + block.shape[1])

    def read(self, column: int, start: int, stop: int) -> Float64:
        """Return the rows `start:stop` of one of the table's columns."""
        values, done = np.empty(max(0, stop - start)), 0
        for at, rows in overlaps(self._starts, start, stop):
            begin, end = self._starts[at : at + 2]
            before = begin * len(self._places) + self._places[column] * (end - begin)
            self._file.seek(8 * (before + rows.start))
            done += self._file.readinto(values[done : done + len(rows)].data) // 8
        return values[:done]


@contextmanager
def parse_numbers(
    path: Path, layout: Layout, columns: Sequence[int], *, has_clock: bool
) -> Iterator[Numbers]:
    """Parse these columns. Dates become seconds since the first.

    With `has_clock`, a column dates or counts the rows, so that a row of empty cells is no sample.
    """
    _check_decimal_mark(path, layout, columns)
    parser = _Parser(path, layout, columns)
    with open_text(path) as text, tempfile.TemporaryFile() as file:
        numbers = Numbers(file, columns)
        for _ in range(layout.rows[0].line - 1):
            text.readline()
        size = max(_BLOCK_CHARACTERS, _MIN_BLOCK_CHARACTERS_PER_COLUMN * len(layout.kinds))
        # Without a clock, nothing would show a pause between LabVIEW's segments.
        has_segments = has_clock and any(row.cells[0] == END_OF_HEADER for row in layout.above)
        while lines := text.read(size) + text.readline(size):
            if has_segments:
                lines = without_segment_headers(lines, text)
            if _is_cut_off(last := lines[lines.rfind("\n") + 1 :], layout):
                lines, numbers.stump = lines.removesuffix(last), last
            block = parser.parse(lines)
            if has_clock and np.isnan(block[0]).any():
                block = block[:, ~np.isnan(block).all(axis=0)]
            numbers.append(block)
        if parser.first_date is not None:
            numbers.first_date = parser.first_date.isoformat()
        yield numbers


def _is_cut_off(line: str, layout: Layout) -> bool:
    """Tell whether a line without a line end stops sooner than any of the first rows does."""
    cells = split(line, layout.separator)
    if not (cells and line.endswith(cells[-1]) and re.fullmatch(r"[\d.,eEdD+-]+", cells[-1])):
        return False

    def length(cells: list[str]) -> tuple[int, int]:
        return len(cells), len(cells[-1].lstrip("+-"))

    others = [length(row.cells) for row in layout.rows if row.cells != cells]
    return bool(others) and not is_comment(line) and length(cells) < min(others)


def _check_decimal_mark(path: Path, layout: Layout, columns: Sequence[int]) -> None:
    """Refuse commas that may as well separate thousands. Beside semicolons they never do."""
    if layout.decimal == "." or layout.separator == ";":
        return
    with_commas = [
        (row.line, cell)
        for row in layout.rows
        for at, cell in enumerate(row.cells)
        if "," in cell and at in columns
    ]
    if with_commas and all(_THOUSANDS.fullmatch(cell) for _, cell in with_commas):
        line, cell = with_commas[0]
        raise InputError(
            f"{path}, line {line}: the comma in '{cell}' could mark decimals or thousands. Save "
            "the numbers like 1234.5."
        )


class _Parser:
    """Parses consecutive blocks of a table's lines."""

    def __init__(self, path: Path, layout: Layout, columns: Sequence[int]) -> None:
        self._path, self._layout, self._columns = path, layout, list(columns)
        self._line = layout.rows[0].line
        self._dates = [at for at in columns if layout.kinds[at] == "date"]
        self.first_date: Any = None
        self._is_full = True
        """Whether no cell has been missing so far. pandas is faster if it need not look for any."""
        self._footer: tuple[int, str] | None = None
        """The first line of words below the numbers, after which no number may come."""
        seen = {at for row in layout.rows for at, cell in enumerate(row.cells) if cell}
        self._width = len(layout.kinds)
        self._keeps_blanks = self._width == 1 and any(
            below.line == row.line + 1 for row, below in pairwise(layout.rows)
        )
        """Whether an empty line is an empty cell: in one column that is not double-spaced."""
        self._skipped = {
            at
            for at, heading in enumerate(layout.headings)
            if at not in columns and (at in seen or heading.name)
        }
        """The columns that may hold anything. All others that are not wanted must be empty."""

    def parse(self, lines: str) -> Float64:
        """Return the block's numbers as (column, row)."""
        encoded, block = lines.encode(), None
        # pandas would end a cell at a zero byte.
        if self._footer is None and b"\0" not in encoded:
            # Each way that fails leaves the block to a slower one, of which the last says why.
            for is_full in (True, False) if self._is_full else (False,):
                self._is_full = is_full
                with suppress(ValueError):
                    block = self._parse(encoded, self._layout.separator, self._layout.decimal)
                    break
        if block is None:
            self._is_full = False  # the cleaned lines may have missing cells
            block = np.empty((len(self._columns), 0))
            if cleaned := "\n".join(self._cleaned(lines)):
                block = self._parse(cleaned.encode(), "\t", ".")
        self._line += int(np.count_nonzero(np.frombuffer(encoded, np.uint8) == ord("\n")))
        return block

    def _parse(self, lines: bytes, separator: str, decimal: str) -> Float64:
        import pandas as pd

        texts = {*self._skipped, *self._dates}
        types = {at: object if at in texts else np.float64 for at in range(self._width)}
        # Before 3.1, pandas gets a number's last bit wrong unless it is asked not to.
        is_exact = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
        frame = pd.read_csv(
            io.BytesIO(lines),
            sep=r"\s+" if separator == " " else separator,
            decimal=decimal,
            header=None,
            dtype=types if texts else np.float64,
            skipinitialspace=not self._is_full,
            na_filter=not self._is_full,
            skip_blank_lines=not self._keeps_blanks,
            low_memory=False,
            **({} if is_exact else {"float_precision": "round_trip"}),
        )
        others = set(frame.columns) - {*self._columns, *self._skipped}
        if any(frame[at].notna().any() for at in others):
            raise ValueError("a value is in no column")
        frame = frame.reindex(columns=self._columns)
        for at in self._dates:
            if any("days" in cell for cell in self._layout.rows[1].cells[at : at + 1]):
                frame[at] = pd.to_timedelta(frame[at]) / pd.Timedelta(seconds=1)
                continue
            dates = pd.to_datetime(frame[at], format="ISO8601", utc=True)
            if self.first_date is None:
                self.first_date = dates.iloc[0]
            frame[at] = (dates - self.first_date) / pd.Timedelta(seconds=1)
        return np.asarray(frame.to_numpy(np.float64).T)

    def _cleaned(self, lines: str) -> Iterator[str]:
        """Yield the rows with tabs and plain numbers, or raise an InputError for a bad cell."""
        for line, text in enumerate(lines.removesuffix("\n").split("\n"), self._line):
            is_blank = not text.strip("\0\x1a \t")
            if is_blank and self._keeps_blanks:
                yield "nan"
            if is_blank or is_comment(text):
                continue
            cells = split(text, self._layout.separator)
            padded = cells + [""] * (self._width - len(cells))
            values = {at: self._value(at, padded[at]) for at in self._columns}
            is_summary = cells and 0 in values and _SUMMARY.fullmatch(cells[0])
            if is_summary or (cells and all(to_number(it) is None for it in cells if it)):
                self._footer = self._footer or (line, text)
                continue
            if cells and self._footer is not None:
                raise self._error(
                    self._footer[0],
                    f"'{self._footer[1].strip()[:40]}' is not a row of numbers, and more rows "
                    "follow. A file must hold one table.",
                )
            if any(
                cell
                for at, cell in enumerate(cells)
                if at not in values and at not in self._skipped
            ):
                raise self._error(line, "it has a value outside the table's columns.")
            for at, value in values.items():
                if value is None:
                    like = f"1234{self._layout.decimal}5, with any units in the heading"
                    raise self._error(
                        line,
                        f"'{padded[at][:40]}' is not like the other values of its column. Write it "
                        f"like {'2024-01-31 12:00:00.5' if at in self._dates else like}.",
                    )
            yield "\t".join(values.get(at) or "nan" for at in range(self._width))

    def _value(self, column: int, cell: str) -> str | None:
        """Spell a cell so that pandas reads it, or return None if it does not suit its column."""
        number = to_number(cell)
        if column in self._dates:
            return cell if is_date(cell) or (number is not None and math.isnan(number)) else None
        other_mark = "," if self._layout.decimal == "." else "."
        return None if number is None or other_mark in cell else repr(number)

    def _error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self._path}, line {line}: {problem}")
