"""The store, as readers that know nothing of Intershot see it."""

import itertools
import json
import subprocess
import sys

import google_crc32c
import numpy as np
import pytest
import tensorstore
import xarray as xr
import zarr

import intershot
from intershot.pipelines.store.shards import BlockWriter
from support.inputs import FS, correlated_noise, write_npz
from support.reference import assert_accurate, assert_store_accurate, pair_statistics

SIGNAL = correlated_noise(5, 23_000)
ALL_STATISTICS = ["cross_power", "coherence", "cross_phase", "cross_correlation", "phase_locking"]


@pytest.fixture
def shot(tmp_path):
    positions = {"R": np.linspace(2, 2.2, 5), "z": np.zeros(5)}
    return write_npz(tmp_path / "in.npz", SIGNAL, t_start=2.0, channel=list("edcba"), **positions)


def test_names_shapes_and_types_are_the_contract(analyse, shot, tmp_path):
    store = analyse(shot)
    raw = xr.open_zarr(tmp_path / "out.zarr", mask_and_scale=False)
    contract = {
        "cross_power": (("time", "pair", "frequency"), "float32"),
        "coherence": (("time", "pair", "frequency"), "int16"),
        "cross_phase": (("time", "pair", "frequency"), "int16"),
        "cross_correlation": (("time", "pair", "lag"), "int16"),
        "auto_power": (("time", "channel", "frequency"), "float64"),
        "variance": (("time", "channel"), "float64"),
        "signal": (("time", "channel", "sample"), "float64"),
        "channel_flags": (("time", "channel"), "uint16"),
    }
    assert {name: (raw[name].dims, raw[name].dtype.name) for name in contract} == contract
    labels = {"channel", "ref", "cmp", "channel-utf8", "ref-index", "cmp-index"}
    assert set(store.coords) == {"time", "frequency", "lag", "R", "z", *labels}
    assert all({"units", "long_name"} <= set(store[name].attrs) for name in store.variables)
    assert store.attrs["format_version"] == 1
    assert store.attrs["configuration"]["stft"]["nfft"] == 512
    assert store.attrs["software"]["intershot"] == intershot.__version__

    np.testing.assert_allclose(store.time, 2 + np.array([4999.5, 14_999.5, 21_499.5]) / FS)
    np.testing.assert_allclose(store.frequency, np.fft.rfftfreq(512, 1 / FS))
    np.testing.assert_allclose(store.lag, (np.arange(512) - 256) / FS)
    assert ("".join(store.ref.values), "".join(store.cmp.values)) == (
        "eeeeeddddcccbba",
        "edcbadcbacbabaa",
    )
    assert store.n_samples.values.tolist() == [10_000, 10_000, 3000]
    assert store.n_segments.values.tolist() == [38, 38, 10]
    assert store.signal_crc32c[2] == google_crc32c.value(SIGNAL[:, 20_000:].tobytes())
    assert np.isnan(store.signal[2, :, 3000:]).all()
    assert store.coherence.max() == 1


@pytest.mark.parametrize(
    "stft", [{}, {"nfft": 125, "overlap": 0.3, "window": ("tukey", 0.4), "detrend": "linear"}]
)
def test_every_chunk_and_pair_matches_scipy(analyse, shot, stft):
    store = analyse(shot, {"stft": stft, "analysis.statistics": ALL_STATISTICS})
    for chunk in range(3):
        assert_store_accurate(store, chunk, SIGNAL[:, chunk * 10_000 :][:, :10_000], FS, **stft)


def test_pair_lists_and_cropping_select_without_changing_the_numbers(analyse, shot):
    selection = {
        "frequency_range": [10e3, 20e3],
        "max_lag": 20e-6,
        "pairs": {"ref": "a,d", "cmp": "c,a"},
    }
    store = analyse(shot, {"analysis": selection})
    assert ("".join(store.ref.values), "".join(store.cmp.values)) == ("aadd", "caca")
    np.testing.assert_allclose(store.frequency, np.arange(11, 21) * FS / 512)
    np.testing.assert_allclose(store.lag, np.arange(-10, 11) / FS)
    expected = pair_statistics(SIGNAL[4, :10_000], SIGNAL[2, :10_000], FS)
    actual = {name: store[name].values[0, 0] for name in ALL_STATISTICS[:4]}
    assert_accurate(actual, expected, slice(11, 21), slice(246, 267))
    np.testing.assert_allclose(store.auto_power[0, 4], expected["auto_power"][11:21])


def test_many_pairs_are_split_over_shards(analyse, tmp_path):
    signal = correlated_noise(263, 200)
    store = analyse(write_npz(tmp_path / "in.npz", signal), {"stft.nfft": 16})
    n_pairs, per_shard = store.sizes["pair"], store.coherence.encoding["shards"][1]
    assert per_shard <= 32_768 < n_pairs
    assert np.isfinite(store.coherence).all()
    assert_store_accurate(store, 0, signal, FS, [0, per_shard - 1, per_shard, n_pairs - 1], nfft=16)


@pytest.mark.parametrize("unit", [1e-21, 1e19, 1e30])
def test_power_survives_any_units_even_after_a_flat_start(analyse, tmp_path, unit):
    signal = np.hstack([np.zeros((5, 10_000)), SIGNAL[:, :10_000] * unit]).astype(np.float32)
    store = analyse(write_npz(tmp_path / "in.npz", signal))
    assert_store_accurate(store, 1, signal[:, 10_000:], FS)
    assert not store.channel_flags[1].any()


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2"])
def test_samples_keep_their_own_type(analyse, tmp_path, dtype):
    signal = (100 + 15 * SIGNAL[:, :11_000]).astype(dtype)
    store = analyse(write_npz(tmp_path / "in.npz", signal))
    np.testing.assert_array_equal(store.signal[0], signal[:, :10_000], strict=True)
    assert_store_accurate(store, 1, signal[:, 10_000:], FS)


def test_a_chunk_with_one_segment_keeps_its_samples_but_is_not_analysed(analyse, tmp_path):
    store = analyse(write_npz(tmp_path / "in.npz", SIGNAL[:, :10_767]))
    assert store.chunk_status.values.tolist() == [1, 6]
    np.testing.assert_array_equal(store.signal[1, :, :767], SIGNAL[:, 10_000:10_767])
    for name in [*ALL_STATISTICS[:4], "auto_power", "variance"]:
        assert np.isnan(store[name][1]).all()
    assert (store.channel_flags[1] == 32_768).all()
    assert intershot.status(tmp_path / "out.zarr").complete


def test_a_bad_channel_spoils_only_its_own_pairs_in_its_own_chunk(analyse, tmp_path):
    signal = SIGNAL.copy()
    signal[1, 15_000] = np.nan
    store = analyse(write_npz(tmp_path / "in.npz", signal))
    spoiled = ((store.ref == "1") | (store.cmp == "1")).values & (np.arange(3) == 1)[:, None]
    for name in ALL_STATISTICS[:4]:
        assert (np.isnan(store[name].values) == spoiled[..., None]).all()
    assert np.argwhere(store.channel_flags.values).tolist() == [[1, 1]]


def test_it_opens_without_intershot_and_without_a_warning(analyse, shot, tmp_path):
    analyse(shot)
    script = (
        "import sys; sys.modules['intershot'] = None; import xarray as xr\n"
        "for options in ({}, {'consolidated': False}):\n"
        "    store = xr.open_zarr(sys.argv[1], **options).set_xindex(['ref', 'cmp'])\n"
        "    print(store.coherence.sel(ref='e', cmp='e').sel(time=2, method='nearest').values[9])"
    )
    command = [sys.executable, "-W", "error", "-c", script, tmp_path / "out.zarr"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.stdout.split(), result.stderr) == (["1.0", "1.0"], "")


def test_a_second_zarr_implementation_reads_the_same(analyse, tmp_path):
    analyse(write_npz(tmp_path / "in.npz", correlated_noise(29, 13_000)))
    for name in [*ALL_STATISTICS[:4], "auto_power", "signal", "variance", "chunk_status"]:
        path = tmp_path / "out.zarr" / name
        other = tensorstore.open({"driver": "zarr3", "kvstore": path.as_uri()}).result()
        np.testing.assert_array_equal(
            other.read().result(), zarr.open_array(path)[...], strict=True
        )


@pytest.mark.parametrize("name", ["coherence", "signal", "auto_power", "variance", "frequency"])
def test_damage_is_an_error_and_not_a_number(analyse, shot, tmp_path, name):
    analyse(shot)
    file = min((tmp_path / "out.zarr" / name).glob("c.*"))
    content = bytearray(file.read_bytes())
    content[40] ^= 1
    file.write_bytes(content)
    with pytest.raises(ValueError, match="checksum"):
        xr.open_zarr(tmp_path / "out.zarr")[name].load()


def test_a_write_outside_the_array_is_an_error(analyse, shot, tmp_path):
    analyse(shot)
    writer = BlockWriter(tmp_path / "out.zarr/auto_power", tmp_path)
    with pytest.raises(IndexError):
        writer.write((3,), np.zeros((1, 5, 257)))


def test_a_newer_format_is_refused_everywhere(analyse, shot, tmp_path):
    analyse(shot)
    root = tmp_path / "out.zarr/zarr.json"
    metadata = json.loads(root.read_text())
    metadata["attributes"]["format_version"] = 2
    root.write_text(json.dumps(metadata))
    for attempt in (
        lambda: intershot.status(root.parent),
        lambda: analyse(shot),
        lambda: analyse(shot, overwrite=True),
        lambda: analyse(root.parent, name="again.zarr"),
    ):
        with pytest.raises(intershot.InputError, match=r"format_version 2.*Upgrade"):
            attempt()


def test_every_way_of_indexing_a_sharded_array_agrees(analyse, tmp_path):
    lazy = analyse(write_npz(tmp_path / "in.npz", correlated_noise(29, 23_000))).coherence
    loaded = lazy.compute()
    for time, pair, frequency in itertools.product([1, [0, 2], slice(1, 3)], repeat=3):
        index = {"time": time, "pair": [2, 400] if pair == [0, 2] else pair, "frequency": frequency}
        xr.testing.assert_equal(lazy.isel(index), loaded.isel(index))
