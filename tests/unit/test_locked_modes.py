"""The amplitude and toroidal phase of a mode that slows and locks, put in by construction."""

import runpy

import numpy as np
import pytest
import xarray as xr

import intershot
from intershot import InputError
from support.inputs import read_source

RATE, T_LOCK, REST = 100e3, 0.3, 1.0
TIME = np.arange(40_000) / RATE
PHI = np.deg2rad([0, 20, 67, 97, 137, 200, 247, 307])
# The mode appears at 0.1 s, grows, and slows from 2 kHz to its rest.
SIZE = np.clip((TIME - 0.1) / 0.01, 0, 1) * (1e-3 + 1e-2 * (TIME - 0.1))
PHASE = REST - np.pi * 1e4 * np.clip(T_LOCK - TIME, 0, None) ** 2
COMMON = 0.05 * np.sin(2 * np.pi * 7 * TIME)  # an n = 0 field, far larger than the mode
QUIET = (0, 0.1)


def field(n=1, phi=PHI, size=SIZE, phase=PHASE):
    return size * np.cos(phase - n * phi[:, None]) + COMMON


def shot_of(signal, units="T", noise=2e-5, seed=0, settings=None, phi=PHI, **coordinates):
    """Give each coil noise and an offset. A field also gets an integrator's drift."""
    random = np.random.default_rng(seed)
    offset, drift = 100 * noise * random.standard_normal((2, len(signal), 1))
    signal = signal + offset + noise * random.standard_normal(signal.shape)
    signal += drift * TIME * (units == "T")
    labels = {name: ("channel", it) for name, it in (coordinates | {"phi": phi}).items()}
    data = xr.DataArray(
        signal, labels | {"time": TIME}, ("channel", "time"), attrs={"units": units}
    )
    return intershot.analyse(
        data, settings={"source.chunk_size": 2000} | (settings or {})
    ).intershot


def assert_right(mode, sign=1, tolerance=1e-4):
    found = mode.amplitude * np.exp(1j * mode.phase)
    expected = np.interp(mode.time, TIME, SIZE * np.exp(sign * 1j * PHASE))
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)
    assert mode.t_lock == pytest.approx(T_LOCK, abs=0.004)


@pytest.mark.parametrize("baseline", [None, QUIET, [(0, 0.03), (0.07, 0.1)]])
def test_a_mode_is_followed_into_its_lock_despite_drift_and_a_common_field(baseline):
    mode = shot_of(field()).locked_mode(baseline=baseline)
    assert_right(mode)
    assert mode.frequency.sel(time=[0.2, 0.35], method="nearest").values == pytest.approx(
        [1000, 0], abs=3
    )
    assert (mode.amplitude.units, mode.is_integrated, mode.reversed.any()) == ("T", 0, False)


@pytest.mark.parametrize(
    ("units", "unit_s", "integrate", "expected"),
    [
        ("T.s^-1", 1, None, "T"),
        ("[T/S]", 1, None, "T"),
        ("G/ms", 1e-3, None, "G"),
        ("V", 1, True, "V s"),
    ],
)
def test_a_rate_is_integrated_without_a_shift_of_phase(units, unit_s, integrate, expected):
    shot = shot_of(np.gradient(field(), TIME / unit_s, axis=1), units, noise=0.003 * unit_s)
    mode = shot.locked_mode(time=(0.12, None), baseline=QUIET, integrate=integrate)
    assert_right(mode, tolerance=3e-5)
    assert mode.amplitude.units == expected
    assert mode.time[0] == pytest.approx(0.12)


@pytest.mark.parametrize("units", ["V", "count", "a.u."])
def test_units_that_may_be_either_give_a_warning(units):
    with pytest.warns(UserWarning, match=f"Signals in {units} are taken to be fields"):
        assert_right(shot_of(field(), units).locked_mode())


def test_the_units_beside_the_signal_of_an_npz_are_read(tmp_path):
    for units, expected in [("T/s", "T/s"), ("ms", "1"), (3, "1"), ("See the notes. " * 20, "1")]:
        np.savez(tmp_path / "in.npz", signal=field(), time=TIME, units=units)
        assert read_source(tmp_path / "in.npz")[0].units == expected


def test_each_n_is_kept_apart_from_the_other_and_has_its_sign():
    shot = shot_of(field(2) + 3e-3 * (TIME > 0.15) * np.cos(0.5 - PHI[:, None]))
    assert_right(shot.locked_mode(2, baseline=QUIET))
    assert_right(shot.locked_mode(-2, baseline=QUIET), sign=-1)
    static = shot.locked_mode(1, time=(0.2, 0.4), baseline=QUIET, step=0.01)
    np.testing.assert_allclose(static.time, 0.205 + 0.01 * np.arange(20), atol=1 / RATE)
    np.testing.assert_allclose(static.amplitude, 3e-3, rtol=0.01)
    np.testing.assert_allclose(static.phase, 0.5, atol=0.01)
    assert np.isnan(static.t_lock)


def test_the_errors_are_as_large_as_the_scatter():
    mode = shot_of(field(), noise=1e-4).locked_mode(baseline=QUIET, time=(0.31, 0.4))
    for name, truth in [("amplitude", SIZE[31_000:]), ("phase", REST)]:
        ratio = np.sqrt(((mode[name] - truth) ** 2).mean() / (mode[f"{name}_error"] ** 2).mean())
        assert ratio == pytest.approx(1, abs=0.1)


def test_a_field_that_changes_within_the_baseline_shows_in_the_errors():
    shot = shot_of(field() + 2e-4 * (TIME > 0.05) * np.cos(REST - PHI[:, None]))
    last = shot.locked_mode(baseline=QUIET).isel(time=-1)
    assert 1e-3 < abs(last.amplitude - SIZE[-1]) < 3 * last.amplitude_error


@pytest.mark.parametrize("coils", [[4], [0, 5]])
@pytest.mark.parametrize("common", [0, 1])
def test_reversed_coils_are_found(coils, common):
    signal = field() - (1 - common) * COMMON
    signal[coils] *= -1
    mode = shot_of(signal).locked_mode()
    assert np.flatnonzero(mode.reversed).tolist() == coils
    assert_right(mode)


def test_gains_are_divided_out(tmp_path):
    rows = "".join(f"{row},{gain}\n" for row, gain in enumerate([1, -2, 0.5, 1, 1, 1, 1, 1]))
    (tmp_path / "gains.csv").write_text("channel,gain\n" + rows)
    gains = np.array([1, -2, 0.5, 1, 1, 1, 1, 1])[:, None]
    mode = shot_of(gains * field(), settings={"source.geometry": tmp_path / "gains.csv"})
    assert_right(mode.locked_mode(), tolerance=1.5e-4)


@pytest.mark.parametrize("units", ["T/s", "T"])
@pytest.mark.parametrize("baseline", [None, [(0, 0.03), (0.06, 0.1)]])
@pytest.mark.parametrize("at", [1000, 5000, 7000, 15_000])
def test_one_coils_gap_does_not_let_the_common_field_into_the_mode(units, baseline, at):
    signal = np.gradient(field(), TIME, axis=1) if units == "T/s" else field()
    clean = shot_of(signal, units).locked_mode(baseline=baseline, time=(0, None))
    signal[2, at] = np.nan
    mode = shot_of(signal, units).locked_mode(baseline=baseline, time=(0, None))
    locked = {"time": slice(0.32, None)}
    assert float(abs(mode.amplitude / clean.amplitude - 1).sel(locked).max(skipna=False)) < 0.03


def test_a_masked_coil_is_left_out_and_its_integral_ends_at_a_gap():
    signal = np.gradient(field(), TIME, axis=1)
    signal[2], signal[5, 20_100] = 1e3 * signal[2], np.nan
    shot = shot_of(signal, "T/s", noise=0.003, settings={"source.bad_channels": ["2"]})
    mode = shot.locked_mode(baseline=QUIET, time=(0.12, None))
    assert mode.channel[~mode.used].values.tolist() == ["2"]
    assert_right(mode, tolerance=3e-5)
    signal[:, 35_000] = np.nan
    lost = shot_of(signal, "T/s", noise=0.003).locked_mode(baseline=QUIET).amplitude.isnull()
    assert (lost == (lost.time > 0.34 - 0.5 / RATE)).all()


@pytest.mark.parametrize(
    ("size", "phase"),
    [
        (SIZE, 2 * np.pi * 1e3 * TIME),
        (SIZE * np.clip((0.28 - TIME) / 0.05, 0, 1), PHASE),
        (SIZE * (TIME < 0.25), PHASE),
        (0 * SIZE, PHASE),
    ],
    ids=["turns on", "fades", "vanishes", "noise"],
)
def test_no_lock_is_invented(size, phase):
    rate = np.diff(field(size=size, phase=phase), axis=1, prepend=0) * RATE
    mode = shot_of(rate, "T/s", noise=0.05).locked_mode()
    assert np.isnan(mode.t_lock)
    assert not mode.reversed.any()


@pytest.mark.parametrize(
    ("degrees", "n"),
    [([0, 90], 1), ([0, 180, 0, 180], 1), ([0, 10, 20, 30], 1), ([0, 90, 180, 270], 2)],
)
def test_an_array_that_cannot_separate_n_is_refused(degrees, n):
    phi = np.deg2rad(degrees)
    with pytest.raises(InputError, match=f"cannot tell n = {n} from"):
        shot_of(field(n, phi), phi=phi).locked_mode(n)


def test_three_coils_give_the_mode_without_errors():
    phi = np.deg2rad([10, 130, 250])
    mode = shot_of(field(1, phi), phi=phi).locked_mode()
    assert_right(mode, tolerance=1.5e-4)
    assert mode.amplitude_error.isnull().all()


def test_coils_at_another_poloidal_position_are_left_out():
    theta = np.array([0, 0, 2, 0, 0, 2, 0, 0])
    shot = shot_of(field(phase=PHASE - 2 * theta[:, None]), theta=theta)
    with pytest.warns(UserWarning, match="not 2, 5 at other poloidal positions"):
        assert_right(shot.locked_mode())


def test_bad_arguments_are_refused():
    shot = shot_of(field())
    for arguments, words in [
        ({"n": 0}, "must not be 0"),
        ({"n": 1.5}, "whole number"),
        ({"baseline": (10, 20)}, r"baseline=\(10, 20\).*meant in ms"),
        ({"baseline": (0, 2e-5)}, "baseline must hold"),
        ({"step": 0.5}, "shorter than one step"),
        ({"integrate": "yes"}, "True or False"),
    ]:
        with pytest.raises(InputError, match=words):
            shot.locked_mode(**arguments)
    with pytest.raises(InputError, match="needs the channels' phi"):
        intershot.analyse(field(), RATE).intershot.locked_mode()


def test_the_figure_shows_the_lock(figures):
    amplitude, phase, frequency = shot_of(field()).plot.locked_mode()
    assert "n = 1, locks at 0.29" in amplitude.get_title()
    assert amplitude.get_ylabel() == "amplitude (mT)"
    assert amplitude.lines[0].get_ydata()[-1] == pytest.approx(4, rel=0.02)
    assert phase.lines[0].get_ydata()[-1] == pytest.approx(REST, abs=0.02)
    assert frequency.get_xlabel() == "time (s)"


def test_the_tokamaks_mode_stops_turning(public_data, tmp_path, monkeypatch):
    cases = runpy.run_path(str(public_data("cases/modes.py")))
    monkeypatch.chdir(tmp_path)
    cases["tokamak"]()
    with np.load("tokamak_coils.npz") as file:
        labels = {"time": file["time"], "phi": ("channel", file["phi"])}
        coils = xr.DataArray(file["signal"], labels, ("channel", "time"), attrs={"units": "T/s"})
    mode = intershot.analyse(coils).intershot.locked_mode()
    assert mode.t_lock == pytest.approx(0.85, abs=0.001)
    # Its dB/dt lacks the mode's growth, so the field stays as it was at the lock.
    at = mode.sel(time=[0.65, 0.75, 0.85, 0.9], method="nearest")
    np.testing.assert_allclose(at.amplitude, [2.5e-4, 3.5e-4, 4.5e-4, 4.5e-4], rtol=0.04)
    _, frequency, *_ = next(cases["tokamak_modes"](labels["time"]))
    rest = np.angle(np.exp(1j * cases["phase"](frequency, 1e6)[-1]))
    np.testing.assert_allclose(mode.phase.sel(time=slice(0.851, 1)), rest, atol=0.05)


def test_the_coils_are_found_among_combined_diagnostics():
    noise = np.random.default_rng(1).standard_normal((12, 80_000))
    faster = xr.DataArray(noise, {"phi": ("channel", np.ones(12))}, ("channel", "time"))
    radiometer = intershot.analyse(faster.assign_attrs(units="eV"), 2 * RATE)
    both = intershot.combine(radiometer, shot_of(field()).sel()).intershot
    mode = both.locked_mode(time=(0.01, 0.39))
    assert (mode.sizes["channel"], mode.amplitude.units) == (8, "T")
    assert_right(mode)
