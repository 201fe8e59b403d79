"""Every form of a KSTAR file, against the clean file's results."""

import itertools
import json

import h5py
import numpy as np
import pytest

from intershot.pipelines.readers.read_ahead import ReadAhead
from support.inputs import FS, TUNING, ecei_counts, ecei_names, read_source, write_kstar
from support.results import assert_same_results, results_of

NAME = "ECEI.022289.GT.h5"
COUNTS = ecei_counts(16, 26_000)
# The cache's dark window is -0.08 to -0.02 s.
EARLY = ecei_counts(9, 60_000, n_dark=50_000)
EARLY_TIME = -0.1 + np.arange(60_000) / FS


@pytest.fixture(scope="module")
def clean_file(tmp_path_factory):
    return write_kstar(tmp_path_factory.mktemp("clean") / NAME, COUNTS)


@pytest.fixture(scope="module")
def clean(clean_file):
    return results_of(clean_file)


@pytest.mark.parametrize(
    "changes",
    [
        {"Mode": None},
        {"Mode": np.bytes_(b"X  \0\0")},
        {"Mode": np.array([b"x"], "S8")},
        {"Mode": np.array(["X"], h5py.string_dtype())},
        {"SampleRate": 500, "TFcurrent": np.float32(18)},
        {"SampleRate": np.array([500, 1000], ">u2")},
        {name: [value] for name, value in (TUNING | {"TFcurrent": 18}).items() if name != "Mode"},
        {"LoFreq": np.bytes_(b"79.5  "), "LensFocus": np.int16(503)},
        {"TriggerTime": -0.012},
        {"TriggerTime": [-0.012, 0.01]},
        {"TriggerTime": [[-0.012, 61.1, 60]]},
        {"TriggerTime": [-0.012, 61.1, 60, 0, 0, 0]},
    ],
    ids=repr,
)
def test_attributes(tmp_path, clean, changes):
    found = results_of(write_kstar(tmp_path / NAME, COUNTS, **changes))
    assert_same_results(found, clean)
    assert found["notes"] == ""


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (">i2", {}),
        ("<i4", {"compression": "gzip", "shuffle": True, "chunks": (26_000,)}),
        (">i8", {"compression": "lzf", "chunks": (777,), "fletcher32": True}),
        ("<f4", {}),
        (">f8", {"chunks": (15_000,)}),
    ],
)
def test_types_byte_orders_and_compression(tmp_path, clean, dtype, options):
    path = write_kstar(tmp_path / NAME, COUNTS.astype(dtype), "GT", options)
    assert_same_results(results_of(path), clean)


@pytest.mark.parametrize(("dtype", "offset", "divisor"), [("u2", 30_000, 1), ("i1", 0, 128)])
def test_unsigned_and_narrow_counts(tmp_path, dtype, offset, divisor):
    counts = COUNTS.astype(int) // divisor + offset
    found = results_of(write_kstar(tmp_path / "odd.h5", counts.astype(dtype)))
    assert_same_results(found, results_of(write_kstar(tmp_path / "wide.h5", counts)))


@pytest.mark.parametrize("name", ["my shot (2).hdf5", "ECEI.022289.HT.h5", "ECEI.022289.GT"])
def test_a_renamed_file(tmp_path, clean, name):
    assert_same_results(results_of(write_kstar(tmp_path / name, COUNTS)), clean)


@pytest.mark.parametrize("device", ["L", "H", "G"])
def test_the_old_names(tmp_path, clean, device):
    found = results_of(write_kstar(tmp_path / f"ECEI.018431.{device}FS.h5", COUNTS, device))
    assert_same_results(found, clean, but=["channel", "positions"])
    assert found["channel"] == tuple(ecei_names(16, device))
    assert np.isfinite(found["positions"]).all()


def test_missing_and_empty_channels(tmp_path, clean_file):
    path = write_kstar(tmp_path / NAME, COUNTS)
    with h5py.File(path, "a") as file:
        del file["ECEI/ECEI_GT0101"], file["ECEI/ECEI_GT0104/Voltage"]
        del file["ECEI/ECEI_GT0208/Voltage"]
        file["ECEI/ECEI_GT0208/Voltage"] = np.zeros(0, np.int16)
    found, others = results_of(path), ["0102-0103", "0105-0108", "0201-0207"]
    assert_same_results(found, results_of(clean_file, {"source.channels": others}))
    assert "no samples: ECEI_GT0104, ECEI_GT0208" in found["notes"]


def test_gaps_in_time(tmp_path, clean):
    found = results_of(write_kstar(tmp_path / NAME, COUNTS, TriggerTime=[-0.012, 0.02, 9]))
    assert_same_results(found, clean, but=["t_start"])
    np.testing.assert_allclose(found["t_start"], [-0.012, 0.028, 0.068])


def test_without_a_pre_trigger_interval_the_end_is_dark(tmp_path, clean):
    counts = np.hstack([COUNTS[:, 10_000:20_000], COUNTS[:, 500:5500]])
    found = results_of(write_kstar(tmp_path / NAME, counts, TriggerTime=[0.008, 1]))
    for name in ("coherence", "cross_power", "mean_level", "t_start"):
        np.testing.assert_allclose(found[name][0], clean[name][1], 1e-12)
    assert "last 10 ms" in found["notes"]


def test_a_dark_window_that_reaches_the_plasma_gets_a_warning(tmp_path):
    found = results_of(write_kstar(tmp_path / NAME, COUNTS, TriggerTime=[-0.002, 5]))
    assert "reaches 0.009 s" in found["notes"]


@pytest.mark.parametrize(
    "changes", [{"LensZoom": None}, {"TFcurrent": 0}, {"TFcurrent": 18e3}, {"Mode": "?"}], ids=repr
)
def test_without_usable_optics_only_the_positions_are_lacking(tmp_path, clean, changes):
    found = results_of(write_kstar(tmp_path / NAME, COUNTS, **changes))
    assert_same_results(found, clean, but=["positions"])
    assert np.isnan(found["positions"]).all()
    assert "positions are not stored" in found["notes"]
    assert next(iter(changes)) in found["notes"]


@pytest.mark.parametrize(
    ("typed", "rows"),
    [
        *(
            (name, [10])
            for name in ("GT0203", "ECEI_GT0203", "0203", "gt0203", " ecei_gt0203", 203)
        ),
        ("0107-0208", [6, 7, 14, 15]),
        ("GT0107-0208", [6, 7, 14, 15]),
        ("0101-2408", range(16)),
        ("0203,0101-0102", [0, 1, 10]),
        (["gt0203", 101, "0101-0102"], [0, 1, 10]),
    ],
)
def test_channels_as_physicists_type_them(clean_file, typed, rows):
    exact = [ecei_names(16)[row] for row in rows]
    found = results_of(clean_file, {"source.channels": typed})
    assert_same_results(found, results_of(clean_file, {"source.channels": exact}))
    assert found["channel"] == tuple(exact)


def write_cache(path, samples, names, positions=None, time=EARLY_TIME, **changes):
    """Write a file in the layout of fluctana's cache."""
    usual = {"TFcurrent": 18.0, "TriggerTime": -0.1, "SampleRate": FS, "HarmNum": 2} | TUNING
    del usual["Mode"]
    with h5py.File(path, "w") as file:
        file["TIME"] = time
        device = file.create_dataset(names[0].removeprefix("ECEI_")[:-4], (0,), "f4")
        device.attrs.update(usual | changes)
        for row, name in enumerate(names):
            dataset = file.create_dataset(name, data=samples[row], compression="gzip")
            if positions is not None:
                dataset.attrs.update(RPOS=positions[0][row], ZPOS=positions[1][row], APOS=0.0)
    return path


def last_chunk(results):
    of_the_shot = ("channel", "positions", "frequency", "notes")
    return {name: value if name in of_the_shot else value[-1] for name, value in results.items()}


def early_native(folder, dark_window, **settings):
    """Return the results of the samples `EARLY` in KSTAR's own format."""
    path = write_kstar(folder / "ECEI.036000.GT.h5", EARLY, TriggerTime=[-0.1, 1])
    return results_of(path, {"source": {"dark_window": dark_window, **settings}})


@pytest.mark.parametrize("form", ["microvolts", "volts", "float32 time", "no positions", "subset"])
def test_fluctanas_cache(tmp_path, form):
    rows = [1, 4, 8] if form == "subset" else list(range(9))
    names = np.array(ecei_names(9))[rows]
    clean = early_native(tmp_path, [-0.08, -0.02], channels=names)
    path = write_cache(
        tmp_path / "renamed.h5",
        EARLY[rows] * 1e-4 if form == "volts" else EARLY[rows].astype(np.int32) * 100,
        [f"ECEI_{name}" for name in names],
        None if form == "no positions" else clean["positions"],
        EARLY_TIME.astype("f4" if form == "float32 time" else "f8"),
    )
    # Only the last chunk has plasma. In the others, dT/T is divided by a mean of nearly zero.
    assert_same_results(last_chunk(results_of(path)), last_chunk(clean), rounded=True)


def test_the_caches_own_positions_win(tmp_path):
    positions = [[1.5, 1.6], [0.3, 0.4]]
    path = write_cache(tmp_path / "in.h5", EARLY, ["ECEI_GT0101", "ECEI_GT0102"], positions)
    assert read_source(path)[0].positions.tolist() == positions


def test_the_cache_of_diii_d_has_its_dark_window_and_no_positions(tmp_path):
    names, clean = ecei_names(9, "LFS"), early_native(tmp_path, [-0.04, -0.01])
    path = write_cache(tmp_path / "in.h5", EARLY.astype(np.int32) * 100, names, np.ones((2, 9)))
    found = results_of(path, {"source.channels": "0101-0208"})
    np.testing.assert_allclose(found["mean_level"], clean["mean_level"], atol=1e-12)
    np.testing.assert_allclose(found["coherence"][-1], clean["coherence"][-1], atol=1)
    assert found["channel"] == tuple(names)
    assert np.isnan(found["positions"]).all()
    assert "positions are not stored" in found["notes"]


def test_the_caches_positions_agree_with_fluctana(public_data, tmp_path):
    cases = json.loads(public_data("kstar/geometry.json").read_text())["cases"]
    cases = [case for case in cases if case["shot"] >= 35_000]
    assert cases
    for case in cases:
        given = {name: case["attrs"][name] for name in ("LoFreq", "LensFocus", "LensZoom")}
        given |= {"TFcurrent": case["attrs"]["TFcurrent_kA"]}
        given |= {"HarmNum": 1 if case["attrs"].get("Mode") == "O" else 2}
        names = [f"ECEI_{name}" for name in ecei_names(192, case["device"])]
        samples, time = np.ones((192, 600), np.int32), EARLY_TIME[:600]
        path = write_cache(tmp_path / "in.h5", samples, names, time=time, **given)
        positions = read_source(path)[0].positions
        np.testing.assert_allclose(positions, [case["R_m"], case["z_m"]], 0, 1e-6)


@pytest.mark.parametrize(
    ("layout", "edges"),
    [
        ({"block_size": 10_000}, [0, 10_000, 20_000, 26_000]),
        ({"block_size": 1, "is_by_channel": True}, [0, 2000, 6000, 14_000, 26_000]),
    ],
)
def test_slabs_read_each_sample_once_and_follow_the_files_blocks(layout, edges):
    reads = []

    def read(start, stop):
        reads.append((start, stop))
        return COUNTS[:, start:stop]

    ahead = ReadAhead(read, sample_bytes=32, end=26_000, **layout)
    pieces = [ahead.read(start, start + 2000) for start in range(0, 26_000, 2000)]
    np.testing.assert_array_equal(np.hstack(pieces), COUNTS)
    assert reads == list(itertools.pairwise(edges))
