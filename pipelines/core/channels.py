"""Channel names: their place on an ECEI grid, and the forms in which users type them."""

import functools
import itertools
import re
import string
import unicodedata
from collections.abc import Sequence
from typing import TypeAlias

from intershot.pipelines.core.errors import InputError, suggest

Cell: TypeAlias = tuple[int, int]
"""An ECEI channel's row, counted from the bottom, and its column, counted from the outside."""
N_ROWS, N_COLUMNS = 24, 8
# The pixels of any other camera are named as if it were a device of this name.
_PIXEL = "PX"
_CAMERAS = ("GT", "GR", "HT", "L", "H", "G", "LFS", "HFS")


def channel_name(device: str, cell: Cell) -> str:
    return f"{device}{cell[0]:02d}{cell[1]:02d}"


def grid_cell(name: str) -> Cell | None:
    """Read the cell from an ECEI channel's name: (12, 3) for GT1203, and None for other names."""
    match = re.fullmatch(r"(?:ECEI_)?[A-Z]+(\d{4})", name) or re.fullmatch(
        rf"{_PIXEL}((?:\d\d){{3,5}})", name
    )
    if not match:
        return None
    width = len(match[1]) // 2
    return int(match[1][:width]), int(match[1][width:])


def pixel_names(n_rows: int, n_columns: int) -> tuple[str, ...]:
    """Name a camera's pixels by row and column, from PX0101 on."""
    width = max(2, len(str(max(n_rows, n_columns))))
    cells = itertools.product(range(1, n_rows + 1), range(1, n_columns + 1))
    return tuple(f"{_PIXEL}{row:0{width}}{column:0{width}}" for row, column in cells)


def is_camera(names: Sequence[str]) -> bool:
    """Tell whether all names are of a known camera's channels, and so give their grid."""
    return all(
        (cell := grid_cell(name))
        and min(cell) >= 1
        and (
            device_of(name) == _PIXEL
            or (device_of(name) in _CAMERAS and cell[0] <= N_ROWS and cell[1] <= N_COLUMNS)
        )
        for name in names
    )


def device_of(name: str) -> str:
    """Return the device in an ECEI channel's name: GT for GT1203."""
    return name.removeprefix("ECEI_").rstrip(string.digits)


def rectangle(text: str) -> tuple[str, list[Cell]] | None:
    """Parse `1203`, `0101-2408` or `GT0101-2408` into its device, if any, and its cells by row."""
    if (parsed := _sides(text)) is None:
        return None
    device, rows, columns = parsed
    return device, list(itertools.product(rows, columns))


def _sides(text: str) -> tuple[str, range, range] | None:
    """Parse a rectangle into its device, its rows and its columns."""
    match = re.fullmatch(r"([A-Z]*)(\d?\d)(\d\d)(?:-(?:\1)?(\d\d)(\d\d))?", text)
    if not match:
        return None
    v1, h1 = int(match[2]), int(match[3])
    v2, h2 = (int(match[4]), int(match[5])) if match[4] else (v1, h1)
    return match[1], range(v1, v2 + 1), range(h1, h2 + 1)


def match_channels(name: str, channels: Sequence[str]) -> list[int]:
    """Find the rows that one name means.

    An exact match wins, then one that differs only in case, and then ECEI's short forms.
    """
    if name in channels:
        return [channels.index(name)]
    folded = _folded(name)
    plain = folded.replace("ecei_", "")
    by_name, cells = _index(tuple(channels))
    same = [row for key in {folded, plain} for row in by_name.get(key, ())]
    if same:
        return same if len(same) == 1 else []
    if (sides := _sides(plain.upper())) is None:
        return []
    device, heights, columns = sides
    return [
        row
        for row, (height, column) in cells.items()
        if height in heights
        and column in columns
        and (not device or device == device_of(channels[row]))
    ]


@functools.lru_cache(maxsize=4)
def _index(channels: tuple[str, ...]) -> tuple[dict[str, list[int]], dict[int, Cell]]:
    """Return the rows of each folded name and the cell of each row, once for a long list."""
    by_name: dict[str, list[int]] = {}
    for row, name in enumerate(channels):
        by_name.setdefault(_folded(name), []).append(row)
    return by_name, {row: cell for row, name in enumerate(channels) if (cell := grid_cell(name))}


def _folded(name: str) -> str:
    """Normalise a name: an accent may be typed as one character or two, and a micro as a mu."""
    return unicodedata.normalize("NFKC", name.strip()).casefold()


def rejoin_names(names: Sequence[str], channels: Sequence[str]) -> list[str]:
    """Put names such as "Te, core" together again, after a typed list was split at its commas.

    Parts that are all channels themselves stay apart.
    """
    by_parts = {tuple(map(_folded, name.split(","))): name for name in channels if "," in name}
    lengths = sorted(set(map(len, by_parts)), reverse=True)
    joined, start = [], 0
    while start < len(names):
        name, length = names[start], 1
        for parts in (names[start : start + count] for count in lengths):
            whole = by_parts.get(tuple(map(_folded, parts)))
            if whole and not all(match_channels(part, channels) for part in parts):
                name, length = whole, len(parts)
                break
        joined.append(name)
        start += length
    return joined


def find_channels(names: Sequence[str], channels: Sequence[str], setting: str) -> list[int]:
    """Find the rows that `names` mean, in the order given and each once, or refuse a name."""
    rows: dict[int, None] = {}
    for name in dict.fromkeys(rejoin_names(names, channels)):
        found = match_channels(name, channels)
        if not found:
            raise InputError(
                f"{setting} names '{name}', which is not among the {len(channels)} channels "
                f"({channels[0]} to {channels[-1]}).{suggest(name, list(channels))}"
            )
        rows |= dict.fromkeys(found)
    return list(rows)
