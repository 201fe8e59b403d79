"""A snapshot of a store, which reads its results as plain arrays."""

import copy
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Float64, Indices
from intershot.kernels.spec.segmenting import Segmenting
from intershot.pipelines.analysis.preprocessing import Step, plan_steps, preprocess
from intershot.pipelines.core.channels import find_channels
from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.status import ChannelFlag, ChunkStatus, is_dark
from intershot.pipelines.store.content import StoreContent, damage_error, name_chunks

MIXED_UNITS = "mixed"
"""The units of a result whose channels, being of several diagnostics, have different ones."""

if TYPE_CHECKING:
    from intershot.pipelines.core.equilibrium import Equilibria

# A channel with one of these flags has no results, so it is masked even with mask=False.
_NO_SPECTRUM = ChannelFlag.FLAT | ChannelFlag.NON_FINITE | ChannelFlag.NOT_EVALUATED


class Shot:
    """A store as it was when it was opened. A run may go on writing to it.

    The arrays over time have an entry for every chunk of the store, finished or not. Throughout the
    reader, a "row" is the index of a channel, or of a stored pair, in the store's arrays.

    Attributes
    ----------
    is_done
        For each chunk, whether its run stored all of its results. `holds` says which are left.
    finished
        The chunks that users see: those that are analysed, and those that an adaptive run skipped.
    is_dark
        For each chunk, whether it lies before or after the plasma.
    is_masked
        For each (chunk, channel), whether its results are replaced by NaN.
    stored_bins
        The FFT bins that the run stored.
    lags
        The lags of the cross-correlation, in samples.
    equilibria
        The magnetic equilibria that the user gave with the shot, or None.
    """

    def __init__(
        self, store: StoreContent, *, mask: bool = True, bad_channels: Sequence[str] = ()
    ) -> None:
        self.store = store
        self.equilibria: Equilibria | None = None
        self._creation_stamp = store.creation_stamp()
        # A chunk's status is written last. Reading it first means that the rest is there too.
        self.statuses = np.array(store.recorded_statuses())
        store.description("variance")  # every Dataset has it, so a root without it is an error
        self.diagnostic = store.diagnostic()
        self.channels = np.array(self.diagnostic.channels)
        self.t_start, self.n_samples, self.n_segments, self.flags = map(
            store.read, ("t_start", "n_samples", "n_segments", "channel_flags")
        )
        is_analysed = self.statuses == ChunkStatus.DONE
        self.is_done = is_analysed & store.holds_pairs
        is_quiet = (self.statuses == ChunkStatus.SKIPPED) & store.quiet_chunks()
        self.finished: Indices = np.flatnonzero(is_analysed | is_quiet)
        self.check_rows("channel_flags", self.flags[self.finished], self.finished)
        self.check_rows("n_segments", self.n_segments[self.finished], self.finished)
        self.is_dark = is_dark(self.flags)
        self._has_files: dict[str, NDArray[np.bool_]] = {}

        marked = find_channels(bad_channels, self.diagnostic.channels, "bad_channels")
        self.bad_channels = [self.diagnostic.channels[row] for row in marked]
        """The channels that the reader was told to mask, besides those that the run has flagged."""
        self.flags[:, marked] |= ChannelFlag.MARKED_BAD.value
        # POWER_OUT_OF_RANGE spoils only the stored cross_power, so it does not mask a channel.
        masking = ~np.uint16(ChannelFlag.POWER_OUT_OF_RANGE) if mask else np.uint16(_NO_SPECTRUM)
        self.is_masked: NDArray[np.bool_] = (self.flags & masking) != 0
        self.is_masked[:, marked] = True

        self.sample_rate = rate = self.diagnostic.sample_rate
        stft = store.config.stft
        self.segmenting = Segmenting(store.read("stft_window"), stft.hop, stft.detrend, rate)
        bins = np.rint(store.read("frequency") * self.segmenting.nfft / rate).astype(int)
        self.stored_bins = range(bins[0], bins[-1] + 1)
        self.lags: Indices = np.rint(store.read("lag") * rate).astype(int)
        self.statistics = tuple(it for it in store.statistics if it in store.array_names)

    @cached_property
    def times(self) -> Float64:
        """The time of each chunk's centre."""
        return self.store.read("time")

    @cached_property
    def t_end(self) -> Float64:
        return np.asarray(self.t_start + self.n_samples / self.sample_rate)

    @cached_property
    def extent(self) -> tuple[float, float]:
        """The times at which the shot starts and ends, whichever of its chunks are finished."""
        return float(np.nanmin(self.t_start)), float(np.nanmax(self.t_end))

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """The run's preprocessing steps."""
        self.store.check_settings_are_known("preprocess")
        return plan_steps(self.store.config.preprocess, self.sample_rate)

    @cached_property
    def mean_level(self) -> Float64:
        levels = self.store.read("mean_level")
        self.check_rows("mean_level", levels[self.finished], self.finished)
        return levels

    @cached_property
    def pairs(self) -> tuple[Indices, Indices]:
        """The rows of the `ref` and of the `cmp` channel of each stored pair."""
        return self.store.pairs()

    @property
    def is_complete(self) -> bool:
        """Whether no chunk is left to do, and no stream can add another."""
        is_settled = all(ChunkStatus(status).is_settled for status in np.unique(self.statuses))
        return is_settled and not self.store.is_open

    @property
    def units(self) -> str:
        return self.diagnostic.analysed_units

    # A combination of diagnostics answers the following for each channel on its own.

    def diagnostics_of(self, rows: Indices) -> list[Diagnostic]:
        """List the diagnostics that these channels belong to."""
        return [self.diagnostic]

    def resampled_rates(self, rows: Indices) -> dict[str, float]:
        """Give the own rate of each of these channels' diagnostics that has another, by name."""
        return {}

    def by_diagnostic(self, rows: Indices) -> list[Indices]:
        """Give the places in `rows` of each diagnostic's channels, the best one for a map first."""
        return [np.arange(len(rows))]

    def channel_labels(self, rows: Indices) -> dict[str, Any]:
        """Return the coordinates that tell the channels of several diagnostics apart."""
        return {}

    def find_channels(self, names: Sequence[str], argument: str) -> list[int]:
        """Find the rows that a user's names mean. `argument` names them in an error."""
        return find_channels(names, self.diagnostic.channels, argument)

    def has_level(self, rows: Indices) -> NDArray[np.bool_]:
        """Tell for each channel whether it is normalised to dT/T about its mean level."""
        return np.full(len(rows), self.diagnostic.is_calibrated)

    def is_preprocessed(self, rows: Indices) -> bool:
        return bool(self.steps)

    def preprocess(self, values: Float64, chunk: int, rows: Indices) -> None:
        """Do to a calibrated chunk, as (row, sample) and in place, what its run did to it."""
        preprocess(values, self.steps)

    def units_of(self, rows: Indices) -> str:
        """Return the units of these channels' signal, or MIXED_UNITS."""
        return shared_units(self.diagnostics_of(rows))

    def power_units(self, ref: Indices, cmp: Indices) -> str:
        """Return the units of these pairs' cross-spectral density, or MIXED_UNITS."""
        return str(self.about("auto_power")["units"])

    @property
    def flat_attributes(self) -> dict[str, Any]:
        """The store's attributes, with the nested ones as JSON, since NetCDF cannot nest them."""
        return {
            key: json.dumps(value) if isinstance(value, dict) else value
            for key, value in self.store.attributes.items()
            if key != "coordinates"
        }

    def shifted(self, offset: float) -> "Shot":
        """Return the same shot with `offset` seconds added to its times."""
        other = copy.copy(self)
        if not offset:
            return other
        other.t_start, other.t_end = self.t_start + offset, self.t_end + offset
        other.times, other.extent = (
            self.times + offset,
            (self.extent[0] + offset, self.extent[1] + offset),
        )
        return other

    def holds(self, name: str, chunks: Indices) -> NDArray[np.bool_]:
        """Tell for each chunk whether an array's files are there, since any may have been deleted.

        An array's folder is listed only when it is first used, which keeps opening quick.
        """
        if name not in self._has_files:
            self._has_files[name] = self.store.has_files(name)
        is_written = self.is_done[chunks] if name in self.statistics else True
        return np.asarray(self._has_files[name][chunks] & is_written)

    def count_chunks_awaiting_pairs(self) -> None:
        """Take just the chunks that have all but their pairs, for a reader that needs no pairs.

        Call this before anything is read. Such a chunk counts as done, but `is_done` is false for
        it, so no absent pair is read. One that has lost anything else is no longer finished.
        """
        losses = self.store.losses()
        has_lost = np.zeros(len(self.statuses), bool)
        for is_lost in losses.values():
            has_lost |= is_lost
        if has_lost.any():
            self.statuses[has_lost] = np.array(self.store.statuses(losses))[has_lost]
            self.is_done &= ~has_lost
        is_awaiting = self.store.awaiting_pairs(self.statuses.tolist())
        is_awaiting &= self.flags[:, 0] & ChannelFlag.NOT_EVALUATED.value == 0
        self.statuses[is_awaiting] = ChunkStatus.DONE
        intact = self.finished[~has_lost[self.finished]]
        self.finished = np.union1d(intact, np.flatnonzero(is_awaiting))
        if has_lost.any() and not len(self.finished):
            name = next(name for name, is_lost in losses.items() if is_lost.any())
            chunks = name_chunks(np.flatnonzero(losses[name]).tolist())
            raise damage_error(self.store.path, f"this needs its {name}, which has lost {chunks}")

    def about(self, name: str) -> dict[str, Any]:
        """Return a stored variable's attributes, without those that say how it is packed."""
        attributes = self.store.description(name)["attributes"]
        internal = ("scale_factor", "_FillValue", "coordinates")
        return {key: value for key, value in attributes.items() if key not in internal}

    def chunk_times(self, chunks: Indices) -> Float64:
        """Return each chunk's start and end in seconds, as (chunk, 2)."""
        return np.stack([self.t_start[chunks], self.t_end[chunks]], axis=1)

    def separations(self, ref: Indices, cmp: Indices) -> Float64:
        """Return the steps from `ref` to `cmp` in R and in z, in metres, as (2, pair)."""
        if (positions := self.diagnostic.positions) is None:
            raise InputError(f"This needs the channels' R and z, which {self.store.path} lacks.")
        return np.asarray(positions[:, cmp] - positions[:, ref], float)

    def find_pairs(self, ref: Indices, cmp: Indices) -> Indices:
        """Return the row at which each pair is stored in this order, or -1 if it is not."""
        keys, order = self._sorted_pair_keys
        wanted = ref * len(self.channels) + cmp
        nearest = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return np.where(keys[nearest] == wanted, order[nearest], -1)

    def read(self, name: str, chunks: Indices, rows: Indices) -> NDArray[Any]:
        """Read (chunk, row, ...) from a sharded array, neither unpacked nor masked."""
        self.check_unchanged()
        shape = self.store.description(name)["shape"][2:]
        values = np.empty((len(chunks), len(rows), *shape), self.store.dtype(name))
        read = self.store.row_reader(name, rows)

        def fill(indices: range) -> None:
            for index in indices:
                values[index] = read(int(chunks[index]))

        _share_among_threads(fill, range(len(chunks)), self.store.n_readers)
        return values

    def auto_power(self, chunks: Indices, rows: Indices) -> Float64:
        """Read the auto-power as (chunk, row, stored bin), with NaN where it is masked."""
        power = self.read("auto_power", chunks, rows)
        power[self.is_masked[np.ix_(chunks, rows)]] = np.nan
        return power

    def check_rows(self, name: str, values: NDArray[Any], chunks: Indices) -> None:
        """Raise an error if finished chunks' rows of a small array are blank for lack of a file."""
        blank = self.store.blank_rows(name, values, chunks, self.flags).tolist()
        if lost := [chunk for chunk in blank if not self.store.has_file(name, chunk)]:
            raise damage_error(self.store.path, f"its {name} has lost {name_chunks(lost)}")

    def check_unchanged(self) -> None:
        """Raise an error if the store was replaced, so that two shots are never mixed."""
        if self.store.creation_stamp() != self._creation_stamp:
            raise InputError(
                f"{self.store.path} was replaced or removed after it was opened. Open it again."
            )

    @cached_property
    def _sorted_pair_keys(self) -> tuple[Indices, Indices]:
        """A number for each stored pair, in ascending order, and the pairs' rows in that order."""
        keys = self.pairs[0] * len(self.channels) + self.pairs[1]
        order = np.argsort(keys)
        return keys[order], order


def shared_units(diagnostics: Sequence[Diagnostic]) -> str:
    """Return the units that all the diagnostics are known to have, or MIXED_UNITS."""
    units = {diagnostic.analysed_units for diagnostic in diagnostics}
    # An input that states no units gets "1", which says nothing of its size.
    is_unknown = any(it.units == "1" and not it.is_calibrated for it in diagnostics)
    return MIXED_UNITS if len(units) > 1 or (is_unknown and len(diagnostics) > 1) else units.pop()


def _share_among_threads(work: Callable[[range], None], indices: range, n_threads: int) -> None:
    """Give each thread a share of the indices, unless they are too few to be worth it."""
    if n_threads < 2 or len(indices) < 2 * n_threads:
        work(indices)
        return
    with ThreadPoolExecutor(n_threads, "intershot-read") as pool:
        list(pool.map(work, [indices[first::n_threads] for first in range(n_threads)]))
