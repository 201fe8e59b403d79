"""Channel names: device, then row `vv` from the bottom and column `hh` from the outside."""

import re
from typing import TypeAlias

Cell: TypeAlias = tuple[int, int]

N_ROWS, N_COLUMNS = 24, 8


def channel_name(device: str, cell: Cell) -> str:
    return f"{device}{cell[0]:02d}{cell[1]:02d}"


def grid_cell(name: str) -> Cell | None:
    match = re.fullmatch(r"[A-Z]+(\d\d)(\d\d)", name)
    return (int(match[1]), int(match[2])) if match else None


def rectangle(text: str) -> tuple[str, list[Cell]] | None:
    """The device, if given, and the cells of `1203`, `0101-2408` or `GT0101-2408`, row by row."""
    match = re.fullmatch(r"([A-Z]*)(\d?\d)(\d\d)(?:-(?:\1)?(\d\d)(\d\d))?", text)
    if not match:
        return None
    v1, h1 = int(match[2]), int(match[3])
    v2, h2 = (int(match[4]), int(match[5])) if match[4] else (v1, h1)
    return match[1], [(v, h) for v in range(v1, v2 + 1) for h in range(h1, h2 + 1)]
