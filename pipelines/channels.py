"""Channels and pairs as users name them, turned into positions in the input."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from intershot.kernels.arrays import Indices
from intershot.pipelines.config import PairLists, SourceConfig
from intershot.pipelines.ecei.grid import grid_cell, rectangle
from intershot.pipelines.errors import InputError
from intershot.pipelines.setting_types import suggest

_MAX_PAIRS = 5_000_000


def match_channels(name: str, channels: Sequence[str]) -> list[int]:
    """An exact name, else one that differs only in case, else ECEI's short forms."""
    if name in channels:
        return [channels.index(name)]
    folded = _folded(name)
    plain = folded.replace("ecei_", "")
    same = [row for row, other in enumerate(channels) if _folded(other) in (folded, plain)]
    if same:
        return same if len(same) == 1 else []
    device, cells = rectangle(plain.upper()) or ("", [])
    wanted = set(cells)
    return [
        row
        for row, other in enumerate(channels)
        if grid_cell(other) in wanted and device in ("", other[:-4])
    ]


def _folded(name: str) -> str:
    """An accent may be typed as one character or two, and a micro sign as a mu."""
    return unicodedata.normalize("NFKC", name.strip()).casefold()


def find_channels(names: Sequence[str], channels: Sequence[str], setting: str) -> list[int]:
    """The rows that `names` mean, in the order given and each once."""
    rows: list[int] = []
    for name in names:
        found = match_channels(name, channels)
        if not found:
            raise InputError(
                f"{setting} names '{name}', which is not among the {len(channels)} channels "
                f"({channels[0]} to {channels[-1]}).{suggest(name, list(channels))}"
            )
        rows += found
    return list(dict.fromkeys(rows))


def select_rows(config: SourceConfig, channels: Sequence[str]) -> list[int]:
    """The rows of `source.channels`, ascending."""
    # Checked here, where channels that were left out are still known.
    find_channels(config.bad_channels, channels, "source.bad_channels")
    if config.channels is None:
        return list(range(len(channels)))
    return sorted(find_channels(config.channels, channels, "source.channels"))


def select_pairs(
    choice: str | PairLists | tuple[PairLists, ...], channels: Sequence[str], is_ecei: bool
) -> tuple[Indices, Indices]:
    """The ref and the cmp row of every pair, in the store's order."""
    if not isinstance(choice, str):
        return _listed_pairs(choice if isinstance(choice, tuple) else (choice,), channels)
    if choice == "all":
        _check_count(len(channels) * (len(channels) + 1) // 2)
        ref, cmp = np.triu_indices(len(channels))
        return ref, cmp
    pairs = (
        _grid_neighbours(channels) if is_ecei else [(i, i + 1) for i in range(len(channels) - 1)]
    )
    if not pairs:
        raise InputError('analysis.pairs is "neighbours", but no two channels are adjacent.')
    ref, cmp = np.array(pairs).T
    return ref, cmp


def _listed_pairs(tables: Sequence[PairLists], channels: Sequence[str]) -> tuple[Indices, Indices]:
    n_channels, keys = len(channels), np.empty(0, np.int64)
    for table in tables:
        refs = find_channels(table.ref, channels, "analysis.pairs.ref")
        cmps = find_channels(table.cmp, channels, "analysis.pairs.cmp")
        _check_count(len(keys) + len(refs) * len(cmps))
        n_before = len(keys)
        keys = np.append(keys, np.add.outer(np.multiply(refs, n_channels), cmps))
        ref, cmp = np.divmod(keys, n_channels)
        same = keys if table.both_orders else np.minimum(keys, cmp * n_channels + ref)
        keys = keys[np.union1d(np.arange(n_before), np.unique(same, return_index=True)[1])]
    return keys // n_channels, keys % n_channels


def _check_count(n_pairs: int) -> None:
    if n_pairs > _MAX_PAIRS:
        raise InputError(
            f"That would be {n_pairs:,} pairs, over the limit of {_MAX_PAIRS:,}: "
            "select fewer with analysis.pairs or source.channels."
        )


def _grid_neighbours(channels: Sequence[str]) -> list[tuple[int, int]]:
    """Each channel with the next one inwards and the next one up."""
    rows = {cell: row for row, name in enumerate(channels) if (cell := grid_cell(name))}
    return [
        (row, rows[neighbour])
        for (v, h), row in rows.items()
        for neighbour in ((v, h + 1), (v + 1, h))
        if neighbour in rows
    ]
