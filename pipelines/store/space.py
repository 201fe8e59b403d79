"""Estimate the disk space that a run needs, and refuse the run if less is free."""

import math
from collections.abc import Sequence
from pathlib import Path

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.store.schema import ArraySpec
from intershot.pipelines.system.paths import format_size, free_bytes

# Each file and folder is taken to cost one block of the file system more than its content.
_FILE_OVERHEAD_BYTES = 4096


def bytes_needed(specs: Sequence[ArraySpec], statuses: Sequence[ChunkStatus]) -> dict[str, int]:
    """Return the bytes that each array has yet to take, given how far each chunk has come."""
    n_unreceived = sum(not status.has_signal for status in statuses)
    n_unfinished = sum(not status.is_settled for status in statuses)
    needed = {}
    for spec in specs:
        n_left = n_unreceived if spec.name == "signal" else n_unfinished
        needed[spec.name] = _bytes_when_full(spec) * n_left // len(statuses)
    return needed


def total_bytes(specs: Sequence[ArraySpec]) -> dict[str, int]:
    """Return the bytes that each array takes once every chunk is done."""
    return {spec.name: _bytes_when_full(spec) for spec in specs}


def check_space(store: Path, needed: dict[str, int], reclaimable: int = 0) -> None:
    """Raise an InputError unless `needed` fits. `reclaimable` bytes will be freed beforehand."""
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


def largest_parts(needed: dict[str, int]) -> str:
    """List in words the arrays that take over 2 % of the space, with the largest first."""
    threshold = sum(needed.values()) / 50
    names = sorted(needed, key=lambda name: -needed[name])
    return ", ".join(
        f"{name} {format_size(needed[name])}" for name in names if needed[name] > threshold
    )


def _bytes_when_full(spec: ArraySpec) -> int:
    sizes = zip(spec.shape, spec.block_shape, strict=True)
    n_files = math.prod(math.ceil(size / block_size) for size, block_size in sizes)
    file_bytes = math.prod(spec.block_shape) * spec.dtype.itemsize + _FILE_OVERHEAD_BYTES
    return n_files * file_bytes + 2 * _FILE_OVERHEAD_BYTES  # the array's folder and its metadata
