"""How much disk a run needs, and the refusal when there is less."""

import math
from collections.abc import Sequence
from pathlib import Path

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.store.schema import ArraySpec
from intershot.pipelines.system.paths import format_size, free_bytes

_FILE_OVERHEAD_BYTES = 4096


def bytes_needed(specs: Sequence[ArraySpec], statuses: Sequence[ChunkStatus]) -> dict[str, int]:
    """What each array has yet to take, given how far each chunk is."""
    n_unreceived = sum(not status.has_signal for status in statuses)
    n_unfinished = sum(not status.is_settled for status in statuses)
    needed = {}
    for spec in specs:
        n_files = math.prod(
            -(-n // step) for n, step in zip(spec.shape, spec.block_shape, strict=True)
        )
        whole = n_files * (math.prod(spec.block_shape) * spec.dtype.itemsize + _FILE_OVERHEAD_BYTES)
        n_left = n_unreceived if spec.name == "signal" else n_unfinished
        needed[spec.name] = (whole + 2 * _FILE_OVERHEAD_BYTES) * n_left // len(statuses)
    return needed


def largest_parts(needed: dict[str, int]) -> str:
    least, names = sum(needed.values()) / 50, sorted(needed, key=lambda name: -needed[name])
    return ", ".join(f"{it} {format_size(needed[it])}" for it in names if needed[it] > least)


def check_space(store: Path, needed: dict[str, int], reclaimable: int = 0) -> None:
    total, free = sum(needed.values()), free_bytes(store) + reclaimable
    if total <= free:
        return
    raise InputError(
        f"Not enough disk space for {store}: it needs {format_size(total)} "
        f"({largest_parts(needed)}), and {format_size(free)} is free. Choose another disk, or "
        'store less: fewer analysis.statistics (["coherence", "cross_phase"] are a third of the '
        'default, and determine the rest), analysis.pairs = "neighbours", an '
        "analysis.frequency_range, an analysis.max_lag, a source.time_range, fewer "
        "source.channels or a larger source.chunk_size."
    )
