"""Work out from a text file's first lines how its table of samples is written.

The rows of numbers come first: they give the separator, the decimal mark and the columns. The
lines above them are then the headings, a row of units and an instrument's preamble.
"""

import csv
import gzip
import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from intershot.pipelines.core.diagnostic import MAX_CHANNELS
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.containers import starts_with
from intershot.pipelines.readers.text.csv_table import MISSING_CELLS
from intershot.pipelines.readers.time_units import split_unit

# A space stands for any run of white space. Of two that fit equally well, the first is taken.
SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
COMMENT_MARKS = ("#", "%")
UNDECODED = "\N{REPLACEMENT CHARACTER}"
NOT_UTF8 = "The file is not in UTF-8: save it as that ('CSV UTF-8' in Excel)"
# The layout is found from this much of the file, which therefore limits the preamble.
MAX_HEAD_LINES = 1000
_MAX_HEAD_CHARACTERS = 2**23
# Fewer rows of numbers than this are not taken for a table.
MIN_ROWS = 16
# A few rows of this many numbers are rather a row for each channel.
_MIN_LONG_ROW = 1000
# The headings are among this many lines above the numbers, not counting empty ones.
_MAX_HEADING_LINES = 4

_NUMBER = re.compile(r"[+-]?((\d+([.,]\d+|\.)?|\.\d+)([ed][+-]?\d+)?|inf|infinity)", re.ASCII)
_SPELLINGS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{INFINITY}": "inf"})
# Such a cell is meant as a number, so that it is refused and not taken for text.
_ODD_NUMBER = re.compile(
    r"(?!\d\d?\.\d\d?\.\d{4})[(+-]?\d[\d.,'\s]*[)%-]?|[+-]?\d+[.,]\d+ ?[^\W\d]{1,3}"
)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
# pandas writes a duration like `0 days 00:00:00.000002`.
_DATE = re.compile(r"(\d{4}-\d\d-\d\d[T ]|-?\d+ days \+?)\d\d:\d\d:\d\d\S*")
_UNITS = re.compile(
    r"[(\[].*[)\]]|[-1%]|[pnu\u00b5\u03bc\ufffdmkM]?(s|V|A|T|W|eV|Hz|Pa|Wb|T/s)|"
    r"(?i:(milli|micro|nano)?(sec|second|volt|amp|ampere|watt|tesla)s?|counts?|a\.?u\.?|sequence)"
)
_NAME_AND_UNITS = re.compile(r"(.*?)\s*(?:\(([^()]*)\)|\[([^\[\]]*)\])|(.*?)(?: in | ?/ ?)(\w+)")
_TIME_HEADING = re.compile(
    r"t|tt|((relative|elapsed)[ _])?times?|time[ _]?(base|axis|stamps?)|date[ _]?time|x[-_]axis"
    r"|x_value|seconds?"
)
_BRACKETS = str.maketrans("\uff08\uff09\uff3b\uff3d", "()[]")
# LHD's data files list their columns in comments, such as `# ValName = 'A','B'`.
_LISTED = re.compile(r"#\s*(Dim|Val)(Name|Unit)\s*=(.*)")
# LabVIEW may repeat this header before each segment of rows.
END_OF_HEADER = "***End_of_Header***"
_SEGMENT_HEADER = re.compile(
    r"^Channels[\t,].*\n(?:[^\d\s+-].*\n|\s*\n)*?X_Value.*\n", re.MULTILINE
)

# Yokogawa starts each line of its header with a key, and leaves that column empty below.
_HEADER_KEYS = ("TraceName", "VUnit", "HUnit", "HResolution", "HOffset", "SampleRate", "BlockSize")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Heading(NamedTuple):
    name: str
    units: str

    @property
    def names_a_time(self) -> bool:
        return _TIME_HEADING.fullmatch(split_unit(self.name)[0]) is not None


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal: str
    kinds: tuple[str, ...]
    """What each column holds in the first rows: "number", "date", "text" or "empty"."""
    rows: Sequence[Row] = ()
    """The first rows of numbers."""
    headings: tuple[Heading, ...] = ()
    """One for each column. A name or units that the file does not give are empty."""
    above: Sequence[Row] = ()
    """The lines above the numbers that are not empty."""

    @property
    def value_columns(self) -> list[int]:
        return [at for at, kind in enumerate(self.kinds) if kind in ("number", "date")]


def open_text(path: Path) -> TextIO:
    opener: Callable[..., Any] = gzip.open if starts_with(path, b"\x1f\x8b") else open
    with opener(path, "rb") as file:
        encoding = json.detect_encoding(file.read(4))
    text: TextIO = opener(path, "rt", encoding=encoding, errors="replace")
    return text


def without_segment_headers(lines: str, more: TextIO) -> str:
    """Blank out LabVIEW's headers among these lines. One that they cut is finished from `more`."""
    for _ in range(MAX_HEAD_LINES):
        if lines.rfind("Channels") <= lines.rfind("X_Value"):
            break
        lines += more.readline(_MAX_HEAD_CHARACTERS)
    return _SEGMENT_HEADER.sub(lambda header: "\n" * header[0].count("\n"), lines)


def split(line: str, separator: str) -> list[str]:
    """Split a line into its cells, without the empty ones at its end."""
    if separator == " ":
        line = line.replace("\t", " ").strip()
    if '"' in line:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(None if separator == " " else separator)
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def is_comment(line: str) -> bool:
    return line.lstrip().startswith(COMMENT_MARKS) and not _SPREADSHEET_ERROR.match(line.lstrip())


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def to_number(cell: str) -> float | None:
    """Read a cell with either decimal mark. One that is missing gives NaN, and text gives None."""
    text = cell.casefold().translate(_SPELLINGS)
    if text in MISSING_CELLS or text == "-nan":
        return math.nan
    return float(text.replace(",", ".").replace("d", "e")) if _NUMBER.fullmatch(text) else None


def find_layout(path: Path) -> Layout | None:
    """Return the layout of the table in this file, or None if it holds no table of numbers.

    A table that cannot be read, or that could be read in two ways, raises an InputError.
    """
    with open_text(path) as file:
        if "\0" in (head := file.read(4096)):
            return None
        while head.count("\n") < MAX_HEAD_LINES and len(head) < _MAX_HEAD_CHARACTERS:
            if not (more := file.read(2**16)):
                head += "\n"
                break
            head += more
        if END_OF_HEADER in head and (first := _SEGMENT_HEADER.search(head)):
            rest = head[first.end() :] + file.readline(_MAX_HEAD_CHARACTERS)
            head = head[: first.end()] + without_segment_headers(rest, file)
    lines = head.split("\n")[:-1][:MAX_HEAD_LINES]
    try:
        return _layout_of(path, lines)
    except csv.Error:  # no table has a cell of such a length
        return None


def _layout_of(path: Path, lines: list[str]) -> Layout | None:
    filled = [line for line in lines if re.search(r"\d", line) and not is_comment(line)]
    if filled:
        _check_width(path, filled[-1], len(filled))
    if len(filled) < MIN_ROWS:
        return None
    # The last lines are surely below the preamble.
    sample = filled[-2 * MIN_ROWS :]
    fitting = [layout for it in SEPARATORS if (layout := _columns_of(sample, it))]
    if not fitting:
        return None

    def misfit(layout: Layout) -> tuple[float, int]:
        """Give the share of cells that are no numbers: in `1,5;2,5`, commas leave `5;2`."""
        cells = [cell for line in sample for cell in split(line, layout.separator)]
        n_odd = sum(to_number(cell) is None and not is_date(cell) for cell in cells)
        return n_odd / len(cells), -len(layout.value_columns)

    layout = _with_headings(lines, min(fitting, key=misfit))
    is_pairs_of_digits = layout.separator == "," and all(
        re.fullmatch(r"\s*[+-]?\d+,\d+([eE][+-]?\d+)?\s*|[^,.]*", line) for line in sample
    )
    if is_pairs_of_digits and not any(any(heading) for heading in layout.headings[1:]):
        # With no second heading, `1,5` is rather one number than two.
        layout = _with_headings(lines, Layout("\t", ",", ("number",)))
        # A whole number has no leading zero, so `1,05` settles it too.
        if not (any(layout.headings[0]) or re.search(r",0\d|[eE]", "\n".join(sample))):
            raise InputError(
                f"In {path}, '{sample[-1].strip()}' could be one number or two. Add a line of "
                "headings, one for each column."
            )
    return layout if len(layout.rows) >= MIN_ROWS else None


def _check_width(path: Path, line: str, n_rows: int) -> None:
    """Refuse very long rows of numbers, before any time is spent on them."""
    separator = next((it for it in SEPARATORS if it in line), " ")
    cells = split(line, separator)
    # A time and a count of the rows may come beside the channels.
    limit = MAX_CHANNELS + 2 if n_rows >= MIN_ROWS else _MIN_LONG_ROW
    if len(cells) > limit and all(_kind(cell) != "text" for cell in cells[1:_MIN_LONG_ROW]):
        raise InputError(
            f"{path} has rows of {len(cells):,} numbers. A table needs a row for each sample, and "
            f"a column for each of at most {MAX_CHANNELS:,} channels: save it transposed."
        )


def _kind(cell: str) -> str:
    if (number := to_number(cell)) is None:
        if _ODD_NUMBER.fullmatch(cell):
            return "number"
        return "date" if is_date(cell) else "text"
    return "empty" if math.isnan(number) else "number"


def _columns_of(sample: list[str], separator: str) -> Layout | None:
    """Tell what the columns hold if this is the separator, unless they are not mostly numbers."""
    columns = list(zip_longest(*(split(line, separator) for line in sample), fillvalue=""))
    kinds, fullest = [], 0
    for column in columns:
        found = [_kind(cell) for cell in column]
        kind = max(("number", "date", "text"), key=found.count)
        # A few words may be those of a preamble or of a footer.
        is_filled = found.count(kind) > (len(found) // 2 if kind == "text" else 0)
        kinds.append(kind if is_filled else "empty")
        fullest = max(fullest, found.count("number"), found.count("date"))
    n_numbers, n_texts = kinds.count("number"), kinds.count("text")
    # Words between numbers and spaces make a log, and not a table.
    if not n_numbers or n_texts > (0 if separator == " " else n_numbers - 1):
        return None
    # Prose has a number here and there, but a table has a column that is mostly numbers.
    if 2 * fullest < len(sample):
        return None
    numbers = "".join(
        "".join(column) for column, kind in zip(columns, kinds, strict=True) if kind == "number"
    )
    return Layout(separator, "," if numbers.count(",") > numbers.count(".") else ".", tuple(kinds))


def _with_headings(lines: list[str], layout: Layout) -> Layout:
    """Find where the numbers start, and the headings above them."""
    rows = [Row(at, split(line, layout.separator)) for at, line in enumerate(lines, 1)]
    rows = [row for row in rows if row.cells]
    columns = layout.value_columns

    def is_data(row: Row, allowed: int) -> bool:
        """Judge by the first of the columns, and by at most `allowed` others with text."""
        kinds = [_kind(row.cells[at]) for at in columns if at < len(row.cells)]
        if is_comment(lines[row.line - 1]) or not kinds or kinds[0] == "text":
            return False
        if row.cells[0] in _HEADER_KEYS:
            return False
        return kinds.count("text") <= allowed and not set(kinds) <= {"empty"}

    # A preamble may have a line of numbers too, but hardly several in a row.
    start, n_in_a_row = len(rows), 0
    for index, row in enumerate(rows):
        n_in_a_row = n_in_a_row + 1 if is_data(row, 0) else 0
        if n_in_a_row == MIN_ROWS // 2:
            start = index + 1 - n_in_a_row
            break
    # Rows above that run are data too if they are only damaged, or set apart by a comment.
    for index in reversed(range(start)):
        row = rows[index]
        # A row that starts with an empty cell and has words is headings, such as `,A,B`.
        allowed = len(columns) if row.cells[0] else 0
        if len(row.cells) > columns[-1] and is_data(row, allowed):
            start = index
        elif (cells := _heading_in(lines[row.line - 1], layout)) is not None:
            # Right below the time's heading, a row is data even if its first cell is damaged.
            if start == index + 2 and any(as_heading(cell).names_a_time for cell in cells):
                between = rows[index + 1]
                if len(between.cells) > columns[-1] and not is_comment(lines[between.line - 1]):
                    start -= 1
            break
    if start + 1 < len(rows) and _numbers_the_columns(rows[start], rows[start + 1]):
        start += 1
    above = rows[:start]
    keyed = {row.cells[0]: ["", *row.cells[1:]] for row in above if row.cells[0] in _HEADER_KEYS}
    listed = {
        match[1] + match[2]: [it.strip(" '\"") for it in match[3].split(",")]
        for row in above
        if (match := _LISTED.match(lines[row.line - 1]))
    }
    if "ValName" in listed:
        blank = [""] * (len(layout.kinds) - len(listed["ValName"]))
        names = listed.get("DimName", blank) + listed["ValName"]
        headings = _paired(names, listed.get("DimUnit", blank) + listed.get("ValUnit", []), layout)
    elif "TraceName" in keyed:
        headings = _paired(keyed["TraceName"], keyed.get("VUnit", []), layout)
    else:
        last = [row for row in above[-_MAX_HEADING_LINES:] if row.cells[0] not in keyed]
        headings = _headings([lines[row.line - 1] for row in last], layout)
    kinds = (*layout.kinds, *["empty"] * (len(headings) - len(layout.kinds)))
    return replace(layout, kinds=kinds, rows=rows[start:], headings=headings, above=above)


def _numbers_the_columns(row: Row, below: Row) -> bool:
    """Recognise headings such as `0,1,2,3`, which pandas writes, above other numbers."""
    cells = row.cells if row.cells[0] else row.cells[1:]
    counts = [[str(first + at) for at in range(len(cells))] for first in (0, 1)]
    is_whole = all(cell.lstrip("+-").isdigit() for cell in below.cells)
    return cells in counts and (not row.cells[0] or (len(cells) > 2 and not is_whole))


def _heading_in(line: str, layout: Layout) -> list[str] | None:
    """Return the line's cells if it has a heading or units for most columns of numbers."""
    line = line.lstrip("".join(COMMENT_MARKS)) if is_comment(line) else line
    columns, n_columns = layout.value_columns, len(layout.kinds)
    if layout.separator == " ":
        # Headings may have spaces themselves, and `numpy.savetxt` takes any text for them.
        ways = [
            split(line, " "),
            re.split(r"\s+(?![\s(\[])", line.strip()),
            re.split(r"\s{2,}|\t", line.strip()),
            split(line, ","),
        ]
        cells = next((cells for cells in ways if len(cells) == n_columns), [])
    else:
        cells = split(line, layout.separator)
        # The comma in `Time, ms` separates no columns.
        if len(cells) == n_columns + 1 and split_unit(f"t {cells[1]}")[0] == "t":
            cells[:2] = [f"{cells[0]} ({cells[1]})"]
        if len(cells) == 1 and len(words := split(line, " ")) == n_columns:
            cells = words if Heading(words[0], "").names_a_time else cells
    filled = [cells[at] for at in columns if at < len(cells) and cells[at]]
    if 2 * len(filled) <= len(columns) and not (filled and not cells[0]):
        return None
    # A fraction beside a name is a line of the preamble, unless that name is the time's.
    has_fraction = any(_kind(cell) == "number" and not cell.isdigit() for cell in filled)
    return None if has_fraction and not as_heading(cells[0]).names_a_time else cells


def _headings(lines: Sequence[str], layout: Layout) -> tuple[Heading, ...]:
    """Find the names and the units among the last lines above the numbers."""
    first = layout.value_columns[0]
    names: list[str] = []
    units: list[str] = []
    for line in reversed(lines):
        if (cells := _heading_in(line, layout)) is None:
            continue
        filled = [cells[at] for at in layout.value_columns if at < len(cells) and cells[at]]
        if not units and all(map(_UNITS.fullmatch, filled)):
            units = cells
        elif as_heading(cells[first]).names_a_time:
            names = cells
            break
        elif not names:
            names = cells
    # Siglent calls every column `Value`, and names the channels in a line `Source`.
    for cells in (split(line, layout.separator) for line in lines):
        if cells[:1] == ["Source"] and len(cells) == len(names) and set(names[1:]) == {"Value"}:
            names = [names[0], *cells[1:]]
    # Alone, or below a line of the preamble, that is more likely a name than amperes.
    if units == ["A"] and (not names or "," in names[0]):
        names, units = units, []
    return _paired(names, units, layout)


def _paired(names: Sequence[str], units: Sequence[str], layout: Layout) -> tuple[Heading, ...]:
    headings = []
    for name, stated, _ in zip_longest(names, units, layout.kinds, fillvalue=""):
        heading = as_heading(name)
        is_units = _UNITS.fullmatch(stated) is not None
        headings.append(heading._replace(units=stated.strip("()[] -")) if is_units else heading)
    return tuple(headings)


def as_heading(text: str) -> Heading:
    """Split `Time (ms)`, `Time [ms]`, `Time/ms` or `Time in ms`."""
    text = " ".join(text.translate(_BRACKETS).split())
    if match := _NAME_AND_UNITS.fullmatch(f" {text}"):
        if match[1] is not None:
            return Heading(match[1].strip(), (match[2] or match[3] or "").strip(" -"))
        if _UNITS.fullmatch(match[5]) and not match[5].isdigit():
            return Heading(match[4].strip(), match[5])
    return Heading(text, "")
