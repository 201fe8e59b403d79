"""Delta's `analysis` section: which statistics, and of which rectangles of channels."""

import re
from typing import Any

from intershot.kernels.statistics import DEFAULT_STATISTICS
from intershot.pipelines.delta_config.tables import Table, Translation
from intershot.pipelines.ecei.grid import N_COLUMNS, N_ROWS, rectangle

_TASKS = {
    "crosspower": ["cross_power"],
    "coherence": ["coherence"],
    "crossphase": ["cross_phase"],
    "crosscorr": ["cross_correlation"],
    "spectral_gap": ["cross_power", "coherence", "cross_phase"],
}
_WHOLE_CAMERA = [1, 1, N_ROWS, N_COLUMNS]
_DEFINITIONS = {
    "coherence": (
        "coherence is the paper's, from the averaged cross-spectrum. What Delta calls coherence is "
        "the statistic phase_locking, which is lower."
    ),
    "cross_phase": (
        "cross_phase is the angle of the mean cross-spectrum, and not the mean of the angles as on "
        "Delta's CPUs."
    ),
}


def translate_analysis(section: Table, result: Translation) -> None:
    wanted, tables = set(), []
    for key in section:
        if key == "null":
            section.skip(key)
            result.set("preprocess", keep=True)
        elif names := _TASKS.get(re.sub(r"_c[uy]$", "", key.lower())):
            wanted |= set(names)
            tables.append(_pairs(section.table(key)))
    statistics = [name for name in DEFAULT_STATISTICS if name in wanted]
    tables = [table for at, table in enumerate(tables) if table not in tables[:at]]
    result.set("analysis", statistics=statistics)
    if tables and not any(_is_every_pair(table, result) for table in tables):
        result.set("analysis", pairs=tables[0] if len(tables) == 1 else tables)
    if len(tables) > 1:
        result.notes.append(
            "The tasks name different pairs. Each statistic is stored for them all."
        )
    result.notes += [text for name, text in _DEFINITIONS.items() if name in wanted]


def _pairs(task: Table) -> dict[str, Any]:
    task.skip("channel_chunk_size")
    ref, cmp = (_rectangle(task, key) for key in ("ref_channels", "cmp_channels"))
    return {"ref": [ref], "cmp": [cmp], "both_orders": False}


def _rectangle(task: Table, key: str) -> str:
    corners = task.get(key, list, _WHOLE_CAMERA)
    is_whole = len(corners) == 4 and all(type(it) is int and 0 < it < 100 for it in corners)
    if not (is_whole and corners[0] <= corners[2] and corners[1] <= corners[3]):
        raise task.refusal(key, "[first row, first column, last row, last column], counted from 1")
    return "{:02d}{:02d}-{:02d}{:02d}".format(*corners)


def _is_every_pair(table: dict[str, Any], result: Translation) -> bool:
    def cells(texts: list[str]) -> set[tuple[int, int]]:
        return {cell for text in texts for cell in (rectangle(text) or ("", []))[1]}

    channels = cells(result.settings.get("source.channels", [f"0101-{N_ROWS}0{N_COLUMNS}"]))
    return channels <= cells(table["ref"]) & cells(table["cmp"])
