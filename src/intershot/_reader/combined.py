"""Several diagnostics of one shot as a single `Shot`, over the time that they have in common.

Its store holds only the small arrays. The signal is resampled when it is read, and the reader
computes every spectrum from that, as it does for a store without pairs.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from intershot._reader.cache import CACHE
from intershot._reader.common_time import Part, Resampler, as_spans, common_chunks
from intershot._reader.samples import selected_spans, span_times
from intershot._reader.shot import MIXED_UNITS, Shot, shared_units
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.kernels.statistics import DEFAULT_STATISTICS
from intershot.pipelines.analysis.plan import Analysis, plan_analysis
from intershot.pipelines.analysis.preprocessing import Step
from intershot.pipelines.analysis.window import BIN_TOLERANCE, MIN_SEGMENTS, make_window
from intershot.pipelines.config.model import Config, StftConfig
from intershot.pipelines.core.channels import find_channels, match_channels, rejoin_names
from intershot.pipelines.core.diagnostic import Calibration, Diagnostic, TransferFunctions
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.geometry import Places
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.store.creation import root_attributes
from intershot.pipelines.store.memory import MemoryStore
from intershot.pipelines.store.schema import SKETCH, ArraySpec, array_specs

# Beyond this, the Dataset lists only neighbours as its pairs. Its methods still take any pair.
_MOST_CHANNELS_WITH_ALL_PAIRS = 1024
_SHORTEST_SEGMENT = 8
# These say nothing true of a combination.
_LEFT_OUT = (SKETCH, "activity", "signal_crc32c")
_CALIBRATION = ("volts_per_count", "dark_level", "dark_noise")


@dataclass(frozen=True)
class _JoinedDiagnostic(Diagnostic):
    """Several diagnostics as one. A channel's prefix does not hide its cell in a camera's grid."""

    owner_of: Mapping[str, str] = field(default_factory=dict)
    """The name of each channel's diagnostic."""

    def places(self, rows: Indices) -> Places:
        names = np.array(self.channels)[rows].tolist()
        own = without_prefixes(names, [self.owner_of[name] for name in names])
        return Places.of(own, None if self.positions is None else self.positions[:, rows])


class CombinedStore(MemoryStore):
    """Has the channels of all the parts, one part after the other.

    Attributes
    ----------
    owners, own_rows
        For each channel, the index of its part and its row in that part's shot.
    """

    def __init__(self, parts: Sequence[Part], sample_rate: float | None) -> None:
        self.parts, self._token = tuple(parts), uuid4()
        base = _base(parts, sample_rate)
        rate = sample_rate if sample_rate and not base.has_rate(sample_rate) else base.sample_rate
        chunks = common_chunks(parts, base, rate)
        self.resamplers = [Resampler(part, chunks, rate) for part in parts]
        self.owners = np.repeat(np.arange(len(parts)), [len(part.view.rows) for part in parts])
        self.own_rows = np.concatenate([part.view.rows for part in parts])
        self._diagnostic = _joined_diagnostic(parts, rate)

        spans = as_spans(chunks, rate)
        stft = _fitting_stft(base, max(span.n_samples for span in spans), rate)
        config, analysis = _plan(parts, stft, self._diagnostic)
        specs = [
            _relabelled(it, parts)
            for it in array_specs(analysis, spans)
            if it.name not in _LEFT_OUT
        ]
        attributes = root_attributes(config, analysis, {"description": {}})
        attributes["diagnostics"] = {part.name: _describe(part) for part in parts}
        name = " + ".join(part.name for part in parts)
        absent = ("signal", "auto_power")
        super().__init__(name, specs, attributes, holds_pairs=False, absent=absent)
        self._fill([analysis.segmenting.n_segments(span.n_samples) for span in spans])

    def _fill(self, n_segments: list[int]) -> None:
        """Fill the small arrays from those of the parts."""
        arrays = self.arrays
        arrays["n_segments"][:] = n_segments
        is_long = arrays["n_segments"] >= MIN_SEGMENTS
        arrays["chunk_status"][:] = np.where(is_long, ChunkStatus.DONE, ChunkStatus.TOO_SHORT)
        arrays["channel_flags"][:] = self.gather(lambda shot: shot.flags, np.bitwise_or)
        arrays["variance"][:] = self.gather(lambda shot: shot.store.read("variance"))
        if self._diagnostic.is_calibrated:
            arrays["mean_level"][:] = self.gather(_levels)
            is_raw = [not part.view.shot.diagnostic.is_calibrated for part in self.parts]
            for name in ("mean_level", *_CALIBRATION):
                arrays[name][..., np.array(is_raw)[self.owners]] = np.nan

    def gather(
        self, values_of: Callable[[Shot], NDArray[Any]], join: np.ufunc | None = None
    ) -> NDArray[Any]:
        """Take each part's (chunk, channel) to the common chunks: with `join`, or as a mean."""
        columns = []
        for part, resampler in zip(self.parts, self.resamplers, strict=True):
            values = values_of(part.view.shot)[:, part.view.rows]
            columns.append(
                [
                    join.reduce(values[own]) if join else counts / counts.sum() @ values[own]
                    for own, counts in map(resampler.sources, range(self.n_chunks))
                ]
            )
        return np.hstack(columns)

    def split(self, rows: Indices) -> Iterator[tuple[int, Indices]]:
        """Yield the index of each part that has any of the rows, with their places in `rows`."""
        for owner in np.unique(self.owners[rows]).tolist():
            yield owner, np.flatnonzero(self.owners[rows] == owner)

    def read_part(
        self, owner: int, chunk: int, rows: Indices, *, as_analysed: bool = False
    ) -> NDArray[Any]:
        """Read rows that are all of one part, as (row, sample). The result must not be changed."""
        resampler, key = self.resamplers[owner], (self._token, rows.tobytes(), chunk, as_analysed)
        values: NDArray[Any] | None = CACHE.get(key)
        if values is None:
            values = resampler.read(chunk, self.own_rows[rows], as_analysed=as_analysed)
            if not resampler.is_on_grid(chunk) and CACHE.has_room_for(values.nbytes):
                CACHE.put(key, values, values.nbytes)
        return values

    def row_reader(self, name: str, rows: Indices) -> Callable[[int], NDArray[Any]]:
        return (
            partial(self._read_signal, rows) if name == "signal" else super().row_reader(name, rows)
        )

    def _read_signal(self, rows: Indices, chunk: int) -> Float64:
        values = np.full((len(rows), self.description("signal")["shape"][2]), np.nan)
        for owner, places in self.split(rows):
            samples = self.read_part(owner, chunk, rows[places])
            values[places, : samples.shape[1]] = samples
        return values

    def has_files(self, name: str, *, check_sizes: bool = False) -> NDArray[np.bool_]:
        return np.full(self.n_chunks, name == "signal" or name in self.arrays)

    def diagnostic(self) -> Diagnostic:
        return self._diagnostic

    @property
    def is_open(self) -> bool:
        return any(part.view.shot.store.is_open for part in self.parts)


class CombinedShot(Shot):
    """A shot whose channels keep the masks, the units and the preprocessing of their own."""

    store: CombinedStore

    def __init__(self, parts: Sequence[Part], sample_rate: float | None = None) -> None:
        super().__init__(CombinedStore(parts, sample_rate))
        self.parts = self.store.parts
        self.is_masked = self.store.gather(lambda shot: shot.is_masked, np.logical_or)
        self.is_dark = np.asarray(self.store.gather(_darkness, np.logical_or).any(axis=1))

    @cached_property
    def mean_level(self) -> Float64:
        return self.store.gather(_levels)

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """The steps of all the runs. `preprocess` gives each channel only its own."""
        return tuple(step for part in self.parts for step in part.view.shot.steps)

    @property
    def units(self) -> str:
        return self.units_of(np.arange(len(self.channels)))

    def parts_in(self, view: View) -> list[Part]:
        """Narrow each part to a view's channels, band and chunks, and drop those without any."""
        limits = span_times(selected_spans(view), self.sample_rate)
        narrowed = []
        for owner, places in self.store.split(view.rows):
            part, rows = self.parts[owner], self.store.own_rows[view.rows[places]]
            band = view.band or part.view.band
            own = replace(part.view, rows=rows, band=band, available=part.chunks_within(limits))
            narrowed.append(replace(part, view=own))
        return narrowed

    def diagnostics_of(self, rows: Indices) -> list[Diagnostic]:
        return [self.parts[owner].view.shot.diagnostic for owner, _ in self.store.split(rows)]

    def resampled_rates(self, rows: Indices) -> dict[str, float]:
        parts = (self.parts[owner] for owner, _ in self.store.split(rows))
        return {it.name: it.sample_rate for it in parts if not it.has_rate(self.sample_rate)}

    def power_units(self, ref: Indices, cmp: Indices) -> str:
        first, second = self.units_of(ref), self.units_of(cmp)
        if MIXED_UNITS in (first, second):
            return MIXED_UNITS
        if first == second:
            return self.parts[int(self.store.owners[ref[0]])].view.shot.power_units(ref, cmp)
        factors = [it if it.isalpha() else f"({it})" for it in (first, second) if it != "1"]
        return f"{' '.join(factors)}/Hz"

    def by_diagnostic(self, rows: Indices) -> list[Indices]:
        def rank(found: tuple[int, Indices]) -> tuple[bool, bool, int]:
            own = self.parts[found[0]].view.shot.diagnostic
            # Coils on the wall have positions too, but make no map of the plasma.
            is_ring = any(len(np.unique(angles)) > 1 for angles in own.angles.values())
            return not own.has_places, is_ring, -len(found[1])

        return [places for _, places in sorted(self.store.split(rows), key=rank)]

    def find_channels(self, names: Sequence[str], argument: str) -> list[int]:
        return find_in_parts(self.parts, self.diagnostic.channels, names, argument)

    def has_level(self, rows: Indices) -> NDArray[np.bool_]:
        is_calibrated = np.array([it.view.shot.diagnostic.is_calibrated for it in self.parts])
        return np.asarray(is_calibrated[self.store.owners[rows]])

    def is_preprocessed(self, rows: Indices) -> bool:
        own = (self.parts[owner].view.shot.steps for owner, _ in self.store.split(rows))
        return bool(self.steps) and any(own)

    def preprocess(self, values: Float64, chunk: int, rows: Indices) -> None:
        """Replace the channels that their run preprocessed, which it did at their own rate."""
        for owner, places in self.store.split(rows):
            if self.parts[owner].view.shot.steps:
                values[places] = self.store.read_part(owner, chunk, rows[places], as_analysed=True)

    def check_unchanged(self) -> None:
        for part in self.parts:
            part.view.shot.check_unchanged()

    def channel_labels(self, rows: Indices) -> dict[str, Any]:
        owners = self.store.owners[rows]
        names = np.array([part.name for part in self.parts])
        units = np.array([part.view.shot.units for part in self.parts])
        return {
            "diagnostic": ("channel", names[owners], {"long_name": "diagnostic", "units": "1"}),
            "channel_units": ("channel", units[owners], {"long_name": "units", "units": "1"}),
        }


def channel_names(parts: Sequence[Part]) -> list[list[str]]:
    """Name each part's channels. A name that several parts have gets the part's as a prefix."""
    own = [part.view.shot.channels[part.view.rows].tolist() for part in parts]
    counts = Counter(name for names in own for name in names)
    named = [
        [f"{part.name}:{name}" if counts[name] > 1 else name for name in names]
        for part, names in zip(parts, own, strict=True)
    ]
    name, count = Counter(name for names in named for name in names).most_common(1)[0]
    if count > 1:
        raise InputError(f"Two channels would both be called {name}. Give other names.")
    return named


def without_prefixes(channels: Iterable[str], diagnostics: Iterable[str]) -> list[str]:
    """Return the names that channels have in their own diagnostics."""
    return [name.removeprefix(f"{it}:") for name, it in zip(channels, diagnostics, strict=True)]


def find_in_parts(
    parts: Sequence[Part], channels: Sequence[str], names: Sequence[str], argument: str
) -> list[int]:
    """Find the rows that a user's names mean, among the `channels` of all the parts.

    A part's name stands for all its channels, and `PART:NAME` for what NAME means in that part.
    """
    row_of, rows = {name: row for row, name in enumerate(channels)}, []
    for name in rejoin_names(names, channels):
        found = [[row_of[name]]] if name in row_of else _matches(parts, name)
        if len(found) > 1:
            choices = " or ".join(channels[own[0]] for own in found)
            raise InputError(
                f"{argument} names '{name}', which several diagnostics have. Say which, as in "
                f"{choices}."
            )
        rows += found[0] if found else find_channels([name], channels, argument)
    return list(dict.fromkeys(rows))


def _matches(parts: Sequence[Part], name: str) -> list[list[int]]:
    """List the rows that a name means, for each part in which it means any."""
    found, first = [], 0
    for part in parts:
        own = part.view.shot.channels[part.view.rows].tolist()
        if name == part.name:
            return [list(range(first, first + len(own)))]
        if rows := match_channels(name.removeprefix(f"{part.name}:"), own):
            found.append([first + row for row in rows])
        first += len(own)
    return found


def _base(parts: Sequence[Part], sample_rate: float | None) -> Part:
    """Choose the part that gives the moments and the STFT: the largest at the wanted rate."""
    slowest = min(parts, key=lambda part: part.sample_rate)
    alike = [part for part in parts if part.has_rate(sample_rate or slowest.sample_rate)]
    return max(alike, key=lambda part: len(part.view.rows), default=slowest)


def _fitting_stft(base: Part, n_samples: int, sample_rate: float) -> StftConfig:
    """Take a part's STFT, with segments that are halved until the longest chunk has enough."""
    base.view.shot.store.check_settings_are_known("stft")
    stft = base.view.shot.store.config.stft
    while stft.nfft + (MIN_SEGMENTS - 1) * stft.hop > n_samples:
        if stft.nfft // 2 < _SHORTEST_SEGMENT:
            raise InputError(
                f"The diagnostics have too little time in common: {n_samples} samples in a row at "
                f"{sample_rate:g} Hz give no spectrum."
            )
        stft = stft.model_copy(update={"nfft": stft.nfft // 2})
    return stft


def _plan(parts: Sequence[Part], stft: StftConfig, joined: Diagnostic) -> tuple[Config, Analysis]:
    """Plan every pair and every built-in statistic of the parts, in the band that all selected."""
    statistics = list(DEFAULT_STATISTICS)
    for shot in (part.view.shot for part in parts):
        statistics += [it for it in shot.statistics if it not in shot.store.custom_statistics]
    pairs = "all" if len(joined.channels) <= _MOST_CHANNELS_WITH_ALL_PAIRS else "neighbours"
    settings = {"statistics": tuple(dict.fromkeys(statistics)), "pairs": pairs}
    config = Config(stft=stft).changed("analysis", **settings)
    analysis = plan_analysis(config, joined, make_window(stft), power_scale=1.0)
    lows, highs = zip(*(part.view.band or (0, np.inf) for part in parts), strict=True)
    frequencies, slack = analysis.frequencies, BIN_TOLERANCE * analysis.frequencies[1]
    bins = np.flatnonzero((frequencies >= max(lows) - slack) & (frequencies <= min(highs) + slack))
    if not len(bins):
        raise InputError("The selections have no frequency in common. Select after combining.")
    extent = replace(analysis.extent, frequencies=range(bins[0], bins[-1] + 1))
    return config, replace(analysis, extent=extent, frequencies=frequencies[bins])


def _relabelled(spec: ArraySpec, parts: Sequence[Part]) -> ArraySpec:
    """Give an array the units that it has in every part, or say that they differ."""
    shots = [part.view.shot for part in parts]
    attributes = dict(spec.attributes)
    if spec.name == "signal":
        attributes["long_name"] = "samples at the common rate; valid up to n_samples"
    elif spec.name == "variance":
        attributes["long_name"] += " at the channel's own rate"
    if spec.name in ("variance", "auto_power", "cross_power", "mean_level"):
        name = "auto_power" if spec.name == "cross_power" else spec.name
        having = [shot for shot in shots if name in shot.store.array_names]
        is_mixed = shared_units([shot.diagnostic for shot in having]) == MIXED_UNITS
        attributes["units"] = MIXED_UNITS if is_mixed else having[0].about(name)["units"]
    return replace(spec, attributes=attributes)


def _describe(part: Part) -> dict[str, Any]:
    shot = part.view.shot
    facts = {"sample_rate": shot.sample_rate, "offset": part.offset, "units": shot.units}
    return {"store": str(shot.store.path), **facts}


def _darkness(shot: Shot) -> NDArray[np.bool_]:
    return np.broadcast_to(shot.is_dark[:, np.newaxis], shot.flags.shape)


def _levels(shot: Shot) -> Float64:
    return shot.mean_level if shot.diagnostic.is_calibrated else np.ones(shot.flags.shape)


def _joined_diagnostic(parts: Sequence[Part], sample_rate: float) -> Diagnostic:
    """Describe all the parts' channels. What only some parts have is neutral in the others."""
    own = [part.view.shot.diagnostic.select(part.view.rows.tolist()) for part in parts]

    def joined(get: Callable[[Diagnostic], Any], *neutral: float) -> Any:
        arrays = [get(diagnostic) for diagnostic in own]
        if all(array is None for array in arrays):
            return None
        blanks = [np.outer(neutral, np.ones(len(it.channels))) for it in own]
        rows = np.hstack(
            [b if a is None else np.atleast_2d(a) for a, b in zip(arrays, blanks, strict=True)]
        )
        return rows if len(neutral) > 1 else rows[0]

    # dT/T is (x * volts_per_count - dark_level) / level - 1. About a level of 1, these leave x.
    calibration = joined(
        lambda it: it.calibration and [getattr(it.calibration, name) for name in _CALIBRATION],
        *(1, -1, np.nan),
    )
    named = zip(parts, channel_names(parts), strict=True)
    owner_of = {name: part.name for part, names in named for name in names}
    return _JoinedDiagnostic(
        owner_of=owner_of,
        channels=tuple(owner_of),
        dtype=np.dtype(float),
        sample_rate=sample_rate,
        units=own[0].units if len({it.units for it in own}) == 1 else MIXED_UNITS,
        positions=joined(lambda it: it.positions, np.nan, np.nan),
        calibration=None if calibration is None else Calibration(*calibration),
        phi=joined(lambda it: it.phi, np.nan),
        theta=joined(lambda it: it.theta, np.nan),
        gain=joined(lambda it: it.gain, 1),
        transfer=_joined_transfer(own),
    )


def _joined_transfer(diagnostics: Sequence[Diagnostic]) -> TransferFunctions | None:
    if not (tables := [it.transfer.frequencies for it in diagnostics if it.transfer]):
        return None
    frequencies = np.unique(np.concatenate(tables))
    phases = [
        it.transfer.phases_at(frequencies)
        if it.transfer
        else np.zeros((len(frequencies), len(it.channels)))
        for it in diagnostics
    ]
    return TransferFunctions(frequencies, np.hstack(phases).T)
