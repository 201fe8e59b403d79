"""A signal gets its own time, however the file gives it, or is refused."""

import h5py
import numpy as np
import pytest

import intershot
from intershot import InputError
from support.inputs import FS, ecei_counts, read_source, write_kstar
from support.lab_files import (
    BIN,
    LAG,
    NAMES,
    TIME,
    WAVE,
    N,
    assert_reads,
    wave,
    write_hdf5,
    write_netcdf,
)
from support.processes import submit_here

SLOW, FLAT = 10 * TIME, np.ones(N)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in"


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
@pytest.mark.parametrize("n_slow", [N, 400])
@pytest.mark.parametrize(
    ("dimension", "name", "attributes"),
    [
        ("time_mirnov", "time_mirnov", {}),
        ("fast", "fast", {"units": "s"}),
        ("sample", "t_fast", {}),
        ("sample", "t", {}),
    ],
)
def test_the_dimension_decides(path, engine, n_slow, dimension, name, attributes):
    variables = {"b": (("coil", dimension), WAVE), "ip": ("time", FLAT[:n_slow])}
    times = {"time": SLOW[:n_slow], name: (dimension, TIME, attributes)}
    write_netcdf(path, variables, times, engine=engine)
    assert assert_reads(path).choices["Not used"] == "ip"
    assert_reads(path, [FLAT[:n_slow]], t_start=15, rate=FS / 10, variable="ip")


def test_another_signals_time_is_never_borrowed(path):
    variables = {"b": (("coil", "sample"), WAVE), "ip": ("time", FLAT)}
    with pytest.raises(InputError, match="'time' lies along another dimension"):
        read_source(write_netcdf(path, variables, {"time": SLOW}))
    assert_reads(path, t_start=0, sample_rate=FS)
    assert_reads(write_netcdf(path, variables, {"time": SLOW}, {"fs": FS}), t_start=0)


def test_a_time_on_a_dimension_of_its_own_is_taken_with_a_warning(path):
    write_netcdf(path, {"b": (("coil", "sample"), WAVE)}, {"time": TIME})
    assert_reads(path, note="another dimension")


def test_an_hdf5_dimension_scale_in_another_group(path):
    write_hdf5(path, {"raw/b": WAVE, "raw/time": SLOW, "clocks/time": TIME})
    with h5py.File(path, "a") as file:
        file["clocks/time"].make_scale()
        file["raw/b"].dims[1].attach_scale(file["clocks/time"])
    assert_reads(path)


@pytest.mark.parametrize(
    ("arrays", "attributes"),
    [
        ({"b": WAVE, "time_b": TIME}, {}),
        ({"b_fast": WAVE, "timeFast": TIME}, {}),
        ({"mirnov_data": WAVE, "mirnov_time": TIME}, {}),
        ({"coils/b": WAVE, "coils/t_s": TIME}, {}),
        ({"b": WAVE, "clock_time": TIME}, {"b": {"axes": ". clock_time"}}),
    ],
)
def test_names_decide_where_there_are_no_dimensions(path, arrays, attributes):
    assert_reads(write_hdf5(path, arrays | {"time": SLOW, "ip": FLAT}, attributes))


def test_two_times_of_one_length_are_ambiguous(path):
    write_hdf5(path, {"b": WAVE, "time": SLOW, "time_mirnov": TIME})
    with pytest.raises(InputError, match=r"source.time_variable to one of them: time, time_mirnov"):
        read_source(path)
    assert_reads(path, time_variable="time_mirnov")
    write_hdf5(path, {"signal": WAVE, "time": TIME, "time_slow": SLOW})
    assert_reads(path, note="'time_slow' is as long")
    assert_reads(write_hdf5(path, {"b": WAVE, "time": TIME, "time_ms": TIME * 1e3}))


@pytest.mark.parametrize(
    ("fast", "slow", "wanted"),
    [(WAVE, WAVE[:, :400], WAVE), (WAVE[0], WAVE[:, :400], WAVE[:1]), (WAVE[0], FLAT, WAVE[:1])],
)
def test_fast_and_slow_signals_are_ambiguous(path, fast, slow, wanted):
    arrays = {"b": fast, "time_b": TIME, "te": slow, "time": SLOW[: slow.shape[-1]]}
    with pytest.raises(InputError, match=r"source\.variable") as caught:
        read_source(write_hdf5(path, arrays))
    assert f"b {fast.shape}" in str(caught.value)
    assert f"te {slow.shape}" in str(caught.value)
    assert_reads(path, wanted, variable="b")


def test_a_fast_signal_with_only_a_rate_is_a_candidate_too(path):
    write_hdf5(path, {"b": WAVE, "te": WAVE[:, :400], "time": SLOW[:400]}, {"b": {"dt": 2e-6}})
    with pytest.raises(InputError, match="several that could be it"):
        read_source(path)
    assert_reads(path, t_start=0, variable="b")


@pytest.mark.parametrize(
    ("attributes", "settings"),
    [
        ({"Xspacing": 2e-6, "Xstart": 1.5}, {}),
        ({"dt": np.float32(2e-6), "t0": 1.5}, {}),
        ({"dt": float(np.float32(2e-6)), "t0": "1.5"}, {}),
        ({"dt_us": 2, "t_start_ms": 1500}, {}),
        ({"XInc": 2, "XOrg": 1.5e6, "XUnits": "us"}, {}),
        ({"dt": 0.002, "t0": 1500, "time_units": "ms"}, {}),
        ({"dt": 2, "t0": 1.5e6}, {"time_units": "us"}),
        ({"wf_increment": [2e-6], "wf_start_offset": [1.5]}, {}),
        ({"sample_interval": 2e-6}, {"t_start": 1.5}),
        ({"Xstart": 1.5}, {"sample_rate": FS}),
    ],
    ids=str,
)
@pytest.mark.parametrize("holder", ["signal", "/"])
def test_a_step_and_a_start(path, holder, attributes, settings):
    diagnostic, spans, _ = read_source(
        write_hdf5(path, {"signal": WAVE}, {holder: attributes}), **settings
    )
    assert (diagnostic.sample_rate, spans[0].t_start, diagnostic.notes) == (FS, 1.5, ())


def test_a_doubtful_step_or_start_gets_a_warning(path):
    write_hdf5(path, {"signal": WAVE}, {"signal": {"dt": 2}})
    assert_reads(path, t_start=0, rate=0.5, note="'dt' is taken as seconds")
    write_hdf5(path, {"signal": WAVE}, {"signal": {"dt": 2e-6, "start_time": "noon"}})
    assert_reads(path, t_start=0, note="set source.t_start")


def test_a_step_elsewhere_in_the_file_does_not_contradict_the_time(path):
    assert_reads(write_hdf5(path, {"signal": WAVE, "time": TIME, "dt": 1e-9}))


def test_t_start_shifts_any_input(path):
    write_hdf5(path, {"signal": WAVE, "time": TIME + 0.05 * (np.arange(N) >= 2000)})
    spans = read_source(path, t_start=-1)[1]
    assert [span.t_start for span in spans] == pytest.approx([-1, -1 + 2000 / FS + 0.05])
    write_kstar(path, ecei_counts(8, 12_000))
    assert read_source(path, t_start=-0.5)[1][0].t_start == -0.5


@pytest.mark.parametrize(("start", "rate"), [(10, 2e6), (3, 1e6), (60, 5e5), (-10, 2e6)])
@pytest.mark.parametrize(("name", "factor"), [("time", 1), ("time_ms", 1e3)])
def test_float32_times_that_were_widened(path, start, rate, name, factor):
    time = (start + np.arange(40_000) / rate).astype("f4").astype("f8") * factor
    diagnostic, spans, _ = read_source(write_hdf5(path, {"signal": np.ones(40_000), name: time}))
    assert diagnostic.sample_rate == pytest.approx(rate, rel=1e-4 if start == 60 else 1e-5)
    assert [span.n_samples for span in spans] == [10_000] * 4


@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("time", np.float64),
        ("time", np.float32),
        ("time", lambda time: time.astype("f4").astype("f8")),
        ("time_us", lambda time: np.rint(time * 1e6)),
        ("time_ns", lambda time: np.rint(time * 1e9).astype("i8")),
    ],
)
def test_no_chunk_spans_a_gap(path, name, convert):
    time = TIME + 0.05 * (np.arange(N) >= 1000) + (np.arange(N) >= 2600) / FS
    write_hdf5(path, {"signal": WAVE, name: convert(time)})
    assert_reads(path, note="has 2 gaps, the first of 0.0")
    spans = read_source(path)[1]
    assert [span.start for span in spans] == [0, 1000, 2600]
    np.testing.assert_allclose([span.t_start for span in spans], time[[0, 1000, 2600]], 0, 1e-7)
    assert_reads(path, WAVE[:, :500], note="gaps", time_range=[0, TIME[500]])
    assert_reads(path, note="later samples are dated too early", sample_rate=FS)


@pytest.mark.parametrize(
    "steps", [np.r_[[1] * 2000, [10] * 2000], np.r_[[1] * 2000, -50, [1] * 1999], [1, 3] * 2000]
)
def test_two_rates_or_a_step_back_are_no_gaps(path, steps):
    with pytest.raises(InputError, match="not evenly spaced"):
        read_source(write_hdf5(path, {"signal": WAVE, "time": np.cumsum(steps) / FS}))


def test_times_since_1970_print_usefully(path):
    result = submit_here("inspect", write_hdf5(path, {"signal": WAVE, "time": 1142726466.5 + TIME}))
    assert "1142726468 to 1142726468.008 s (0.008 s, from 2006-03-19 00:01:08 UTC" in result.stdout
    assert "500000 Hz" in result.stdout
    assert result.stderr == ""


def own_times(late):
    return TIME + np.c_[[0, late, 0, 0]]


def write_imas(path, samples, times=None, lengths=(N,) * 4):
    """Imitate the flat names and the padding of IMAS's HDF5, in a file that is not an entry."""
    probe = "magnetics/b_field_pol_probe[]&"
    with h5py.File(path, "w") as file:
        file["magnetics/ids_properties&homogeneous_time"] = np.int32(times is None)
        file["magnetics/time"], file["shot"] = TIME, 7
        file[probe + "name"] = np.array(NAMES, h5py.string_dtype())
        file[probe + "position&r"] = 1 + np.arange(4) / 10
        for key, values in (("data", samples), ("time", times)):
            if values is not None:
                padded = np.where(np.arange(N) < np.c_[list(lengths)], values, -9e40)
                file.create_dataset(f"{probe}field&{key}", data=padded, fillvalue=-9e40)
    return path


WITH_OWN_TIMES = {
    "matrix": lambda path, t: write_hdf5(path, {"signal": wave(t), "time": t}),
    "transposed": lambda path, t: write_hdf5(path, {"data": wave(t).T, "t_s": t.T}),
    "netcdf": lambda path, t: write_netcdf(
        path, {"b": (("coil", "sample"), wave(t))}, {"time": (("coil", "sample"), t)}
    ),
    "starts": lambda path, t: write_hdf5(path, {"signal": wave(t), "t0": t[:, 0], "fs": FS}),
    "attribute": lambda path, t: write_hdf5(
        path, {"signal": wave(t)}, {"signal": {"Xstart": t[:, 0], "Xspacing": [1 / FS] * 4}}
    ),
    "namesakes": lambda path, t: write_hdf5(
        path, {f"{name}{n}": it[n] for n in range(4) for name, it in (("ch", wave(t)), ("t", t))}
    ),
    "groups": lambda path, t: write_hdf5(
        path, {f"{n}/{name}": it[n] for n in range(4) for name, it in (("y", wave(t)), ("time", t))}
    ),
    "imas": lambda path, t: write_imas(path, wave(t), t),
}


@pytest.mark.parametrize("layout", WITH_OWN_TIMES)
def test_a_late_channel_has_the_true_phase_or_is_refused(path, layout):
    write = WITH_OWN_TIMES[layout]
    samples = read_source(write(path, own_times(8e-6)))[2]
    assert np.isnan(samples).sum(axis=1).tolist() == [4] * 4
    spectra = np.fft.rfft(samples[:, 4 : 4 + 7 * 512])[:, 7 * BIN]
    assert np.angle(spectra[0] / spectra[1]) == pytest.approx(LAG, abs=0.02)
    with pytest.raises(InputError, match=r"starts 7e-06 s \(3.50 samples\) after"):
        read_source(write(path, own_times(7e-6)))
    assert_reads(write(path, own_times(0)))


@pytest.mark.parametrize("times", [None, own_times(0)])
def test_imas_padding_is_missing(path, times):
    write_imas(path, WAVE, times, [N, N, N - 1000, N])
    diagnostic, _, samples = read_source(path)
    np.testing.assert_array_equal(
        samples, np.where(np.c_[[N, N, 3000, N]] > range(N), WAVE, np.nan)
    )
    assert diagnostic.channels == NAMES
    np.testing.assert_allclose(diagnostic.positions[0], [1, 1.1, 1.2, 1.3])


def test_own_starts_beside_a_common_time_are_refused(path):
    write_hdf5(path, {"signal": WAVE, "time": TIME, "t0": [0, 8e-6, 0, 0]})
    with pytest.raises(InputError, match="gives each channel its own start"):
        read_source(path)


def test_own_rates_are_refused(path):
    write_hdf5(path, {"signal": WAVE}, {"signal": {"fs": [FS, FS, FS, 1e6]}})
    with pytest.raises(InputError, match="different sample rates"):
        read_source(path)
    assert_reads(path, WAVE[:3], t_start=0, channels=["0", "1", "2"])


def test_a_step_in_the_signals_group_overrules_a_time_further_away(path):
    write_hdf5(path, {"fast/b": WAVE, "time": SLOW, "ip": FLAT}, {"fast": {"dt": 2e-6}})
    assert_reads(path, t_start=0, note="'dt', which is nearer")
    assert_reads(path, t_start=15, rate=FS / 10, time_variable="time", sample_rate=FS / 10)


def test_a_longer_array_without_a_time_is_not_passed_over_in_silence(path):
    write_hdf5(path, {"b": WAVE, "ip": FLAT[:400], "time": TIME[:400]})
    assert_reads(path, [FLAT[:400]], note="though b has more samples")
    write_hdf5(path, {"b": WAVE, "other": np.ones(2 * N), "time": TIME, "fs": FS})
    assert_reads(path, note="though other has more samples")


def test_a_time_in_seconds_beats_a_coordinate_that_counts(path):
    variables = {"b": (("coil", "time"), WAVE), "t_real": ("time", TIME, {"units": "s"})}
    variables["time_bnds"] = (("time", "nv"), np.c_[TIME, TIME + 1 / FS])
    assert_reads(write_netcdf(path, variables, {"time": np.arange(N)}))


def test_a_list_of_rates_with_unused_entries_and_a_start_in_the_files_units(path):
    attributes = {"SampleRate": [FS, 0, 0, 0], "t0": 1500, "time_units": "ms", "dt": 2e-3}
    assert_reads(write_hdf5(path, {"signal": WAVE}, {"signal": attributes}))


def test_delays_are_not_passed_over_in_silence(path):
    write_hdf5(path, {"signal": WAVE, "time": TIME}, {"signal": {"delay": [0, 8e-6, 0, 0]}})
    assert_reads(path, note="'delay' is not applied")


def write_dated(folder, spelling, since="2026-03-01 12:00:00.000008"):
    """Write two channels of one wave, of which the second starts four samples later."""
    folder.mkdir()
    first, second = WAVE[0, :-4], WAVE[0, 4:]
    dates = np.datetime64("2026-03-01T12:00", "ns") + np.arange(N) * np.timedelta64(2, "us")
    if spelling == "files":
        np.savez(folder / "ch1.npz", signal=first, time=dates[:-4])
        np.savez(folder / "ch2.npz", signal=second, time=dates[4:])
        return folder
    if spelling == "dates":
        np.savez(folder / "in.npz", ch1=first, ch2=second, t1=dates[:-4], t2=dates[4:])
        return folder / "in.npz"
    with h5py.File(folder / "in.h5", "w") as file:
        file.update(ch1=first, ch2=second, t1=TIME[:-4], t2=TIME[:-4])
        file["t1"].attrs["units"] = "seconds since 2026-03-01T13:00:00+01:00"
        file["t2"].attrs["units"] = f"seconds since {since}"
    return folder / "in.h5"


@pytest.mark.parametrize("spelling", ["dates", "files", "since"])
def test_channels_that_count_from_different_dates_are_aligned(path, spelling):
    *_, samples = read_source(write_dated(path, spelling))
    expected = np.array([WAVE[0], WAVE[0]])
    expected[0, -4:] = expected[1, :4] = np.nan
    np.testing.assert_array_equal(samples, expected)


def test_different_dates_that_cannot_be_read_are_refused(path):
    with pytest.raises(InputError, match="different dates"):
        read_source(write_dated(path, "since", "the trigger"))


def test_a_sample_rate_does_not_join_fast_and_slow_channels(path):
    write_hdf5(path, {"ch1": WAVE[0], "ch2": WAVE[1], "t1": TIME, "t2": 2 * TIME})
    settings = {"variable": ["ch1", "ch2"], "sample_rate": FS}
    with pytest.raises(InputError, match="ch2 at 250000 Hz, and ch1 at 500000 Hz"):
        read_source(path, **settings)
    np.testing.assert_array_equal(read_source(path, t_start=0, **settings)[2], WAVE[:2])


@pytest.mark.parametrize(("time", "n_notes"), [(2 * TIME, 1), (1e3 * TIME, 0), (np.arange(N), 0)])
def test_a_sample_rate_that_contradicts_the_times_is_noted(path, time, n_notes):
    write_hdf5(path, {"signal": WAVE, "time": time})
    notes = read_source(path, sample_rate=FS)[0].notes
    assert ["'time' gives 250000 Hz" in note for note in notes] == [True] * n_notes


def test_times_among_the_channels_are_noted(tmp_path):
    table = np.c_[np.float32(3 + TIME), WAVE[0], WAVE[1]]
    with pytest.warns(UserWarning, match="rise in even steps, as times do: 0. "):
        intershot.analyse(table, FS)
    np.savez(tmp_path / "in.npz", signal=table, fs=FS)
    assert "rise in even steps" in submit_here("inspect", tmp_path / "in.npz").stderr


@pytest.mark.parametrize("near", [1e3 * TIME, np.arange(N)], ids=["ms", "counts"])
@pytest.mark.parametrize("name", ["g/t", "g/time_b"])
def test_a_nearer_time_in_unstated_units_gives_way_to_time(tmp_path, name, near):
    path = write_hdf5(tmp_path / "in", {"g/b": WAVE, name: near, "time": TIME})
    assert_reads(path, note="seems to be the same in other units")


def test_a_step_in_unstated_units_does_not_contradict_the_time(tmp_path):
    assert_reads(write_hdf5(tmp_path / "in", {"b": WAVE, "time": TIME}, {"b": {"dt": 1e3 / FS}}))


def test_a_sample_rate_settles_two_times_of_one_length(tmp_path):
    path = write_hdf5(tmp_path / "in", {"b": WAVE, "time": TIME, "t": 10 * TIME})
    assert_reads(path, note="The time is taken from 'time'", sample_rate=FS)


def test_signal_and_time_belong_together_whatever_their_dimensions(tmp_path):
    variables = {"signal": (("coil", "n"), WAVE), "ip": ("time", WAVE[0])}
    assert_reads(write_netcdf(tmp_path / "in", variables, {"time": TIME}), note="another dimension")


@pytest.mark.parametrize("t_start", [None, 7.0])
@pytest.mark.parametrize(("stop", "note"), [(3000, None), (3001, "padded as missing: ch2.")])
def test_padding_is_warned_of_only_within_the_time_range(tmp_path, t_start, stop, note):
    path = write_hdf5(tmp_path / "in", {"ch1": WAVE[0], "ch2": WAVE[1, :3000], "time": TIME})
    wanted, start = WAVE[:2, :stop].copy(), t_start or TIME[0]
    wanted[1, 3000:] = np.nan
    time_range = [start, start + (stop - 0.5) / FS]
    found, _, samples = read_source(path, time_range=time_range, t_start=t_start)
    np.testing.assert_array_equal(samples, wanted)
    assert note in found.notes[0] if note else found.notes == ()


def test_the_ways_out_of_a_fractional_offset_work(tmp_path):
    late = TIME + 0.4 / FS
    path = write_hdf5(tmp_path / "in", {"a": WAVE[0], "a_time": TIME, "b": WAVE[1], "b_time": late})
    with pytest.raises(InputError, match=r"source\.t_start\. .* off by 0\.005 rad for each kHz"):
        read_source(path)
    assert_reads(path, WAVE[:1], channels=["a"])
    np.testing.assert_array_equal(read_source(path, sample_rate=FS, t_start=1.5)[2], WAVE[:2])


def test_a_time_range_outside_a_record_since_1970_is_refused_with_all_digits(tmp_path):
    path = write_hdf5(tmp_path / "in", {"signal": WAVE, "fs": FS, "t0": 1_700_000_000.5})
    message = r"\[1700000001, 1700000001\.25\] s .* covers 1700000000\.5 to 1700000000\.508 s"
    with pytest.raises(InputError, match=message):
        read_source(path, time_range=[1_700_000_001, 1_700_000_001.25])
