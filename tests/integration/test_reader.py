"""`intershot.open` shows, masks and derives what SciPy computes from the input."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import scipy.signal
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

import intershot
from intershot.kernels.statistics import DEFAULT_STATISTICS
from intershot.pipelines.store.schema import NUMERIC_LABELS
from support.inputs import FS, correlated_noise, ecei_counts, write_kstar, write_npz
from support.physics import CHUNK, Plasma
from support.reference import assert_accurate, pair_statistics
from support.streams import free_address, in_background

A, B, FLAT, CLIPPED = "r0c0", "r1c1", "r0c1", "r1c0"
ALL = [*DEFAULT_STATISTICS, "phase_locking"]


def make_plasma():
    """Make chunks of unequal length and power, with two channels that are faulty in chunk 1."""
    plasma = Plasma(3.3, 2, 2)
    plasma.signal = correlated_noise(4, len(plasma.time)) * (1 + 40 * plasma.time)
    plasma.signal[3, 2 * CHUNK :] *= -1
    plasma.signal[1, CHUNK : 2 * CHUNK] = 7
    plasma.signal[2, CHUNK : 2 * CHUNK] = np.minimum(plasma.signal[2, CHUNK : 2 * CHUNK], 0)
    return plasma


SIGNAL = dict(zip(make_plasma().names, make_plasma().signal, strict=True))


def chunk_of(name, index):
    return SIGNAL[name][index * CHUNK : (index + 1) * CHUNK]


def scipy_average(ref, cmp, chunks, noverlap=256):
    """Return Sxy, Sxx and Syy, averaged over all the segments of these chunks."""
    options = {"window": "hann", "nperseg": 512, "noverlap": noverlap, "mode": "complex"}
    x, y = (
        np.hstack([scipy.signal.spectrogram(chunk_of(name, i), FS, **options)[2] for i in chunks])
        for name in (ref, cmp)
    )
    sides = np.r_[1, [2] * 255, 1]
    return [sides * np.mean(a * b.conj(), axis=1) for a, b in [(x, y), (x, x), (y, y)]]


@pytest.fixture(scope="module")
def store(store_of):
    return store_of(make_plasma(), {"analysis.statistics": ALL})


def test_without_the_mask_it_is_what_plain_xarray_reads(store):
    plain, shot = xr.open_zarr(store, chunks=None), intershot.open(store, mask=False)
    assert set(shot.variables) - set(plain.variables) == {"chunk_index", "masked"}
    for name, variable in plain.drop_vars(NUMERIC_LABELS).variables.items():
        np.testing.assert_array_equal(shot[name].values.tolist(), variable.values.tolist(), name)
        assert (shot[name].dims, shot[name].units) == (variable.dims, variable.attrs["units"])
    assert shot.attrs.keys() == plain.attrs.keys()
    for name, value in plain.attrs.items():
        assert (json.loads(shot.attrs[name]) if type(value) is dict else shot.attrs[name]) == value


def test_a_selection_and_the_results_can_be_saved_as_netcdf(store, tmp_path):
    accessor, band = intershot.open(store).intershot, (1e4, 2e4)
    results = [
        accessor.sel(time=0.03, band=band, channels=[A, FLAT]),
        accessor.pair(B, A, band=band),
        accessor.average(A, B),
        accessor.health(),
        accessor.modes(),
    ]
    for index, result in enumerate(results):
        result.to_netcdf(tmp_path / f"{index}.nc")
        xr.testing.assert_equal(xr.load_dataset(tmp_path / f"{index}.nc"), result)


def test_any_indexing_of_a_lazy_variable_is_numpys(store):
    whole = xr.open_zarr(store, chunks=None).cross_phase.load()
    lazy = intershot.open(store, mask=False).cross_phase

    def places(n):
        return st.integers(-n, n - 1) | st.slices(n) | st.lists(st.integers(0, n - 1), max_size=4)

    @given(st.tuples(places(4), places(10), places(257)))
    def check(key):
        np.testing.assert_array_equal(lazy[key].values, whole[key].values)

    check()
    points = {"time": xr.DataArray([3, 0, 3]), "pair": xr.DataArray([1, 9, 2])}
    np.testing.assert_array_equal(lazy[points], whole[points])


def test_flagged_and_listed_channels_are_masked_in_their_chunks_only(store):
    shot = intershot.open(store, bad_channels=B)
    hidden = {(1, FLAT), (1, CLIPPED)} | {(chunk, B) for chunk in range(4)}
    expected = np.array([[(i, name) in hidden for name in SIGNAL] for i in range(4)])
    assert (shot.masked == expected).all()
    assert (shot.auto_power.isnull().all("frequency") == expected).all()
    assert (shot.variance.isnull() == expected).all()
    in_pairs = shot.masked.sel(channel=shot.ref) | shot.masked.sel(channel=shot.cmp)
    for name in ALL:
        assert (shot[name].isnull() == in_pairs).all(), name
    assert intershot.open(store, mask=False).auto_power.sel(channel=CLIPPED).notnull().all()


@pytest.mark.parametrize(
    "settings",
    [
        {"analysis.statistics": ALL},
        {"analysis.statistics": ["coherence", "cross_phase"]},
        {"analysis.statistics": ["cross_power", "cross_phase"], "stft.nfft": 255},
        {"analysis.statistics": [], "stft.detrend": "linear", "stft.window": "hamming"},
        {"analysis.statistics": ALL, "analysis.pairs": "neighbours", "stft.detrend": "none"},
        {"analysis.statistics": ALL[1:3], "analysis.frequency_range": [20e3, 90e3]},
        {"analysis.max_lag": 2e-5},
    ],
)
def test_a_pair_is_scipys_in_either_order_whatever_was_stored(store, store_of, settings):
    shot = intershot.open(store_of(make_plasma(), settings))
    stft = {key[5:]: value for key, value in settings.items() if key.startswith("stft.")}
    nfft = stft.get("nfft", 512)
    bins = np.rint(shot.frequency.values * nfft / FS).astype(int)
    lags = np.rint(shot.lag.values * FS).astype(int) + nfft // 2
    names = [name for name in ALL if name in shot]
    assert set(DEFAULT_STATISTICS) <= set(names)
    for name in DEFAULT_STATISTICS:
        assert shot[name].attrs.items() <= intershot.open(store)[name].attrs.items()
    for ref, cmp in [(A, B), (B, A), (B, B)]:
        pair = shot.intershot.pair(ref, cmp).load()
        for index in (0, 3):
            expected = pair_statistics(chunk_of(ref, index), chunk_of(cmp, index), FS, **stft)
            assert_accurate(
                {name: pair[name].values[index] for name in names}, expected, bins, lags
            )
            np.testing.assert_allclose(pair.ref_power[index], expected["auto_power"][bins], 1e-9)
    ref, cmp = shot.ref.item(1), shot.cmp.item(1)
    expected = pair_statistics(chunk_of(ref, 2), chunk_of(cmp, 2), FS, **stft)
    assert_accurate({name: shot[name][2, 1].values for name in names}, expected, bins, lags)

    beyond = shot.intershot.average(B, A, time=0.001, band=(0, FS / 2))
    expected = pair_statistics(chunk_of(B, 0), chunk_of(A, 0), FS, **stft)
    assert_accurate({name: beyond[name].values for name in ALL[:3]}, expected)


@pytest.mark.parametrize(
    ("ref", "cmp", "time", "chunks"),
    [
        (A, B, None, [0, 1, 2, 3]),
        (B, A, (0.025, 0.07), [1, 2, 3]),
        (A, FLAT, slice(None, 0.06), [0, 2]),
        (CLIPPED, B, (0.02, None), [2, 3]),
        pytest.param(
            A, B, (0.041, 0.042), [2], marks=pytest.mark.filterwarnings("ignore:time spans")
        ),
    ],
)
def test_an_average_is_the_mean_over_the_chunks_segments(store, ref, cmp, time, chunks):
    mean = intershot.open(store).intershot.average(ref, cmp, time=time)
    xy, xx, yy = scipy_average(ref, cmp, chunks)
    found = mean.cross_power * np.exp(1j * mean.cross_phase)
    assert (abs(found - xy) < 6e-5 * np.sqrt(xx * yy).real).all()  # half a step of the packing
    np.testing.assert_allclose(mean.coherence, abs(xy) / np.sqrt(xx * yy).real, atol=6e-5)
    np.testing.assert_allclose([mean.ref_power, mean.cmp_power], np.real([xx, yy]), rtol=1e-9)
    assert mean.n_segments == sum([38, 38, 38, 10][index] for index in chunks)


@pytest.mark.parametrize("nfft", [100, 333, 16_384])
def test_another_nfft_is_scipys_on_exactly_the_samples_of_the_span(store, nfft):
    accessor = intershot.open(store).intershot
    mean = accessor.average(B, A, time=(0.005, 0.065), nfft=nfft)
    expected = pair_statistics(SIGNAL[B][2500:32_500], SIGNAL[A][2500:32_500], FS, nfft)
    assert_accurate({name: mean[name].values for name in ALL[:3]}, expected)

    pair = accessor.pair(B, A, time=(0.002, None), nfft=nfft, step=0.05, band=(0, 1e5))
    expected = pair_statistics(SIGNAL[B][1000:26_000], SIGNAL[A][1000:26_000], FS, nfft)
    bins = slice(pair.sizes["frequency"])
    assert_accurate({name: pair[name].values[0] for name in ALL[:4]}, expected, bins)
    assert pair.time[0] == pytest.approx(np.mean(np.arange(1000, 26_000)) / FS)


def test_ecei_from_the_raw_signal_is_normalised_as_in_the_store(client, tmp_path):
    path = write_kstar(tmp_path / "ECEI.022289.GT.h5", ecei_counts(16, 30_000))
    shot = intershot.open(intershot.run(path, tmp_path / "s.zarr", client=client).store)
    stored = shot.intershot.pair(203, "ecei_gt0101")
    anew = shot.intershot.pair(203, "ecei_gt0101", nfft=512)
    assert (stored.ref, stored.cmp, stored.shot) == ("GT0203", "GT0101", "#22289 GT")
    np.testing.assert_allclose(anew.ref_power[1:], stored.ref_power[1:], rtol=1e-9)
    np.testing.assert_allclose(anew.coherence[1:], stored.coherence[1:], atol=2e-5)
    assert shot.intershot.sel(channels="0101-0202").sizes["pair"] == 10


def test_selections_carry_over_to_the_accessor(store):
    shot = intershot.open(store)
    part = shot.intershot.sel(time=(0.02, 0.06), band=(1e4, 2e4), channels=[A, B])
    assert (part.chunk_index.values.tolist(), part.sizes["pair"]) == ([1, 2], 3)
    by_xarray = shot.sel(time=slice(0.02, 0.06), frequency=slice(1e4, 2e4), channel=[A, B])
    expected = shot.intershot.rms_map(time=(0.02, 0.06), band=(1e4, 2e4), channels=[A, B])
    for chosen in (part, by_xarray, pickle.loads(pickle.dumps(part)), part.copy(deep=True)):
        xr.testing.assert_equal(chosen.intershot.rms_map(), expected)
    xr.testing.assert_equal(shot.coherence.chunk(time=1).compute(scheduler="sync"), shot.coherence)


@pytest.fixture
def copy(store, tmp_path):
    return shutil.copytree(store, tmp_path / "copy.zarr")


def test_only_finished_chunks_are_shown(copy):
    zarr.open_array(copy / "chunk_status")[1] = 5
    zarr.open_array(copy / "chunk_status")[3] = 3
    (copy / "coherence/c.2.0.0").unlink()  # a finished chunk stays so, whatever it has lost since
    shot = intershot.open(copy)
    assert shot.chunk_index.values.tolist() == [0, 2]
    assert (
        shot.intershot.average(A, B).n_segments == shot.intershot.average(A, B, nfft=512).n_segments
    )
    zarr.open_array(copy / "chunk_status")[:] = 5
    assert intershot.open(copy).load().sizes["time"] == 0
    with pytest.raises(intershot.InputError, match="no finished chunk"):
        intershot.open(copy).intershot.spectrogram()


@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
def test_nothing_is_read_before_it_is_used_and_damage_is_an_error(copy, harm):
    shot, file = intershot.open(copy), copy / "coherence/c.2.0.0"
    assert shot.coherence[1, 0].notnull().all()  # a file that is gone by now would be computed
    content = bytearray(file.read_bytes())
    content[100] ^= 1
    file.unlink()
    if harm != "remove":
        file.write_bytes(content if harm == "flip" else content[:10])
    assert shot.coherence[0].notnull().all()
    with pytest.raises(intershot.InputError, match="damaged: its coherence"):
        shot.intershot.average(A, B)


def test_a_store_that_was_replaced_is_not_mixed_with_the_old_one(client, copy, tmp_path):
    shot = intershot.open(copy)
    intershot.run(Plasma(3.3, 2, 2).write(tmp_path / "b.npz"), copy, client=client, overwrite=True)
    with pytest.raises(intershot.InputError, match="Open it again"):
        shot.auto_power.load()


def test_an_array_that_was_rewritten_in_another_layout_still_reads(copy):
    old = zarr.open_array(copy / "auto_power")
    values, attributes = old[:], dict(old.attrs)
    options = {"chunks": (1, 3, 100), "chunk_key_encoding": {"name": "default", "separator": "."}}
    zarr.create_array(
        copy / "auto_power", data=values, attributes=attributes, overwrite=True, **options
    )
    np.testing.assert_array_equal(intershot.open(copy, mask=False).auto_power, values)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda accessor: accessor.average("r0c9", B), "Did you mean"),
        (lambda accessor: accessor.average([A, B], B), "one channel"),
        (lambda accessor: accessor.average(A, B, time=(5, 6)), "from 0 to 0.066 s"),
        (lambda accessor: accessor.average(A, B, time=(0.04, 0.02)), "the lower first"),
        (lambda accessor: accessor.average(A, B, time="early"), "start, end"),
        (lambda accessor: accessor.average(A, B, band=(3e5, 4e5)), "0 to 250000 Hz"),
        (lambda accessor: accessor.average(A, B, nfft=1.5), "whole number"),
        (lambda accessor: accessor.average(A, B, nfft=40_000), "lower nfft"),
        (lambda accessor: accessor.average(A, B, confidence=95), "0.95"),
        (lambda accessor: accessor.spectrogram(A, step=1e-5), "step has 5 samples"),
        (lambda accessor: accessor.images(band=1e4), "needs a band"),
        (lambda accessor: accessor.images(denoise="median"), "svd"),
        (lambda accessor: accessor.rms_map(channels=[]), "empty"),
    ],
)
def test_a_bad_argument_names_its_cause(store, call, cause):
    with pytest.raises(intershot.InputError, match=cause):
        call(intershot.open(store).intershot)


def test_what_did_not_come_from_open_is_refused(store, tmp_path):
    with pytest.raises(intershot.InputError, match="not an Intershot store"):
        intershot.open(tmp_path)
    with pytest.raises(intershot.InputError, match=r"intershot\.open or intershot\.analyse gave"):
        xr.open_zarr(store).intershot.health()


def test_opening_imports_nothing_heavy(store):
    script = (
        "import sys, intershot; intershot.open(sys.argv[1]).intershot.average('r0c0', 'r1c1');"
        "print({'numba', 'distributed', 'matplotlib', 'scipy.signal'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", script, store], capture_output=True, timeout=100)
    assert result.stdout == b"set()\n", result.stderr


def test_follow_shows_a_stream_as_it_grows_and_ends_with_it(receive, tmp_path):
    address, signal, seen = free_address(), correlated_noise(2, 3 * CHUNK), []
    with in_background(receive, f"stream://{address}") as run:
        shots = intershot.follow(tmp_path / "streamed.zarr", timeout=100)
        options = {"channels": ["a", "b"], "sample_rate": FS, "spill": tmp_path / "spill"}
        with intershot.Sender(address, **options) as sender:
            for chunk in np.split(signal, 3, axis=1):
                sender.put(chunk)
                seen.append(next(shots))
        assert list(shots) == []
        assert run.result().complete
    assert [shot.sizes["time"] for shot in seen] == [1, 2, 3]
    expected = pair_statistics(*signal[:, :CHUNK], FS)
    assert_accurate({"coherence": seen[0].intershot.average("a", "b").coherence.values}, expected)


def test_follow_does_not_wait_for_ever(client, tmp_path):
    with pytest.raises(intershot.IntershotError, match="has not appeared"):
        list(intershot.follow(tmp_path / "out.zarr", timeout=0.3))
    path = write_npz(tmp_path / "in.npz", correlated_noise(2, CHUNK))
    intershot.run(path, tmp_path / "out.zarr", client=client, settings={"analysis.enabled": False})
    with pytest.raises(intershot.IntershotError, match="has not grown"):
        list(intershot.follow(tmp_path / "out.zarr", timeout=0.3))
