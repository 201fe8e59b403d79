"""A variable or a file for each channel, tables, struct arrays and cameras."""

import importlib.util
import subprocess
import sys
import tracemalloc

import h5py
import hdf5storage
import numcodecs
import numpy as np
import pytest
import scipy.io
import zarr

from intershot import InputError
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.readers import open_source
from intershot.pipelines.readers.containers import compound
from support.inputs import FS, ecei_counts, ecei_names, read_source, write_kstar, write_npz
from support.lab_files import NAMES, TIME, WAVE, N, assert_reads, write_hdf5, write_netcdf
from support.processes import submit_here
from support.results import assert_same_results, results_of

NUMBERED = ["ch1", "ch2", "ch10", "ch11"]
BY_NAME = dict(zip(NUMBERED, WAVE, strict=True))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in"


def padded(lengths):
    return np.where(np.arange(N) < np.c_[lengths], WAVE, np.nan)


def to_npz(path, arrays):
    with path.open("wb") as file:
        np.savez(file, **arrays)
    return path


def to_matlab(path, arrays, version="5"):
    if version == "5":
        scipy.io.savemat(path, arrays, appendmat=False)
    else:
        hdf5storage.savemat(str(path), arrays, appendmat=False, store_python_metadata=False)
    return path


def to_zarr(path, arrays):
    group = zarr.open_group(path, mode="w")
    for name, values in arrays.items():
        group[name] = values
    return path


WRITERS = [
    write_hdf5,
    to_npz,
    to_zarr,
    to_matlab,
    lambda path, arrays: to_matlab(path, arrays, "7.3"),
    lambda path, arrays: write_netcdf(path, {name: ("time", it) for name, it in arrays.items()}),
]


@pytest.mark.parametrize("write", WRITERS)
def test_a_variable_for_each_channel_in_natural_order(path, write):
    assert_reads(write(path, dict(sorted(BY_NAME.items())) | {"time": TIME}), names=NUMBERED)


@pytest.mark.parametrize(
    ("variable", "rows"),
    [
        ("scope", [0, 1, 2, 3]),
        ("/scope/", [0, 1, 2, 3]),
        ("scope/*", [0, 1, 2, 3]),
        ("CH1?", [2, 3]),
        ("scope.ch1*", [0, 2, 3]),
        (["scope/ch11", "scope/ch2"], [3, 1]),
        ("ch10, ch1", [2, 0]),
    ],
)
def test_a_group_a_pattern_or_a_list(path, variable, rows):
    arrays = {f"scope/{name}": it for name, it in (BY_NAME | {"time": TIME}).items()}
    write_hdf5(path, arrays | {"slow/ip": np.ones(400), "slow/time": 10 * TIME[:400]})
    with pytest.raises(InputError, match=r"source\.variable"):
        read_source(path)
    assert_reads(path, WAVE[rows], [NUMBERED[row] for row in rows], variable=variable)


def test_a_name_that_matches_nothing_is_refused(path):
    write_hdf5(path, BY_NAME | {"time": TIME})
    with pytest.raises(InputError, match="no variable 'probe\\*'"):
        read_source(path, variable=["ch1", "probe*"])


@pytest.mark.parametrize("clock", [{"time": TIME}, {"fs": FS, "t0": 1.5}])
def test_short_and_empty_channels_are_padded(path, clock):
    lengths = [N, 500, 0, N - 1]
    arrays = {name: row[:n] for (name, row), n in zip(BY_NAME.items(), lengths, strict=True)}
    assert_reads(write_hdf5(path, arrays | clock), padded(lengths), NUMBERED, note="padded")


def test_a_channel_longer_than_its_time_is_refused(path):
    with pytest.raises(InputError, match="does not match"):
        read_source(write_hdf5(path, BY_NAME | {"ch1": np.ones(N + 1), "time": TIME}))


@pytest.mark.parametrize(
    ("more", "attributes", "cause"),
    [
        ({"ip": np.ones(N)}, {"ip": {"units": "A"}}, "in different units"),
        ({"ip": np.ones(400)}, {}, "very different lengths"),
        ({"ip": np.ones(N)}, {"ip": {"fs": 1e3}}, "says 1000 Hz"),
        ({"ip": np.ones(400), "t_ip": 10 * TIME[:400]}, {}, "ip at 50000 Hz"),
    ],
)
def test_what_may_be_another_quantity_is_not_taken_for_a_channel(path, more, attributes, cause):
    with pytest.raises(InputError, match=cause):
        read_source(write_hdf5(path, BY_NAME | more | {"time": TIME}, attributes))
    assert_reads(path, names=NUMBERED, variable="ch*")


def test_a_channel_may_be_called_t_and_the_time_may_have_any_name(path):
    arrays = dict(zip("QSTU", WAVE, strict=True))
    assert_reads(write_hdf5(path, arrays | {"time": TIME}), names="QSTU")
    assert_reads(write_hdf5(path, arrays | {"x": TIME}), names="QSTU", note="taken from 'x'")


def test_each_dataset_has_its_own_gain_and_place(path):
    counts = np.rint(1000 * WAVE).astype("i2")
    attributes = {
        name: {"scale_factor": 2.0**-row, "R": 1 + row, "phi_deg": 90 * row, "units": "V"}
        for row, name in enumerate(NUMBERED)
    }
    write_hdf5(path, dict(zip(NUMBERED, counts, strict=True)) | {"time": TIME}, attributes)
    diagnostic = assert_reads(path, counts / np.c_[[1, 2, 4, 8]])
    np.testing.assert_allclose(diagnostic.phi, np.arange(4) * np.pi / 2)
    assert (diagnostic.positions[0].tolist(), diagnostic.units) == ([1, 2, 3, 4], "V")


def test_several_matrices_can_be_listed(path):
    write_hdf5(path, {"a": WAVE[:2], "b": WAVE[2:].T, "time": TIME})
    assert_reads(path, names=["a_0", "a_1", "b_0", "b_1"], variable=["a", "b"])


@pytest.mark.parametrize("write", [write_hdf5, to_npz])
def test_a_compound_table_keeps_its_columns_order(path, write, monkeypatch):
    monkeypatch.setattr(compound, "_PIECE_BYTES", 2**15)
    table = np.rec.fromarrays([np.arange(N), TIME * 1e3, *WAVE], names="index,Time (ms),D,B,C,A")
    assert_reads(write(path, {"data": table}), names="DBCA")
    assert_reads(path, WAVE[[3, 0]], "AD", variable="data.A,data.D")


def test_tables_with_arrays_in_their_cells(path):
    rows = np.zeros(N, [("time", "f8"), ("volts", "f8", 4)])
    rows["time"], rows["volts"] = TIME, WAVE.T
    assert_reads(write_hdf5(path, {"log": rows}))
    rows = np.zeros(4, [("name", "S4"), ("data", "f8", N)])
    rows["name"], rows["data"] = NAMES, WAVE
    assert_reads(write_hdf5(path, {"coils": rows}, {"coils": {"fs": FS, "t0": 1.5}}), names=NAMES)


@pytest.mark.parametrize(
    "arrays",
    [
        {"signal": np.rec.fromarrays([WAVE, WAVE[::-1]], names="real,imag")},
        {"iq": np.rec.fromarrays([WAVE[::-1], WAVE], names="Im,Re")},
        {"iq": np.rec.fromarrays([WAVE, WAVE[::-1]], names="I,Q")},
        {"iq": np.stack([WAVE, WAVE[::-1]], axis=-1)},
        {"iq_real": WAVE, "iq_imag": WAVE[::-1]},
    ],
)
def test_pairs_are_complex_samples(path, arrays):
    with pytest.raises(InputError, match=r"source\.(complex_part|variable)"):
        read_source(write_hdf5(path, arrays | {"time": TIME}))
    assert_reads(path, complex_part="real")
    assert_reads(path, np.angle(WAVE + 1j * WAVE[::-1]), complex_part="angle")


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_a_matlab_struct_array(path, version):
    coils = np.zeros(4, [(field, "O") for field in ("name", "data", "time", "phi")])
    lengths = [N, 3000, 0, N]
    for row, n in enumerate(lengths):
        coils[row] = NAMES[row], WAVE[row, :n], TIME[:n], 0.5 * row
    to_matlab(path, {"coil": coils}, version)
    for variable in (None, "coil", "coil.data"):
        found = assert_reads(path, padded(lengths), NAMES, note="padded", variable=variable)
        assert found.phi.tolist() == [0, 0.5, 1, 1.5]


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_a_struct_array_with_two_signals_and_no_names(path, version):
    coils = np.zeros(4, [(field, "O") for field in ("raw", "volts", "fs")])
    for row in range(4):
        coils[row] = 2 * WAVE[row], WAVE[row], FS
    with pytest.raises(InputError, match="several that could be it"):
        read_source(to_matlab(path, {"coil": coils}, version))
    names = ["coil1", "coil2", "coil3", "coil4"]
    assert_reads(path, names=names, t_start=0, variable="coil.volts")


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_matlab_cell_arrays_of_samples_and_times(path, version):
    data, times = np.empty((2, 4), object)
    for row, n in enumerate([N, N, 3000, N]):
        data[row], times[row] = WAVE[row, :n], TIME[:n]
    to_matlab(path, {"data": data, "time": times}, version)
    assert_reads(path, padded([N, N, 3000, N]), note="padded as missing: data3")


CAMERA = np.random.default_rng(2).standard_normal((3, 4, N))
PIXELS = [f"PX{row:02}{column:02}" for row in (1, 2, 3) for column in (1, 2, 3, 4)]


@pytest.mark.parametrize("write", WRITERS[:5])
@pytest.mark.parametrize("time_axis", [0, 2])
def test_a_camera_keeps_its_grid(path, write, time_axis):
    write(path, {"frames": np.moveaxis(CAMERA, 2, time_axis), "time": TIME})
    diagnostic = assert_reads(path, CAMERA.reshape(12, N), PIXELS)
    edges = {(pixel, pixel + 1) for pixel in range(12) if pixel % 4 < 3}
    assert set(diagnostic.neighbours()) == edges | {(pixel, pixel + 4) for pixel in range(8)}
    grid = diagnostic.places(np.arange(12)).grid()
    np.testing.assert_array_equal(grid, np.arange(12).reshape(3, 4))
    assert_reads(path, CAMERA[1:, 1:3].reshape(4, N), channels="0202-0303")


@pytest.mark.parametrize("is_meshed", [False, True])
def test_a_cameras_positions(path, is_meshed):
    radius, height = np.meshgrid([2.0, 2.1, 2.2, 2.3], [-0.1, 0, 0.1])
    given = {"R": radius, "z": height} if is_meshed else {"R": radius[0], "z": height[:, 0]}
    diagnostic = read_source(write_hdf5(path, {"frames": CAMERA, "fs": FS} | given))[0]
    np.testing.assert_array_equal(diagnostic.positions, [radius.ravel(), height.ravel()])


def test_a_camera_of_over_99_columns(path):
    diagnostic = read_source(write_hdf5(path, {"signal": np.ones((2, 120, 300)), "fs": FS}))[0]
    assert diagnostic.channels[-1] == "PX002120"
    assert len(diagnostic.neighbours()) == 2 * 119 + 120


@pytest.mark.parametrize("prefix", ["", "ECEI_"])
@pytest.mark.parametrize("write", [to_npz, to_matlab])
def test_kstars_names_give_the_grid_and_dt_over_t_is_the_native_files(tmp_path, write, prefix):
    counts, names = ecei_counts(16, 16_000), [prefix + name for name in ecei_names(16)]
    arrays = dict(zip(names, counts * 1e-4, strict=True)) | {"fs": FS, "t0": -0.012}
    settings = {
        "analysis.pairs": "neighbours",
        "source.dark_window": [-0.011, -0.001],
        "source.time_range": [0, 1],
    }
    native = results_of(write_kstar(tmp_path / "native", counts), settings)
    found = results_of(write(tmp_path / "in", arrays), settings | {"source.normalise": True})
    assert_same_results(found, native, but=["positions", "channel"], rounded=True)
    assert len(read_source(tmp_path / "in")[0].neighbours()) == 2 * 7 + 8


@pytest.mark.parametrize("level", [1e-6, 1e3, -2])
def test_normalising_suits_any_units(tmp_path, level):
    signal = level * (np.c_[[1, 1, 1, 0]] + 0.01 * WAVE)
    found = results_of(write_npz(tmp_path / "in.npz", signal), {"source.normalise": True})
    relative = signal / signal.mean(axis=1, keepdims=True) - 1
    wanted = results_of(write_npz(tmp_path / "relative.npz", relative))
    np.testing.assert_allclose(found["variance"], wanted["variance"], 1e-5)
    assert (found["channel_flags"][0] != 0).tolist() == [False, False, False, True]


def write_zstd(path, code=32015):
    with h5py.File(path, "w") as file:
        file["time"] = TIME
        options = {"chunks": (4, N), "compression": code, "allow_unknown_filter": True}
        signal = file.create_dataset("signal", (4, N), "f8", **options)
        signal.id.write_direct_chunk((0, 0), numcodecs.Zstd().encode(WAVE))
    return path


def test_zstd_and_blosc_in_a_process_that_has_not_loaded_them(tmp_path):
    pytest.importorskip("netCDF4")  # which points HDF5_PLUGIN_PATH to plug-ins for its own HDF5
    hdf5plugin = pytest.importorskip("hdf5plugin")
    hdf5plugin.register("blosc", force=True)  # netCDF4 brings one that h5py cannot write with
    with h5py.File(tmp_path / "blosc", "w") as file:
        file["time"] = TIME
        file.create_dataset("signal", data=WAVE, **hdf5plugin.Blosc())
    script = (
        "import sys; from intershot.pipelines.readers import open_source\n"
        "from intershot.pipelines.config.model import SourceConfig\n"
        "for path in sys.argv[1:]:\n"
        "    with open_source(SourceConfig(path=path)) as source:\n"
        "        print(next(source.chunks([0])).samples[3, -1])"
    )
    command = [sys.executable, "-c", script, write_zstd(tmp_path / "zstd"), tmp_path / "blosc"]
    printed = subprocess.check_output(command, text=True, timeout=60)
    assert list(map(float, printed.split())) == [WAVE[3, -1]] * 2


def test_a_missing_filter_is_named(path, monkeypatch):
    pytest.importorskip("hdf5plugin")
    with pytest.raises(InputError, match="the filter 400, which hdf5plugin lacks"):
        read_source(write_zstd(path, 400))
    write_zstd(path)
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(h5py.h5z, "filter_avail", lambda code: False)
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "hdf5plugin" else find_spec(name)
    )
    with pytest.raises(InputError, match=r"Zstd .*'hdf5-filters', and hdf5plugin is not installed"):
        read_source(path)


def folder_of(path, write=to_npz, suffix=".dat", lengths=(N,) * 4):
    path.mkdir()
    for (name, row), n in zip(BY_NAME.items(), lengths, strict=True):
        write(path / f"{name}{suffix}", {"volts": row[:n], "time": TIME[:n]})
    return path


@pytest.mark.parametrize("write", [to_npz, write_hdf5, to_matlab])
def test_a_file_for_each_channel(path, write):
    lengths = [N, 3000, 0, N]
    folder_of(path, write, lengths=lengths)
    (path / "README").write_text("Shot 7.")
    (path / "._ch1.dat").write_bytes(b"\0")
    assert_reads(path, padded(lengths), NUMBERED, note="padded")
    assert_reads(path, WAVE[[0, 3]], ["ch1", "ch11"], files=["ch11.dat", "ch1.dat"])
    assert_reads(path, WAVE[[0, 3]], channels=["ch1", "ch11"])


def test_a_folder_of_bare_arrays(path):
    path.mkdir()
    for name, row in BY_NAME.items():
        np.save(path / name, row)
    with pytest.raises(InputError, match=r"ch1\.npy has no 'time'.*source\.sample_rate"):
        read_source(path)
    assert_reads(path, names=NUMBERED, t_start=0, sample_rate=FS)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: file.write_bytes(b""), r"ch2\.dat is empty"),
        (lambda file: file.write_bytes(file.read_bytes()[:999]), r"ch2\.dat.*truncated"),
        (lambda file: to_npz(file, {"v": WAVE[1], "time": TIME + 1e-6}), "ch2 starts 1e-06 s"),
        (lambda file: to_npz(file, {"v": WAVE[1], "time": TIME * 2}), "ch2 at 250000 Hz"),
        (lambda file: to_npz(file, {"v": WAVE, "time": TIME}), r"ch2\.dat has 4"),
        (lambda file: write_kstar(file, ecei_counts(8, 7000)), "a whole ECEI shot"),
    ],
)
def test_a_file_that_does_not_fit_is_named(path, spoil, cause):
    spoil(folder_of(path) / "ch2.dat")
    with pytest.raises(InputError, match=cause):
        read_source(path)


def test_named_files_may_hold_several_channels(tmp_path):
    write_npz(tmp_path / "a.npz", WAVE[:2], t_start=1.5)
    write_npz(tmp_path / "b.npz", WAVE[2:], t_start=1.5, channel=["C", "D"])
    assert_reads(tmp_path, names=["a_0", "a_1", "C", "D"], files=["a.npz", "b.npz"])


def test_only_the_channels_files_count_as_the_input(path):
    config = SourceConfig(path=folder_of(path))
    with open_source(config) as source:
        (path / "notes").write_text("More.")
        with open_source(config) as again:
            assert again.revision == source.revision
        with (path / "ch2.dat").open("ab") as file:
            file.write(b"\0")
        assert "was written to" in next(source.chunks([0])).reason


@pytest.mark.parametrize("layout", ["datasets", "table", "camera"])
def test_memory_does_not_grow_with_the_record(path, layout, monkeypatch):
    monkeypatch.setattr(compound, "_PIECE_BYTES", 2**20)
    n_samples = 2**26  # never written, so the file is small
    with h5py.File(path, "w") as file:
        file.attrs["fs"] = FS
        if layout == "datasets":
            for name in NUMBERED:
                file.create_dataset(name, (n_samples,), "f4")
        elif layout == "table":
            file.create_dataset("table", (n_samples,), [(name, "f4") for name in NAMES])
        else:
            file.create_dataset("frames", (2, 2, n_samples), "f4")
    tracemalloc.start()
    try:
        with open_source(SourceConfig(path=path)) as source:
            assert [chunk.samples.shape for chunk in source.chunks([0, 5000])] == [(4, 10_000)] * 2
        assert tracemalloc.get_traced_memory()[1] < n_samples / 4
    finally:
        tracemalloc.stop()


def test_inspect_shows_the_choices(path):
    arrays = {"frames": CAMERA, "ip": np.ones(400), "time_ip": TIME[:400]}
    write_hdf5(path, arrays, {"frames": {"dt": 2e-6, "t0": 1.5, "valid_max": 9.0}})
    lines = [" ".join(line.split()) for line in submit_here("inspect", path).stdout.splitlines()]
    assert [*lines[2:8], lines[9]] == [
        "Variables signal from frames; time from dt",
        "Axes (row, column, time) = (3, 4, 4000)",
        "Start from t0",
        "Values missing if above 9",
        "Not used ip",
        "Names by row and column",
        "Grid 3 by 4 (rows by columns), from the channels' names",
    ]


def test_an_oscilloscopes_groups(path):
    groups = [f"Waveforms/Channel {number}" for number in (1, 2, 3, 4)]
    arrays = {f"{group}/{group[-9:]}Data": row for group, row in zip(groups, WAVE, strict=True)}
    attributes = {"XInc": 2e-6, "XOrg": 1.5, "XUnits": "Second", "YInc": 0.1}
    write_hdf5(path, arrays, dict.fromkeys(groups, attributes))
    assert_reads(path, note="'YInc' is not applied")


def test_listed_places_go_by_the_listed_names(path):
    arrays = BY_NAME | {"time": TIME, "phi": [3.0, 2, 1, 0]}
    assert assert_reads(write_hdf5(path, arrays), note="set source.geometry").phi is None
    write_hdf5(path, arrays | {"channel": np.bytes_(NUMBERED[::-1])})
    assert assert_reads(path).phi.tolist() == [0, 1, 2, 3]


def test_half_precision_keeps_its_type(path):
    samples = WAVE.astype("f2")
    assert assert_reads(write_hdf5(path, {"signal": samples, "time": TIME}), samples).dtype == "f2"


@pytest.mark.parametrize("dtype", ["<f4", ">i2"])
@pytest.mark.parametrize("names", [["A", "B", "C", "D"], ["D", "A", "C"], ["C", "B"]])
def test_a_tables_columns_are_decoded_in_the_order_asked_for(tmp_path, dtype, names):
    counts = np.rint(100 * WAVE).astype(dtype)
    counts[2, 1700] = -999
    columns = [counts[0], TIME, *counts[1:]]
    table = np.rec.fromarrays(columns, names=["A", "time", "B", "C", "D"])
    attributes = {"table": {"scale_factor": 0.5, "_FillValue": counts[2, 1700]}}
    path = write_hdf5(tmp_path / "in", {"table": table}, attributes)
    wanted = np.where(counts == -999, np.nan, 0.5 * counts)[["ABCD".index(it) for it in names]]
    variable = [f"table/{name}" for name in names]
    assert_reads(path, wanted, names, variable=variable)
    assert_reads(path, wanted[1:], names[1:], variable=variable, channels=names[1:])
