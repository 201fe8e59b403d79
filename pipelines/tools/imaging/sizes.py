"""The named sizes, the memory that a size needs, and the nearest size to one that is refused."""

import itertools
import math
import re
from collections.abc import Callable
from typing import NamedTuple

from intershot.kernels.imaging.grid import Size
from intershot.pipelines.core.errors import InputError, suggest

MAX_BATCH_SUBGRIDS = 8
MAX_BATCH_VISIBILITIES = 2**21
# A worker takes this much for the interpreter, the libraries and its buffers.
_BASE_BYTES = 300_000_000
_MAX_IMAGE, _MAX_SUBGRID, _MAX_FACETS_ACROSS = 2**20, 2**13, 64


class Preset(NamedTuple):
    """A size, and the observation that goes with it unless the options say otherwise."""

    size: Size
    n_antennas: int
    n_times: int
    n_channels: int


PRESETS = {
    "tiny": Preset(Size(1024, 256, 256), 16, 64, 64),
    "small": Preset(Size(2048, 512, 256), 27, 128, 256),
    "medium": Preset(Size(8192, 2048, 512), 64, 128, 256),
    "large": Preset(Size(32768, 4096, 1024), 197, 512, 512),
}


def parse_size(text: str) -> Preset:
    """Read a name, or IMAGE-FACET-SUBGRID, which takes the observation of the nearest name."""
    text = text.strip().lower()
    if text in PRESETS:
        return PRESETS[text]
    widths = [re.fullmatch(r"([1-9]\d{0,8})(k?)", part) for part in re.split(r"\s*[-,x]\s*", text)]
    numbers = [int(width[1]) * (1024 if width[2] else 1) for width in widths if width]
    if len(numbers) != 3 or len(widths) != 3:
        raise InputError(
            f"--size takes {', '.join(PRESETS)} or IMAGE-FACET-SUBGRID, such as 8k-2k-512, not "
            f"'{text}'.{suggest(text, list(PRESETS))}"
        )
    size = Size(*numbers)
    if fault := _fault(size):
        raise InputError(
            f"The sizes {size_name(size)} do not fit together: {fault}. The nearest that do are "
            f"{nearest_size(size)}."
        )
    nearest = min(PRESETS.values(), key=lambda it: abs(math.log(it.size.image / size.image)))
    return nearest._replace(size=size)


def size_name(size: Size) -> str:
    return "-".join(f"{width // 1024}k" if width % 1024 == 0 else str(width) for width in size)


def nearest_size(size: Size, is_allowed: Callable[[Size], bool] = lambda _: True) -> str | None:
    """Name the allowed size that differs least. A change of the image counts double."""
    round_widths = [factor * 2**power for factor in (2, 3) for power in range(4, 20)]
    candidates = set()
    for n_across in range(2, _MAX_FACETS_ACROSS + 1):
        facets = {size.facet, 2 * round(size.image / n_across / 2), *round_widths} - {0}
        subgrids = {size.subgrid, n_across * math.ceil(size.subgrid / n_across), *round_widths}
        for facet, subgrid in itertools.product(facets, subgrids):
            candidates.add(Size(n_across * facet, facet, subgrid))

    def distance(other: Size) -> tuple[float, Size]:
        changes = [abs(math.log(new / old)) for new, old in zip(other, size, strict=True)]
        # Of two sizes that are about as near, prefer fewer changes and round widths.
        n_odd = sum(new not in (old, *round_widths) for new, old in zip(other, size, strict=True))
        return changes[0] + sum(changes) + n_odd / 4 + sum(map(bool, changes)) / 20, other

    fitting = (it for it in candidates if not _fault(it) and is_allowed(it))
    nearest = min(fitting, key=distance, default=None)
    return size_name(nearest) if nearest else None


def worker_bytes(size: Size, n_workers: int, n_cores: int, queue: int) -> int:
    """Estimate the most memory that a worker needs, without the pieces of unfinished shards."""
    n_facets = math.ceil(size.n_facets / n_workers)
    facet = 16 * size.facet * (size.padded_facet // 2 + 2 * size.contribution)
    # A column's contributions are cut before a later column, so few columns are there at once.
    columns = (n_cores + 2) * 16 * size.contribution * size.padded_facet
    # A batch's contributions are as large as its subgrids, at their senders and at their receiver.
    batch = 8 * (2 * MAX_BATCH_SUBGRIDS * size.subgrid**2 + MAX_BATCH_VISIBILITIES)
    tower = 8 * size.max_planes * size.plane**2 + 48 * size.subgrid**2
    working = max(4 * size.facet**2, tower)
    return _BASE_BYTES + n_facets * (facet + columns) + queue * batch + n_cores * working


def _fault(size: Size) -> str | None:
    if size.image > min(_MAX_IMAGE, _MAX_FACETS_ACROSS * size.facet):
        return (
            f"the image may be at most {_MAX_IMAGE:,} pixels and {_MAX_FACETS_ACROSS} facets wide"
        )
    if size.subgrid > _MAX_SUBGRID:
        return f"the subgrid may be at most {_MAX_SUBGRID:,} points wide"
    return size.fault()
