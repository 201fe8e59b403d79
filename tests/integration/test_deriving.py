"""What a store lacks is derived to SciPy's accuracy, by NumPy, by the kernels or on a cluster."""

import logging
import pickle
import shutil

import numpy as np
import pytest
import scipy.signal
import xarray as xr
from distributed import Client, get_task_stream

import intershot
from intershot._reader import derived
from intershot._reader.shot import Shot
from intershot.kernels.statistics import DEFAULT_STATISTICS, load_statistic
from intershot.pipelines.store.reading import Store
from support.inputs import FS, correlated_noise, ecei_counts, write_kstar, write_npz
from support.physics import CHUNK
from support.processes import wait_until
from support.reference import assert_accurate, pair_statistics

# All pairs of this many channels are a large request, even in one chunk.
N_CHANNELS = 56
NAMES = [f"c{row}" for row in range(N_CHANNELS)]
FLAT, BROKEN, OFFSET, TINY = 3, 4, 5, 6
NO_PAIRS = {"analysis.statistics": []}


def make_signal():
    """Make two whole chunks and a short one, with some channels that are hard to get right."""
    signal = correlated_noise(N_CHANNELS, 2 * CHUNK + 3000)
    signal[FLAT, :CHUNK] = 7
    signal[BROKEN, CHUNK + 5] = np.inf
    signal[OFFSET] += 1e9
    signal[TINY, 2 * CHUNK :] *= 1e-30  # its power does not fit float32 beside the others'
    return signal


SIGNAL = make_signal()


def scipys(ref, cmp, chunk, signal=SIGNAL, **stft):
    return pair_statistics(*signal[[ref, cmp], chunk * CHUNK : (chunk + 1) * CHUNK], FS, **stft)


@pytest.fixture(scope="module")
def run(client, tmp_path_factory):
    def run(settings, write=lambda path: write_npz(path / "in.npz", SIGNAL, channel=NAMES)):
        folder = tmp_path_factory.mktemp("deriving")
        options = {"settings": settings, "client": client, "progress": False}
        return intershot.run(write(folder), folder / "shot.zarr", **options).store

    return run


@pytest.fixture(scope="module")
def store(run):
    return run(NO_PAIRS)


@pytest.fixture
def ways(caplog):
    """Give a function that lists how results were computed since it was last called."""
    caplog.set_level(logging.DEBUG, derived.__name__)

    def ways():
        found = [record.message for record in caplog.records if record.name == derived.__name__]
        caplog.clear()
        return [message.split()[-1] for message in found]

    return ways


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"stft.nfft": 343, "stft.detrend": "linear", "stft.window": "hamming"},
        {"analysis.frequency_range": [20e3, 90e3], "analysis.max_lag": 2e-5},
    ],
)
def test_all_pairs_come_from_the_kernels_and_are_scipys(run, ways, settings):
    shot = intershot.open(run(NO_PAIRS | settings))[list(DEFAULT_STATISTICS)].load()
    assert set(ways()) == {"kernels"}
    stft = {key[5:]: value for key, value in settings.items() if key.startswith("stft.")}
    nfft = stft.get("nfft", 512)
    bins = np.rint(shot.frequency.values * nfft / FS).astype(int)
    lags = np.rint(shot.lag.values * FS).astype(int) + nfft // 2
    ref, cmp = np.triu_indices(N_CHANNELS)
    for chunk, masked in enumerate([FLAT, BROKEN, None]):
        is_masked = (ref == masked) | (cmp == masked)
        for name in DEFAULT_STATISTICS:
            assert (np.isnan(shot[name][chunk]) == is_masked[:, None]).all()
        for pair in np.flatnonzero(
            ~is_masked & np.isin(ref, [0, TINY]) & np.isin(cmp, [1, TINY, 55])
        ):
            found = {name: shot[name].values[chunk, pair] for name in DEFAULT_STATISTICS}
            assert_accurate(found, scipys(ref[pair], cmp[pair], chunk, **stft), bins, lags)


def test_a_large_offset_costs_neither_way_its_accuracy(store, ways):
    shot = intershot.open(store)
    pair = np.flatnonzero((shot.ref == "c0") & (shot.cmp == NAMES[OFFSET])).item()
    expected = pair_statistics(SIGNAL[0, :CHUNK], SIGNAL[OFFSET, :CHUNK] - 1e9, FS)
    assert_accurate({"coherence": shot.coherence[0, pair].values}, expected)
    assert_accurate({"coherence": shot.coherence[0].values[pair]}, expected)
    assert ways() == ["NumPy", "kernels"]


def test_pairs_may_be_asked_for_in_any_order_and_twice(store, ways):
    shot = intershot.open(store)
    pairs = np.r_[7, 7, np.random.default_rng(0).permutation(shot.sizes["pair"])]
    shuffled = shot.cross_phase[[2, 0], pairs, 5:9].values
    np.testing.assert_array_equal(shuffled, shot.cross_phase.values[[2, 0]][:, pairs, 5:9])
    assert set(ways()) == {"kernels"}


@pytest.mark.parametrize("n_refs", [1, N_CHANNELS])
def test_a_statistic_of_segments_is_scipys_either_way(store, ways, n_refs):
    shot, statistic = Shot(Store(store)), load_statistic("phase_locking")
    ref, cmp = np.divmod(np.arange(n_refs * N_CHANNELS), N_CHANNELS)
    axes = statistic.axes(shot.segmenting, range(10, 50), shot.lags)
    values = derived.statistic(shot, statistic, np.array([0, 2]), ref, cmp, axes)
    assert_accurate({"phase_locking": values[1, 9]}, scipys(0, 9, 2), slice(10, 50))
    assert ways() == ["NumPy" if n_refs == 1 else "kernels"]


@pytest.mark.parametrize("threshold", [0, np.inf])
def test_filtered_ecei_is_what_a_run_stores_either_way(run, ways, monkeypatch, threshold):
    monkeypatch.setattr(derived, "_LARGE_CHUNK", threshold)
    counts = ecei_counts(16, 33_000)
    settings = {"preprocess.butterworth": {"cutoff": [5e3, 100e3], "type": "bandpass"}}

    def write(folder):
        return write_kstar(folder / "ECEI.022289.GT.h5", counts)

    stored, anew = (intershot.open(run(settings | more, write)) for more in ({}, NO_PAIRS))
    band = {"frequency": slice(2e3, 150e3)}
    for name, options in [("coherence", {"atol": 5e-5}), ("cross_power", {"rtol": 1e-3})]:
        xr.testing.assert_allclose(
            anew[name].sel(band), stored[name].sel(band), **({"atol": 0} | options)
        )
    maps = (shot.intershot.coherence_map("GT0203", band=(5e3, 1e5)) for shot in (anew, stored))
    xr.testing.assert_allclose(*maps, atol=1e-4)
    assert set(ways()) == {"NumPy" if threshold else "kernels"}


def test_a_map_of_many_chunks_comes_from_the_kernels_and_is_scipys(run, ways):
    signal = correlated_noise(N_CHANNELS, 56 * CHUNK).astype(np.float32)
    signal[FLAT, :CHUNK] = 0
    store = run(NO_PAIRS, lambda folder: write_npz(folder / "in.npz", signal, channel=NAMES))
    found = intershot.open(store).intershot.coherence_map("c9", band=100e3)
    assert ways() == ["kernels"]
    for row, first in [(0, 0), (FLAT, 1), (55, 0)]:
        x, y = signal[[9, row]].astype(float).reshape(2, -1, CHUNK)[:, first:]
        xy, xx, yy = (
            scipy.signal.csd(a, b, FS, nperseg=512)[1].mean(axis=0)[102]
            for a, b in [(x, y), (x, x), (y, y)]
        )
        coherency = found.coherence[row] * np.exp(1j * found.cross_phase[row])
        assert coherency.item() == pytest.approx(xy.conj() / np.sqrt(xx * yy), abs=1e-5)


def test_a_pair_is_computed_once_and_a_changed_result_does_not_change_the_next(store, ways):
    accessor = intershot.open(store).intershot
    first = accessor.pair("c1", "c0", time=(0, 0.04)).load()
    expected = first.copy(deep=True)
    first.coherence[:] = 0
    first.cross_power[:] = 0
    assert ways() == ["NumPy"]
    xr.testing.assert_identical(accessor.pair("c1", "c0", time=(0, 0.04)).load(), expected)
    accessor.average("c1", "c0", time=0.03, band=(1e4, 2e4))
    assert ways() == []
    whole = accessor.pair("c1", "c0")  # only the last chunk is new
    for chunk, values in enumerate(whole.cross_phase.values):
        assert_accurate({"cross_phase": values}, scipys(1, 0, chunk))


def test_the_cache_does_not_mix_shots_at_one_path(client, tmp_path):
    for seed in (1, 2):
        signal = correlated_noise(N_CHANNELS, CHUNK, seed)
        path = write_npz(tmp_path / f"{seed}.npz", signal, channel=NAMES)
        intershot.run(path, tmp_path / "s.zarr", settings=NO_PAIRS, client=client, overwrite=True)
        shot = intershot.open(tmp_path / "s.zarr")
        for values in (shot.coherence[0, 1].values, shot.coherence[0].values[1]):
            assert_accurate({"coherence": values}, scipys(0, 1, 0, signal))


def test_a_clients_workers_compute_large_requests_and_give_the_same(client, store):
    shot = intershot.open(store, client=client)
    with get_task_stream(client) as small:
        shot.intershot.average("c0", "c1")
    with get_task_stream(client) as large:
        coherence = shot.coherence.compute()
    assert (len(small.data), len(large.data)) == (0, 3)
    xr.testing.assert_identical(coherence, intershot.open(store).coherence)
    # A copy that travels leaves the client behind.
    travelled = pickle.loads(pickle.dumps(shot))
    xr.testing.assert_identical(travelled.cross_phase[0], shot.cross_phase[0])


def test_a_client_that_is_closed_or_none_at_all_is_named(client, store):
    with Client(client.scheduler.address, set_as_default=False) as second:
        shot = intershot.open(store, client=second)
    with pytest.raises(intershot.IntershotError, match=r"client of intershot\.open is closed"):
        shot.coherence.load()
    with pytest.raises(intershot.InputError, match=r"distributed\.Client"):
        intershot.open(store, client="tcp://127.0.0.1:8786")


@pytest.mark.parametrize("has_client", [False, True])
def test_a_damaged_signal_is_an_error(client, store, tmp_path, has_client):
    copy = shutil.copytree(store, tmp_path / "copy.zarr")
    shot, file = (
        intershot.open(copy, client=client if has_client else None),
        copy / "signal/c.1.0.0",
    )
    content = bytearray(file.read_bytes())
    content[100] ^= 1
    file.write_bytes(content)
    for read in (shot.coherence.load, shot.coherence[:, 1].load):
        with pytest.raises(intershot.InputError, match="damaged: its signal") as raised:
            read()
        # A notebook keeps its last error, which must not keep the failed task on the scheduler.
        wait_until(lambda: not client.cluster.scheduler.tasks, timeout=20)
        del raised
