"""A store at one moment, as plain arrays."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Float64, Indices
from intershot.kernels.spec.segmenting import Segmenting
from intershot.pipelines.analysis.preprocessing import Step, plan_steps
from intershot.pipelines.core.channels import find_channels
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.status import ChannelFlag, ChunkStatus, is_dark
from intershot.pipelines.store.reading import Store

_NO_SPECTRUM = ChannelFlag.FLAT | ChannelFlag.NON_FINITE | ChannelFlag.NOT_EVALUATED
# Reads mostly wait for the disk.
_N_READERS = 8


class Shot:
    """Its arrays have a row for every chunk of the store, finished or not."""

    def __init__(self, path: Path, *, mask: bool = True, bad_channels: Sequence[str] = ()) -> None:
        self.store = store = Store(path)
        self._stamp = self._read_stamp()
        # First, since all else of a chunk is in place before its status says so.
        self.statuses = np.array(store.statuses())
        self.diagnostic = store.diagnostic()
        self.channels = np.array(self.diagnostic.channels)
        self.t_start, self.n_samples, self.n_segments, self.flags = map(
            store.read, ("t_start", "n_samples", "n_segments", "channel_flags")
        )
        self.is_done = self.statuses == ChunkStatus.DONE
        is_quiet = (self.statuses == ChunkStatus.SKIPPED) & store.quiet_chunks()
        self.finished: Indices = np.flatnonzero(self.is_done | is_quiet)
        self.is_dark = is_dark(self.flags)

        marked = find_channels(bad_channels, self.diagnostic.channels, "bad_channels")
        self.flags[:, marked] |= ChannelFlag.MARKED_BAD.value
        hiding = ~np.uint16(ChannelFlag.POWER_OUT_OF_RANGE) if mask else np.uint16(_NO_SPECTRUM)
        self.is_masked: NDArray[np.bool_] = self.flags & hiding != 0
        self.is_masked[:, marked] = True

        self.sample_rate = rate = self.diagnostic.sample_rate
        stft = store.config.stft
        self.segmenting = Segmenting(store.read("stft_window"), stft.hop, stft.detrend, rate)
        bins = np.rint(store.read("frequency") * stft.nfft / rate).astype(int)
        self.stored_bins = range(bins[0], bins[-1] + 1)
        self.lags: Indices = np.rint(store.read("lag") * rate).astype(int)
        self.statistics = store.config.analysis.statistics

    @cached_property
    def times(self) -> Float64:
        return self.store.read("time")

    @cached_property
    def t_end(self) -> Float64:
        return np.asarray(self.t_start + self.n_samples / self.sample_rate)

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return plan_steps(self.store.config.preprocess, self.sample_rate)

    @cached_property
    def mean_level(self) -> Float64:
        return self.store.read("mean_level")

    @cached_property
    def pairs(self) -> tuple[Indices, Indices]:
        """The rows of the stored pairs' channels."""
        return self.store.pairs()

    @property
    def is_complete(self) -> bool:
        is_settled = all(ChunkStatus(status).is_settled for status in np.unique(self.statuses))
        return is_settled and not self.store.is_open

    @property
    def units(self) -> str:
        return self.diagnostic.analysed_units

    def about(self, name: str) -> dict[str, Any]:
        """A stored variable's attributes, without those that say how it is packed."""
        attributes = self.store.description(name)["attributes"]
        internal = ("scale_factor", "_FillValue", "coordinates")
        return {key: value for key, value in attributes.items() if key not in internal}

    def find_pairs(self, ref: Indices, cmp: Indices) -> Indices:
        """Where each pair is stored in this order, or -1."""
        keys, order = self._pair_keys
        wanted = ref * len(self.channels) + cmp
        at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return np.where(keys[at] == wanted, order[at], -1)

    def read(self, name: str, chunks: Indices, rows: Indices) -> NDArray[Any]:
        """(chunk, row, ...) of a sharded array, as it is stored."""
        self.check_unchanged()
        shape = self.store.description(name)["shape"][2:]
        values = np.empty((len(chunks), len(rows), *shape), self.store.layout(name).dtype)
        read = self.store.row_reader(name, rows)

        def fill(place: int) -> None:
            values[place] = read(int(chunks[place]))

        _for_each(fill, range(len(chunks)))
        return values

    def auto_power(self, chunks: Indices, rows: Indices) -> Float64:
        """(chunk, row, stored bin), and NaN where masked."""
        power = self.read("auto_power", chunks, rows)
        power[self.is_masked[np.ix_(chunks, rows)]] = np.nan
        return power

    def check_unchanged(self) -> None:
        if self._read_stamp() != self._stamp:
            raise InputError(
                f"{self.store.path} was replaced or removed after it was opened. Open it again."
            )

    @cached_property
    def _pair_keys(self) -> tuple[Indices, Indices]:
        keys = self.pairs[0] * len(self.channels) + self.pairs[1]
        order = np.argsort(keys)
        return keys[order], order

    def _read_stamp(self) -> int | None:
        """The date of a file that is written once, when the store is made."""
        try:
            return (self.store.path / "channel" / "zarr.json").stat().st_mtime_ns
        except FileNotFoundError:
            return None


def batches(n_items: int, item_size: int, most: int = 2**20) -> Iterable[slice]:
    """Cut a list so that each part has about `most` values."""
    step = max(1, most // max(1, item_size))
    return (slice(start, start + step) for start in range(0, n_items, step))


def _for_each(action: Callable[[int], None], places: range) -> None:
    def run(share: range) -> None:
        for place in share:
            action(place)

    if len(places) < 2 * _N_READERS:
        return run(places)
    with ThreadPoolExecutor(_N_READERS, "intershot-read") as pool:
        list(pool.map(run, [places[first::_N_READERS] for first in range(_N_READERS)]))
    return None
