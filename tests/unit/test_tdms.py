"""Synthetic TDMS files, which npTDMS's writer makes."""

import os
import struct
from importlib import util

import numpy as np
import pytest

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers import open_source
from support.inputs import correlated_noise, read_source

nptdms = pytest.importorskip("nptdms")

N, RATE = 3000, 500e3
SAMPLES = correlated_noise(2, N)
STAMP = np.datetime64("2024-01-31T12:00:00.25")
WAVEFORM = {
    "wf_increment": 2e-6,
    "wf_start_offset": -0.001,
    "wf_start_time": STAMP,
    "unit_string": "V",
}


@pytest.fixture
def write(tmp_path):
    def write(channels, properties=None):
        """Write segments of 1,000 samples. `channels` has each one's values and properties."""
        path = tmp_path / "shot.tdms"
        with nptdms.TdmsWriter(str(path), index_file=True) as writer:
            writer.write_segment([nptdms.RootObject(properties)])
            for start in range(0, N, 1000):
                writer.write_segment(
                    [
                        nptdms.ChannelObject(*name.split("/"), values[start:][:1000], its)
                        for name, (values, its) in channels.items()
                    ]
                )
        return path

    return write


def coils(**changes):
    return {"coils/A": (SAMPLES[0], WAVEFORM), "coils/B": (SAMPLES[1], WAVEFORM | changes)}


def assert_right(result, samples=SAMPLES, names=("A", "B"), start=-0.001):
    diagnostic, spans, found = result
    assert (diagnostic.channels, diagnostic.units, diagnostic.sample_rate) == (names, "V", RATE)
    assert spans[0].t_start == pytest.approx(start, abs=1e-12)
    np.testing.assert_allclose(found, samples, rtol=1e-14)
    return diagnostic


def test_waveforms_have_their_times_and_units(write):
    words = {"coils/log": (["start"] * N, {}), "setup/gain": (np.ones(1), {})}
    assert assert_right(read_source(write(coils() | words), chunk_size=700)).notes == ()
    in_ms = coils(wf_increment=2e-3, wf_start_offset=-1.0, wf_xunit_string="ms")
    assert_right(read_source(write(in_ms)))


def test_each_channel_has_its_own_scaling(write):
    counts = (SAMPLES * 1000).astype("i2")
    channels = {
        f"coils/{name}": (
            row,
            WAVEFORM
            | {
                "NI_Number_Of_Scales": 1,
                "NI_Scale[0]_Scale_Type": "Linear",
                "NI_Scale[0]_Linear_Slope": slope,
                "NI_Scale[0]_Linear_Y_Intercept": 0.5,
            },
        )
        for name, row, slope in zip("AB", counts, (1e-3, -4e-3), strict=True)
    }
    assert_right(read_source(write(channels)), counts * np.c_[[1e-3, -4e-3]] + 0.5)


@pytest.mark.parametrize(
    "late", [{"wf_start_offset": -0.000992}, {"wf_start_time": STAMP + np.timedelta64(8, "us")}]
)
def test_a_late_waveform_is_aligned(write, late):
    gap = [np.nan] * 4
    assert_right(read_source(write(coils(**late))), [[*SAMPLES[0], *gap], [*gap, *SAMPLES[1]]])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"wf_start_offset": -0.000999}, "not a whole number of samples"),
        ({"wf_increment": 4e-6}, "different sample rates"),
        ({"wf_increment": 0.0}, "waveform times, but not coils/B"),
        ({"wf_xunit_string": "Hz"}, "not units of time"),
        ({"NI_Scale[0]_Scale_Type": "Novel"}, "cannot scale coils/B .* Novel"),
    ],
)
def test_a_waveform_that_does_not_fit_is_refused(write, changes, cause):
    with pytest.raises(InputError, match=cause):
        read_source(write(coils(**changes)))


def test_the_variable_chooses_among_groups(write):
    path = write(coils() | {"ece/A": (2 * SAMPLES[0], WAVEFORM)})
    with pytest.raises(InputError, match=r"them: coils \(2 x 3,000 samples\), ece \(1 x"):
        read_source(path)
    assert_right(read_source(path, variable="Coils"))
    assert_right(read_source(path, variable="B"), SAMPLES[1:], ("B",))
    both = [SAMPLES[0], 2 * SAMPLES[0]]
    assert_right(read_source(path, variable="*/A"), both, ("coils/A", "ece/A"))
    with pytest.raises(InputError, match="has no 'sxr'"):
        read_source(path, variable="sxr")


def test_channels_that_are_no_waveforms_get_the_generic_rules(write):
    plain = {name: (row, {"unit_string": "V"}) for name, (row, _) in coils().items()}
    time = {"coils/Time": (np.arange(N) * 2e-3 - 1, {"unit_string": "ms"})}
    assert_right(read_source(write(time | plain)))
    assert_right(read_source(write(plain, {"sample_rate": RATE})), start=0)
    assert_right(read_source(write(plain), sample_rate=RATE, t_start=2), start=2)
    with pytest.raises(InputError, match=r"source\.sample_rate"):
        read_source(write(plain))


def test_a_truncated_file_is_read_as_far_as_it_goes(write, capfd):
    path = write(coils())
    os.truncate(path, path.stat().st_size - 8 * 300 - 3)
    expected = SAMPLES.copy()
    expected[1, -301:] = np.nan
    assert "truncated" in " ".join(assert_right(read_source(path), expected).notes)
    assert capfd.readouterr().err == ""


def test_interleaved_samples_of_a_writer_that_crashed(tmp_path):
    def text(words):
        return struct.pack("<I", len(words)) + words.encode()

    # npTDMS's writer cannot interleave, so this follows National Instruments' description.
    metadata = struct.pack("<I", 2)
    for name in "AB":
        metadata += text(f"/'coils'/'{name}'") + struct.pack("<IIIQI", 20, 10, 1, 100, 2)
        metadata += text("wf_increment") + struct.pack("<Id", 10, 2e-6)
        metadata += text("unit_string") + struct.pack("<I", 0x20) + text("V")
    with (path := tmp_path / "shot.tdms").open("wb") as file:
        for start in range(0, N, 200):
            values = SAMPLES[:, start : start + 200].T.tobytes()
            length = len(metadata) + len(values) if start + 200 < N else -1
            file.write(b"TDSm" + struct.pack("<IIqQ", 0b101110, 4713, length, len(metadata)))
            file.write(metadata + values)
        file.truncate(file.tell() - 20)
    with open_source(SourceConfig(path=path, chunk_size=300)) as source:
        for chunk in source.chunks([7, 1, 8, 0]):
            np.testing.assert_array_equal(chunk.samples, SAMPLES[:, 300 * chunk.index :][:, :300])
    diagnostic = assert_right(read_source(path, chunk_size=700), SAMPLES[:, :-2], start=0)
    assert "not closed" in diagnostic.notes[0]


def test_the_index_and_a_missing_extra_are_named(write, monkeypatch):
    path = write(coils())
    with pytest.raises(InputError, match="only the index"):
        read_source(f"{path}_index")
    monkeypatch.setattr(util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="optional extra 'tdms'"):
        read_source(path)


@pytest.mark.parametrize("is_waveform", [True, False])
def test_a_file_for_each_channel_keeps_its_start_beside_its_index(write, tmp_path, is_waveform):
    (folder := tmp_path / "files").mkdir()
    for name, values, late in zip("AB", SAMPLES, (0, 8), strict=True):
        stamps = STAMP + (late + 2 * np.arange(N)).astype("m8[us]")
        channels = {
            "g/v": (values, WAVEFORM | {"wf_start_time": stamps[0], "wf_start_offset": 0.0})
        }
        path = write(
            channels
            if is_waveform
            else {"g/t": (stamps, {}), "g/v": (values, {"unit_string": "V"})}
        )
        for suffix in (".tdms", ".tdms_index"):
            path.with_suffix(suffix).rename(folder / f"{name}{suffix}")
    aligned = [[*SAMPLES[0], *[np.nan] * 4], [*[np.nan] * 4, *SAMPLES[1]]]
    assert_right(read_source(folder), aligned, start=0)
    assert_right(read_source(folder, files=[it.name for it in folder.iterdir()]), aligned, start=0)


def test_a_time_has_units_in_its_name_or_is_time_stamps(write):
    plain = {name: (row, {"unit_string": "V"}) for name, (row, _) in coils().items()}
    assert_right(read_source(write({"coils/Time (ms)": (np.arange(N) * 2e-3 - 1, {})} | plain)))
    stamps = STAMP + (2 * np.arange(N)).astype("m8[us]")
    assert_right(read_source(write({"coils/Time": (stamps, {})} | plain)), start=0)


@pytest.mark.parametrize(
    ("stated_ms", "starts_ms", "words"),
    [
        ((0, 2, 1000), (0, 2, 1000), "a gap before sample 2,000"),
        ((0, 2, 4), (0, 2, 4), "with no gaps between segments"),
        ((0, 0, 0), (0, 2, 4), "with no gaps between segments"),
        ((0, 1, 9), (0, 2, 4), "segments would overlap"),
    ],
)
@pytest.mark.parametrize("key", ["wf_start_time", "wf_start_offset"])
def test_segments_with_their_own_starts_keep_a_gap(tmp_path, stated_ms, starts_ms, words, key):
    with nptdms.TdmsWriter(str(path := tmp_path / "shot.tdms")) as writer:
        for pieces, ms in zip(np.split(SAMPLES, 3, axis=1), stated_ms, strict=True):
            late = np.timedelta64(ms, "ms") if key == "wf_start_time" else ms / 1e3
            its = WAVEFORM | {key: WAVEFORM[key] + late}
            channels = zip("AB", pieces, strict=True)
            writer.write_segment([nptdms.ChannelObject("coils", *it, its) for it in channels])
    result = read_source(path, chunk_size=1000)
    diagnostic = assert_right(result)
    np.testing.assert_allclose([it.t_start for it in result[1]], np.array(starts_ms) / 1e3 - 0.001)
    assert words in " ".join([*diagnostic.notes, diagnostic.description["time"]])
