"""Read a CSV table of numbers, mostly with a `channel` column, as spreadsheets save it."""

import csv
import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.system.paths import read_settings_file

# A heading is a name and perhaps units, as in `phi`, `phi_deg`, `phi (deg)` or `phi [deg]`.
_HEADING = re.compile(r"([a-z]+)[\s_/]*[(\[]?([a-z°]*)[)\]]?")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
MISSING_CELLS = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average):?")


class _Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """The rows of a CSV file."""

    subject: str
    """The setting and the file, for messages."""
    lines: list[int]
    channels: list[str]
    columns: dict[str, Float64]
    """The numbers in SI units and rad, by the quantity's name, with NaN for an empty cell."""
    without_units: set[str]
    """The quantities whose headings name no units."""
    ignored: list[str]
    """The headings that mean nothing to us."""
    has_headings: bool

    def error(self, index: int, problem: str) -> InputError:
        return InputError(f"{self.subject}, line {self.lines[index]}: {problem}")


def read_table(
    path: Path,
    setting: str,
    quantities: Mapping[str, Mapping[str, float]],
    *,
    bare: Sequence[str] = (),
) -> Table:
    """Read the table that a setting names.

    `quantities` has the columns to look for, each with its units and how many of them make the SI
    unit. The separator is a comma, a semicolon or a tab. Lines above the headings are skipped.

    `bare` asks for a table without channels, and names its columns in case it has no headings.
    Such a table may also have spaces between its cells, a row of units and a row of totals.
    """
    names = {name.casefold(): name for name in quantities}
    subject = f"{setting} {path}"
    content = read_settings_file(path, setting, "table" if bare else "table of channels")
    try:
        text = content.decode(json.detect_encoding(content))
        separator, headings, rows = _split(text, subject, names, bare)
    except (UnicodeError, csv.Error):
        raise InputError(f"{subject} is not a text file in UTF-8. Save it as CSV UTF-8.") from None
    has_headings = bool(headings)
    headings = headings or list(bare[: len(rows[0].cells)])
    at_channel = None if bare else [it.casefold() for it in headings].index("channel")
    if bare:
        rows = [it for it in rows if not any(map(_SUMMARY.fullmatch, map(str.lower, it.cells)))]
        if rows and (with_units := _with_units(headings, rows[0].cells, names, quantities)):
            headings, rows = with_units, rows[1:]
    if not rows:
        raise InputError(f"{subject} has no rows below its headings.")
    for line, cells in rows:
        if any(cells[len(headings) :]) or len(cells) < len(headings):
            raise InputError(
                f"{subject}, line {line}: it has {len(cells)} cells under {len(headings)} headings."
            )
        if at_channel is not None and not cells[at_channel]:
            raise InputError(f"{subject}, line {line}: the channel's name is missing.")

    found: dict[str, tuple[int, str]] = {}
    ignored = []
    for place, heading in enumerate(headings):
        match = _HEADING.fullmatch(heading.casefold())
        if not (match and match[1] in names and match[2] in quantities[names[match[1]]]):
            ignored += [heading] if heading and place != at_channel else []
        elif (name := names[match[1]]) in found:
            raise InputError(f"{subject} has two columns for {name}. Keep one.")
        else:
            found[name] = place, match[2]
    places = [place for place, _ in found.values()]
    numbers = _numbers(
        [_Row(line, [cells[at] for at in places]) for line, cells in rows], subject, separator
    )
    return Table(
        subject,
        lines=[row.line for row in rows],
        channels=[] if at_channel is None else [row.cells[at_channel] for row in rows],
        columns={
            name: values / quantities[name][units]
            for (name, (_, units)), values in zip(found.items(), numbers.T, strict=True)
        },
        without_units={name for name, (_, units) in found.items() if not units},
        ignored=ignored,
        has_headings=has_headings,
    )


def _split(
    text: str, subject: str, names: Collection[str], bare: Sequence[str]
) -> tuple[str, list[str], list[_Row]]:
    """Find the separator, and return it, the headings if there are any, and the rows."""
    without_headings = None
    for separator in ",;\t " if bare else ",;\t":
        lines = text.splitlines(True)
        if separator == " ":
            lines = [" ".join(line.split()) for line in lines]
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        filled = [row for row in rows if any(row.cells) and not row.cells[0].startswith("#")]
        for line, cells in rows:
            # NumPy's `savetxt` writes the headings as a comment.
            headings = [cell.lstrip("# ") for cell in cells if (cell, separator) != ("#", " ")]
            if bare:
                are_headings = sum(_quantity(heading) in names for heading in headings) > 1
            else:
                are_headings = len(headings) > 1 and "channel" in map(str.casefold, headings)
            if are_headings:
                while not headings[-1]:
                    headings.pop()
                return separator, headings, [row for row in filled if row.line > line]
        first = filled[0].cells if filled else []
        if 1 < len(first) <= len(bare) and all(_NUMBER.fullmatch(it.lower()) for it in first):
            without_headings = without_headings or (separator, filled)
    if without_headings:
        return without_headings[0], [], without_headings[1]
    wanted = f"names such as {', '.join(bare)}" if bare else "'channel' and another column"
    raise InputError(
        f"{subject} has no line of headings with {wanted}, separated by commas, semicolons or tabs."
    )


def _quantity(heading: str) -> str:
    """Return a heading's name in lower case, without its units."""
    return match[1] if (match := _HEADING.fullmatch(heading.casefold())) else ""


def _with_units(
    headings: list[str],
    cells: list[str],
    names: Mapping[str, str],
    quantities: Mapping[str, Mapping[str, float]],
) -> list[str] | None:
    """Return the headings with the units in these cells, or None if that is no row of units."""
    joined = list(headings)
    for place, (heading, cell) in enumerate(zip(headings, cells, strict=False)):
        if (name := names.get(_quantity(heading))) and (units := cell.casefold().strip("()[] -")):
            if not (heading.isalpha() and units.isalpha()) or units not in quantities[name]:
                return None
            joined[place] = f"{heading} ({units})"
    return None if joined == headings else joined


def _numbers(rows: list[_Row], subject: str, separator: str) -> Float64:
    """Convert cells to (row, column). A comma is a decimal mark, unless it could be another."""
    texts = [[cell.casefold().replace("\N{MINUS SIGN}", "-") for cell in row.cells] for row in rows]
    every = [text for row in texts for text in row]
    could_be_thousands = all(_THOUSANDS.fullmatch(text) for text in every if "," in text)
    is_comma_unclear = any("." in text for text in every) or (
        could_be_thousands and separator != ";"
    )
    numbers = np.full((len(rows), len(rows[0].cells)), np.nan)
    for (line, cells), row, values in zip(rows, texts, numbers, strict=True):
        for place, text in enumerate(row):
            if text in MISSING_CELLS:
                continue
            is_number = _NUMBER.fullmatch(text) and not ("," in text and is_comma_unclear)
            values[place] = float(text.replace(",", ".")) if is_number else math.nan
            if not math.isfinite(values[place]):
                raise InputError(
                    f"{subject}, line {line}: '{cells[place][:40]}' is not a plain number. Write "
                    "it like 1234.5, with any units in the heading."
                )
    return numbers
