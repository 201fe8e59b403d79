"""Computes from the raw signal the results of whole chunks that a store does not hold.

A small request takes plain NumPy, which is done before Numba would have loaded. A large one takes
the kernels of a run. The choice depends on the request alone, so its result is reproducible.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any
from uuid import UUID, uuid4
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from intershot._reader.cache import CACHE
from intershot._reader.parallel import Result, on_cores, on_workers
from intershot._reader.raw_spectra import distinct_rows
from intershot._reader.samples import read_chunks
from intershot._reader.shot import Shot
from intershot.kernels.reference import CrossSpectra, Products, mean_products, pair_statistic
from intershot.kernels.spec.arrays import Complex128, Float64, Indices, batches
from intershot.kernels.spec.statistic import PACKED_NAN, Axes, Statistic
from intershot.pipelines.core.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

    from intershot._reader.compiled import Batch, Job

_LOG = logging.getLogger(__name__)

# Work is counted in the samples of all segments, once for each pair and this often for each
# channel. NumPy takes about a nanosecond for each.
_CHANNEL_WORK = 4
# A request with this much work pays for loading the kernels...
_LARGE_REQUEST = 3e8
# ...unless its chunks are so small that calling the kernels costs more than they save.
_SMALL_CHUNK = 1e6
# A chunk with this much work is seldom the only one: a loop or an export asks for one at a time.
_LARGE_CHUNK = 3e7
# A task has about this much work, which takes a few milliseconds either way.
_NUMPY_TASK, _KERNEL_TASK = 2 * 10**6, 6 * 10**7


@dataclass
class _Reader:
    """What belongs to an open shot in this process only, and so is not pickled with it."""

    client: "Client | None" = None
    token: UUID = field(default_factory=uuid4)
    """Stands for the shot in the cache, which must not keep the shot itself alive."""


_READERS: WeakKeyDictionary[Shot, _Reader] = WeakKeyDictionary()


def use_client(shot: Shot, client: "Client") -> None:
    """Have the client's workers compute this shot's large requests."""
    from distributed import Client

    if not isinstance(client, Client):
        raise InputError(f"client must be a distributed.Client or None, not {client!r}.")
    _READERS[shot] = _Reader(client)


def are_many_pairs(shot: Shot, chunks: Indices, ref: Indices, cmp: Indices) -> bool:
    """Tell whether `statistic` is faster than a formula on spectra that are stored or kept."""
    n_rows = len(distinct_rows(ref, cmp)[0])
    are_many = len(ref) > 2 * n_rows and _is_large(_work(shot, n_rows, len(ref)), len(chunks))
    return are_many and bool(shot.holds("signal", chunks).all())


def spectra(
    shot: Shot, chunks: Indices, ref: Indices, cmp: Indices, bins: range
) -> Iterator[CrossSpectra]:
    """Yield the pairs' spectra in each chunk, a few chunks at a time and in order."""
    request, kept = _Request(shot, chunks, ref, cmp), slice(bins.start, bins.stop)
    for part, cross, power in request.products():
        is_masked = shot.is_masked[part]
        is_hidden = is_masked[:, ref] | is_masked[:, cmp]
        places = request.places
        arrays = (
            cross[:, places, kept],
            power[:, request.ref[places], kept],
            power[:, request.cmp[places], kept],
        )
        for array in arrays:
            array[is_hidden] = np.nan
        counts = np.where(is_hidden, 0.0, shot.n_segments[part, None])
        n_independent = shot.segmenting.n_independent(counts)
        yield CrossSpectra(*arrays, counts, n_independent, shot.chunk_times(part))


def statistic(
    shot: Shot, statistic: Statistic, chunks: Indices, ref: Indices, cmp: Indices, axes: Axes
) -> Float64:
    """Compute a built-in statistic as (chunk, pair, ...). The caller masks it."""
    request = _Request(shot, chunks, ref, cmp)
    values = np.empty((len(chunks), len(request.ref), *statistic.row_shape(axes)))
    if request.is_large:
        compute = partial(request.job(axes.bins).statistic, statistic.name)
        results = chain.from_iterable(request.run_kernels(compute, chunks))
        for out, (packed, unit) in zip(values, results, strict=True):
            np.multiply(packed, unit, out=out, dtype=float)
            if statistic.full_scale:
                _restore_nan(packed, out)
    else:
        _LOG.debug("Computing %d pairs of %d chunks with NumPy", len(request.ref), len(chunks))

        def fill(index: int) -> None:
            with np.errstate(invalid="ignore", over="ignore"):  # such channels are masked
                (signal,) = read_chunks(shot, request.rows, chunks[index : index + 1])
                values[index] = pair_statistic(statistic, signal, request.ref, request.cmp, axes)

        list(on_cores(fill, range(len(chunks)), request.chunk_bytes))
    is_in_order = np.array_equal(request.places, np.arange(len(request.ref)))
    return values if is_in_order else values[:, request.places]


class _Request:
    """Some pairs in some chunks, and the way in which they are computed.

    Attributes
    ----------
    rows
        The pairs' channels, once each.
    ref, cmp
        The pairs, once each, as places in `rows`.
    places
        The place among those of each pair that was asked for.
    """

    def __init__(self, shot: Shot, chunks: Indices, ref: Indices, cmp: Indices) -> None:
        shot.store.check_settings_are_known("preprocess", "stft")
        self._shot, self._chunks = shot, chunks
        self._reader = _READERS.setdefault(shot, _Reader())
        self.rows, (ref, cmp) = distinct_rows(ref, cmp)
        keys, self.places = ref * len(self.rows) + cmp, np.arange(len(ref))
        if (np.diff(keys) <= 0).any():  # a store's own pairs are mostly in order, and many to sort
            keys, self.places = np.unique(keys, return_inverse=True)
        self.ref, self.cmp = np.divmod(keys, len(self.rows))
        self._chunk_work = _work(shot, len(self.rows), len(keys))
        self.is_large = _is_large(self._chunk_work, len(chunks))

    @cached_property
    def chunk_bytes(self) -> int:
        """The memory that one chunk needs, for its segments, their STFT and its results."""
        n_segment_values = _work(self._shot, len(self.rows), 0) // _CHANNEL_WORK
        return 24 * n_segment_values + self._result_bytes

    @property
    def _result_bytes(self) -> int:
        return (16 * len(self.ref) + 8 * len(self.rows)) * self._shot.segmenting.n_frequencies

    def products(self) -> Iterator[tuple[Indices, Complex128, Float64]]:
        """Yield a few chunks at a time, with their cross-spectra and powers in all bins."""
        chunks = self._chunks.tolist()
        pairs = self.rows[np.stack([self.ref, self.cmp])].tobytes()
        name = (self._reader.token, pairs, self.is_large)
        is_kept = CACHE.has_room_for(len(chunks) * self._result_bytes)
        known = [CACHE.get((name, chunk)) for chunk in chunks]
        missing = self._chunks[[arrays is None for arrays in known]]
        computed = chain.from_iterable(self._compute(missing) if len(missing) else ())
        for batch in batches(len(chunks), self._result_bytes, 2**21):
            found = []
            for chunk, arrays in zip(chunks[batch], known[batch], strict=True):
                found.append(arrays or next(computed))
                if arrays is None and is_kept:
                    CACHE.put((name, chunk), found[-1], self._result_bytes)
            cross, power = map(np.array, zip(*found, strict=True))
            yield self._chunks[batch], cross, power

    def job(self, bins: range) -> "Job":
        from intershot._reader.compiled import Job

        # A worker's memory is not the reader's to keep.
        token = self._reader.token if self._reader.client is None else None
        return Job(self._shot, self.rows, self.ref, self.cmp, bins, token)

    def run_kernels(
        self, compute: Callable[["Batch"], Result], chunks: Indices
    ) -> Iterator[Result]:
        """Yield the results of a job's method for a few chunks at a time, in order."""
        shot, client = self._shot, self._reader.client
        _LOG.debug("Computing %d pairs of %d chunks with the kernels", len(self.ref), len(chunks))
        sized = list(zip(chunks.tolist(), shot.n_samples[chunks].tolist(), strict=True))
        tasks = [sized[part] for part in batches(len(sized), self._chunk_work, _KERNEL_TASK)]
        n_bytes = self.chunk_bytes + len(tasks[0]) * self._result_bytes
        share = on_cores if client is None else partial(on_workers, client)
        shot.check_unchanged()
        for result in share(compute, tasks, n_bytes):
            shot.check_unchanged()
            yield result

    def _compute(self, chunks: Indices) -> Iterator[list[Products]]:
        shot = self._shot
        if self.is_large:
            return self.run_kernels(self.job(range(shot.segmenting.n_frequencies)).spectra, chunks)
        _LOG.debug("Computing %d pairs of %d chunks with NumPy", len(self.ref), len(chunks))

        def compute(task: slice) -> list[Products]:
            with np.errstate(invalid="ignore", over="ignore"):  # such channels are masked
                return [
                    mean_products(signal, self.ref, self.cmp, shot.segmenting)
                    for signal in read_chunks(shot, self.rows, chunks[task])
                ]

        tasks = list(batches(len(chunks), self._chunk_work, _NUMPY_TASK))
        return on_cores(compute, tasks, self.chunk_bytes)


def _restore_nan(packed: NDArray[Any], out: Float64) -> None:
    """Put NaN where (pair, ...) has its packed value. Only a few pairs have any."""
    pairs = np.flatnonzero(packed.reshape(len(packed), -1).min(axis=1) == PACKED_NAN)
    out[pairs] = np.where(packed[pairs] == PACKED_NAN, np.nan, out[pairs])


def _work(shot: Shot, n_rows: int, n_pairs: int) -> int:
    """Estimate the work on one whole chunk."""
    n_segments = shot.segmenting.n_segments(shot.store.description("signal")["shape"][2])
    return int(n_segments * shot.segmenting.nfft * (_CHANNEL_WORK * n_rows + n_pairs))


def _is_large(chunk_work: int, n_chunks: int) -> bool:
    if chunk_work >= _LARGE_CHUNK:
        return True
    return chunk_work >= _SMALL_CHUNK and chunk_work * n_chunks >= _LARGE_REQUEST
