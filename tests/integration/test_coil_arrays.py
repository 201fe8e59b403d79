"""An array's angles go from the input to the store, and give the numbers that were put in."""

import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.io import readsav

import intershot
from intershot import InputError
from intershot.pipelines.readers import contents
from support.inputs import write_npz
from support.processes import submit_here
from support.streams import free_address, sending

RATE = 2e5
TIME = np.arange(40_000) / RATE
DEGREES = np.array([0, 31, 58, 112, 149, 215, 262, 331])
PHI = np.deg2rad(DEGREES)
NAMES = [f"B{number}" for number in range(1, 9)]
DELAYS = 1e-6 * np.array([0, 6, 2, 0, 8, 4, 0, 6])


def wave(hertz, lags, during=(0, 1), delays=0):
    is_on = (during[0] <= TIME) & (during[1] > TIME)
    return is_on * np.cos(2 * np.pi * hertz * TIME - (lags + 2 * np.pi * hertz * delays)[:, None])


def noise(n_channels=8):
    return 0.5 * np.random.default_rng(0).standard_normal((n_channels, len(TIME)))


@pytest.fixture(scope="module")
def run(client):
    def run(path, output, settings=None, **options):
        intershot.run(path, output, settings=settings, client=client, progress=False, **options)
        return intershot.open(output)

    return run


@pytest.fixture(scope="module")
def folder(tmp_path_factory, run):
    """Make coils.zarr: n = 3 for a while, n = -2 throughout, pick-up, and B5 reversed."""
    folder = tmp_path_factory.mktemp("coils")
    signal = wave(15e3, 3 * PHI, (0.04, 0.1)) + wave(40e3, -2 * PHI) + wave(70e3, 0 * PHI) + noise()
    signal[4] *= -1
    run(
        write_npz(folder / "coils.npz", signal, RATE, channel=NAMES, phi=PHI), folder / "coils.zarr"
    )
    return folder


@pytest.fixture
def shot(folder):
    return intershot.open(folder / "coils.zarr")


@pytest.fixture
def bare(tmp_path):
    """Write n = 4 at 60 kHz through cables of different lengths, with no angles and B2 reversed."""
    signal = wave(60e3, 4 * PHI, delays=DELAYS) + noise()
    signal[1] *= -1
    return write_npz(tmp_path / "bare.npz", signal, RATE, channel=NAMES)


@pytest.fixture
def tables(tmp_path):
    gains = [1, -1, 1, 1, 1, 1, 1, 1]
    rows = [
        f"{name},{angle},{gain}" for name, angle, gain in zip(NAMES, DEGREES, gains, strict=True)
    ]
    (tmp_path / "coils.csv").write_text("\n".join(["channel,phi_deg,gain", *rows]))
    rows = [
        f"{name},{hertz},{-2 * np.pi * hertz * delay}"
        for name, delay in zip(NAMES, DELAYS, strict=True)
        for hertz in (0, 5e4, 1e5)
    ]
    (tmp_path / "cables.csv").write_text("\n".join(["channel,frequency,phase", *rows]))
    return {
        "source.geometry": tmp_path / "coils.csv",
        "source.transfer_functions": tmp_path / "cables.csv",
    }


def assert_corrected(shot):
    fit = shot.intershot.mode_number(band=(59e3, 61e3))
    assert (fit.n, fit.reversed.any()) == (4, False)
    assert fit.residual.sel(candidate=4) < 0.02


def test_angles_label_the_channels_everywhere(shot, folder, tmp_path):
    assert submit_here("export", folder / "coils.zarr", "-o", tmp_path / "out.nc").returncode == 0
    plain = xr.open_zarr(folder / "coils.zarr", chunks=None)
    with xr.open_dataset(tmp_path / "out.nc", engine="h5netcdf") as exported:
        for result in (shot, plain, exported, shot.intershot.rms_map()):
            assert_allclose(result.coords["phi"], PHI)
            assert result.phi.units == "rad"
    assert "phi 0.0 to 331.0 degrees" in submit_here("inspect", folder / "coils.zarr").stdout


@pytest.mark.parametrize(
    ("n", "where"), [(3, {"band": 15e3, "time": (0.05, 0.055)}), (-2, {"band": (30e3, 50e3)})]
)
def test_the_fit_gives_n_and_names_the_reversed_coil(shot, n, where):
    fit = shot.intershot.mode_number(**where)
    assert fit.n == fit.residual.idxmin() == n
    assert np.isnan(fit.m)
    assert not fit.n_alternative.any()
    assert fit.channel[fit.reversed].values.tolist() == ["B5"]
    assert_allclose(np.exp(1j * (fit.phase - fit.phase[0])), np.exp(1j * n * PHI), atol=0.15)


def test_noise_has_no_number(shot):
    for hertz in np.arange(20e3, 36e3, 2e3):
        fit = shot.intershot.mode_number(band=(hertz, hertz + 1e3))
        assert np.isnan(fit.n)
        assert fit.residual.isnull().all()


def test_a_masked_coil_is_left_out(folder):
    accessor = intershot.open(folder / "coils.zarr", bad_channels="B5").intershot
    fit = accessor.mode_number(band=40e3)
    assert (fit.n, fit.reversed.any()) == (-2, False)
    assert np.isnan(fit.phase.sel(channel="B5"))
    assert (accessor.mode_number_spectrogram(band=40e3) == -2).all()


def test_the_spectrogram_has_each_n_in_its_place_and_is_blank_elsewhere(shot):
    numbers = shot.intershot.mode_number_spectrogram()
    short, steady, pick_up = (
        numbers.sel(frequency=f, method="nearest") for f in (15e3, 40e3, 70e3)
    )
    assert (steady == -2).all()
    assert (pick_up == 0).all()
    assert (short.sel(time=slice(0.045, 0.095)) == 3).all()
    assert short.sel(time=slice(0.11, None)).isnull().all()
    assert numbers.sel(frequency=slice(43e3, 67e3)).notnull().mean() < 0.002
    assert numbers.reversed_channels == ["B5"]


def test_a_slow_and_very_strong_mode_is_resolved_and_stays_narrow(run, tmp_path):
    signal = wave(150, PHI) + 1e3 * wave(50.2e3, 2 * PHI) + 0.01 * noise()
    shot = run(write_npz(tmp_path / "in.npz", signal, RATE, phi=PHI), tmp_path / "out.zarr")
    fit = shot.intershot.mode_number(band=(100, 200))
    assert (fit.n, fit.frequency) == (1, pytest.approx(150, abs=10))
    assert fit.residual.min() < 0.01
    numbers = shot.intershot.mode_number_spectrogram(band=(40e3, 60e3))
    assert set((numbers == 2).sum("frequency").values) <= {3, 4, 5}


def test_m_comes_from_a_poloidal_array(run, tmp_path, figures):
    phi, theta = np.r_[PHI, np.ones(7)], np.r_[np.zeros(8), PHI[1:]]
    signal = wave(9e3, phi - 3 * theta) + noise(15)
    path = write_npz(tmp_path / "in.npz", signal, RATE, phi=phi, theta=theta)
    accessor = run(path, tmp_path / "out.zarr").intershot
    fit = accessor.mode_number(band=9e3)
    assert (fit.n, fit.m, fit.m_residual.idxmin()) == (1, -3, -3)
    assert (accessor.mode_number_spectrogram(band=9e3) == 1).all()
    ax = accessor.plot.mode_number(band=9e3, channels=list(range(8, 15)))
    assert "m = \N{MINUS SIGN}3" in ax.get_title()
    with pytest.raises(InputError, match="different phi"):
        accessor.mode_number_spectrogram(channels=list(range(8, 15)))


def test_the_figures(shot, figures):
    plot = shot.intershot.plot
    ax = plot.mode_number(band=40e3)
    degrees, lags = ax.lines[0].get_data()
    assert_allclose(np.array(degrees, float), DEGREES)
    assert_allclose(np.exp(1j * np.array(lags, float)), np.exp(-2j * PHI), atol=0.05)
    assert "B5" in ax.get_legend().texts[0].get_text()
    assert "no coherent pattern" in plot.mode_number(band=25e3).get_title()
    assert plot.mode_number_spectrogram().collections[0].get_clim() == (-2.5, 3.5)
    blank = plot.mode_number_spectrogram(band=(25e3, 26e3), cmap="tab10")
    blank.figure.canvas.draw()
    assert blank.collections[0].get_array().mask.all()


def test_the_manuals_example(folder, monkeypatch, figures, capsys):
    page = (Path(__file__).parents[2] / "docs" / "mode-numbers.md").read_text()
    monkeypatch.chdir(folder)
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {})
    assert capsys.readouterr().out == "3.0 [] ['B5']\n"


def test_tables_are_added_to_a_store_and_are_then_not_needed(run, bare, tables, tmp_path):
    with pytest.raises(InputError, match=r"phi or theta.*source\.geometry"):
        run(bare, tmp_path / "bare.zarr").intershot.mode_number()
    run(tmp_path / "bare.zarr", tmp_path / "out.zarr", tables)
    for path in tables.values():
        path.unlink()
    shot = run(tmp_path / "out.zarr", tmp_path / "again.zarr", {"source.channels": NAMES[1:]})
    assert_corrected(shot)
    assert (shot.intershot.mode_number_spectrogram(band=60e3) == 4).all()
    assert_allclose(shot.transfer_function_phase[:, -1], -2 * np.pi * 1e5 * DELAYS[1:])


def test_a_run_resumes_with_a_moved_table_but_not_with_another(run, bare, tables, tmp_path):
    output = tmp_path / "out.zarr"
    run(bare, output, tables | {"analysis.enabled": False})
    moved = tables["source.geometry"].rename(tmp_path / "moved.csv")
    tables["source.geometry"] = moved
    assert_corrected(run(bare, output, tables))
    moved.write_text(moved.read_text().replace("B3,58", "B3,85"))
    for settings in (tables, None):
        with pytest.raises(InputError, match="made with another phi"):
            run(bare, output, settings)
    run(bare, output, overwrite=True)
    assert not (output / "phi").exists()


def test_a_store_from_before_angles_were_read_resumes(run, folder, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(contents, "_as_angles", lambda *_: (np.nan, ""))
        run(folder / "coils.npz", tmp_path / "old.zarr", {"analysis.enabled": False})
    shot = run(folder / "coils.npz", tmp_path / "old.zarr")
    assert (shot.sizes["time"], "phi" in shot) == (4, False)


def test_a_custom_statistic_may_still_be_called_phi(run, folder, tmp_path):
    @intershot.statistic(units="rad")
    def phi(x, y, frequency):
        return np.angle(np.mean(x * y.conj(), axis=-2))

    shot = run(folder / "coils.npz", tmp_path / "out.zarr", {"analysis.statistics": [phi]})
    assert shot.data_vars["phi"].dims == ("time", "pair", "frequency")
    assert "phi" not in shot.intershot.rms_map().coords


@pytest.mark.parametrize("at_sender", [True, False])
def test_either_end_of_a_stream_may_have_the_tables(receive, bare, tables, at_sender):
    options = [f"--set={key}={value}" for key, value in tables.items() if at_sender]
    with sending(bare, *options) as sender:
        summary = receive(sender.address, {} if at_sender else tables)
    assert_corrected(intershot.open(summary.store))


def test_a_missing_table_is_refused_before_a_stream_is_waited_for(receive, tmp_path):
    with pytest.raises(InputError, match=r"Cannot read source\.geometry"):
        receive(f"stream://{free_address()}", {"source.geometry": tmp_path / "absent.csv"})


def test_asdex_upgrades_mirnov_coils(run, public_data, tmp_path):
    """The expected numbers are model-labelled, from a fit to SciPy's cross-spectra."""
    record = readsav(public_data("data/aug_23418_mirnov.sav"))
    path = tmp_path / "mirnov.npz"
    np.savez(path, signal=record.data, time=record.timeax, phi=record.phi, theta=record.theta)
    accessor = run(path, tmp_path / "out.zarr").intershot
    for hertz, n, runner_up in [(179.7e3, -7, -1), (203.1e3, -8, -14), (218.8e3, -9, -15)]:
        fit = accessor.mode_number(time=(3.3236, 3.3244), band=hertz, nfft=256)
        assert (fit.n, np.isnan(fit.m), fit.reversed.any()) == (n, True, False)
        assert fit.residual.drop_sel(candidate=n).idxmin() == runner_up
        assert fit.n_alternative.sel(candidate=runner_up)
