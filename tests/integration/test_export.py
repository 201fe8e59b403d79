"""Exports are read with scippnexus and h5netcdf, which share no code with Intershot."""

import shutil
import tracemalloc

import numpy as np
import pytest
import scippnexus as snx
import xarray as xr
import zarr
from scipy import signal

import intershot
from intershot.pipelines.store.slow_values import Reading, SlowValueWriter, read_slow_values
from support.inputs import FS, correlated_noise, write_npz
from support.physics import Plasma
from support.processes import assert_refused, submit_here

STATISTICS = ["cross_power", "coherence", "cross_phase", "cross_correlation"]
TIME_ZERO = "2026-03-01T12:00:00+00:00"


@pytest.fixture(scope="module")
def plasma():
    return Plasma(5).wave(20e3, k_z=10)


@pytest.fixture(scope="module")
def store(store_of, plasma):
    return store_of(plasma)


def export(*arguments):
    result = submit_here("export", *arguments)
    assert result.returncode == 0, result.stderr
    return result


def test_nexus_has_the_stores_values_axes_and_units(store, tmp_path):
    export(store, "-o", tmp_path / "shot.nxs")
    expected = xr.open_zarr(store, chunks=None)
    with snx.File(tmp_path / "shot.nxs") as file:
        assert file["entry"].nx_class is snx.NXentry
        for name in [*STATISTICS, "auto_power"]:
            assert file["entry"][name].nx_class is snx.NXdata
            data = file["entry"][name][()]
            assert data.dims == expected[name].dims
            np.testing.assert_array_equal(
                data.values, expected[name].values.astype(data.values.dtype)
            )
            for axis in (data.dims[0], data.dims[2]):
                np.testing.assert_array_equal(data.coords[axis].values, expected[axis])
        phase = file["entry/cross_phase"][()]
    assert (phase.unit, phase.coords["time"].unit) == ("rad", "s")
    assert phase.coords["frequency"].unit == "Hz"
    assert list(phase.coords["cmp"].values) == expected["cmp"].values.tolist()


def test_a_selection_in_netcdf_is_scipys_answer(store, plasma, tmp_path):
    selection = ["--time", 0.02, 0.06, "--pair", "r1c0", "r0c0,r2c0", "--statistics=cross_phase"]
    export(store, "-o", tmp_path / "part.nc", *selection)
    found = xr.load_dataset(tmp_path / "part.nc", engine="h5netcdf")
    assert set(found.data_vars) == {"cross_phase", "auto_power", "variance", "channel_flags"}
    assert found.chunk_index.values.tolist() == [1, 2]
    assert found.channel.values.tolist() == ["r0c0", "r1c0", "r2c0"]
    assert found.cmp.values.tolist() == ["r0c0", "r2c0"]
    x, y = plasma.signal[[3, 0], 20_000:30_000]  # The store has this pair the other way round.
    cross = np.conj(signal.csd(x, y, FS, nperseg=512)[1])
    assert found.cross_phase[1, 0, 20] == pytest.approx(np.angle(cross[20]), abs=1e-3)
    np.testing.assert_allclose(found.auto_power[1, 1], signal.welch(x, FS, nperseg=512)[1])


def test_power_beyond_float32_survives(analyse, tmp_path):
    stored = analyse(write_npz(tmp_path / "in.npz", 1e-21 * correlated_noise(2, 10_000)))
    export(tmp_path / "out.zarr", "-o", tmp_path / "tiny.nc")
    found = xr.load_dataset(tmp_path / "tiny.nc", engine="h5netcdf").cross_power
    assert 0 < found.max() < 1e-45
    np.testing.assert_allclose(found, stored.cross_power, rtol=1e-7)


def test_slow_values_become_logs_with_the_value_that_held_at_the_start(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "copy.zarr")
    times = np.arange(5000) / 50_000
    readings = [Reading("PF1:I", time, 3 * time) for time in times[::-1]]
    SlowValueWriter(copy, tmp_path, TIME_ZERO).add(readings[:4500])
    others = [Reading("PF1/I", -5, 1), Reading("PF1/I", -1, 2), Reading("later", 9, 3)]
    SlowValueWriter(copy, tmp_path, TIME_ZERO).add([*readings[4000:], *others])
    np.testing.assert_array_equal(read_slow_values(copy)["PF1:I"].time, times)
    assert xr.open_zarr(copy / "slow_values").sizes == {"reading": 5003}

    for name in ("logs.nxs", "logs.nc"):
        export(copy, "-o", tmp_path / name, "--time", 0, 0.02, "--statistics=coherence")
    with snx.File(tmp_path / "logs.nxs") as file:
        logs = file["entry/slow_values"][snx.NXlog]
        assert set(logs) == {"PF1_I", "PF1_I_"}
        current, held = (logs[name][()] for name in ("PF1_I", "PF1_I_"))
    np.testing.assert_array_equal(current.values, 3 * times[:1001])
    assert held.values.tolist() == [2]
    assert held.coords["time"].values[0] == np.datetime64("2026-03-01T11:59:59")
    group = xr.load_dataset(tmp_path / "logs.nc", group="slow_values/PF1_I", engine="h5netcdf")
    np.testing.assert_array_equal(group.value, 3 * group.reading_time)
    assert group.value.long_name == "PF1:I"


def test_memory_does_not_grow_with_the_export(client, tmp_path):
    path = write_npz(tmp_path / "in.npz", correlated_noise(128, 16 * 768))
    settings = {"source.chunk_size": 768, "analysis.statistics": "coherence"}
    intershot.run(path, tmp_path / "wide.zarr", settings=settings, client=client, progress=False)
    tracemalloc.start()
    try:
        export(tmp_path / "wide.zarr", "-o", tmp_path / "wide.nxs")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 60e6 < (tmp_path / "wide.nxs").stat().st_size / 2


def test_unfinished_chunks_are_named_and_damage_leaves_no_file(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "copy.zarr")
    zarr.open_array(copy / "chunk_status")[1] = 5
    assert "Chunks 1 have no results" in export(copy, "-o", tmp_path / "some.nc").stderr
    before = (tmp_path / "some.nc").read_bytes()
    with (copy / "cross_phase/c.3.0.0").open("r+b") as shard:
        shard.write(b"damage")
    assert_refused(
        submit_here("export", copy, "-o", tmp_path / "some.nc", "--overwrite"), "damaged"
    )
    assert (tmp_path / "some.nc").read_bytes() == before
    assert {path.name for path in tmp_path.iterdir()} == {"copy.zarr", "some.nc"}


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["-o", "shot.txt"], ".nxs for NeXus"),
        (["-o", "old.nxs"], "--overwrite"),
        (["-o", "old.nxs/shot.nxs"], "Cannot write"),
        (["-o", "new.nxs", "--time", 5, 6], "No finished chunk"),
        (["-o", "new.nxs", "--pair", "r0c0", "r9c9"], "r9c9"),
        (["-o", "new.nxs", "--statistics", ","], "is empty"),
        (["-o", "new.nxs", "--statistics", "coherance"], "Did you mean 'coherence'"),
    ],
)
def test_refusals_write_nothing(store, tmp_path, monkeypatch, arguments, phrase):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.nxs").write_text("precious")
    assert_refused(submit_here("export", store, *arguments), phrase)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]
