"""The figures of conditional analysis draw their results, here of a camera and a coil."""

import re

import numpy as np
import pytest

import intershot
from intershot import InputError
from support import island
from support.equilibria import Solovev

QUICK = {"analysis.statistics": []}
ROW = "0201-0208"


@pytest.fixture(scope="module")
def both():
    """Combine a camera in keV at 500 kHz with a coil in T/s at 1 MHz."""
    shots = [intershot.analyse(it(0.06), settings=QUICK) for it in (island.camera, island.coil)]
    return intershot.combine(*shots, names=["camera", "magnetics"]).intershot


@pytest.fixture
def plot(both, figures):
    return both.plot


def test_each_channel_of_a_combination_keeps_its_size_and_its_units(both):
    mean = both.conditional_average("coil", band=island.BAND)
    assert mean.signal.units == "mixed"
    assert mean.channel_units.values.tolist() == [*["keV"] * 32, "T/s"]
    coil = mean.sel(channel="coil")
    assert (abs(coil.signal - 40 * np.sinc(1 / 32) * np.cos(mean.phase)) < 4 * coil.error).all()
    assert coil.error.max() < 0.15
    pixel = mean.sel(channel="GT0202")
    truth = island.temperature(pixel.R, pixel.phase - 5 * pixel.z)
    np.testing.assert_allclose(pixel.signal, truth, atol=0.2 * island.NOISE)
    assert both.conditional_average(events=[0.01, 0.02], channels="camera").error.units == "keV"


def test_a_profile_against_the_coil_has_the_cameras_units_and_the_coils_phase(both):
    profile = both.mode_profile("coil", band=island.BAND)
    assert (profile.amplitude.units, profile.ref) == ("keV", "coil")
    assert profile.inversion_radius == pytest.approx(island.RADIUS, abs=5e-4)
    # When the coil is at its crest, the island heats its outer side and cools the inner.
    lags = 5 * profile.z + np.pi * (profile.R < island.RADIUS)
    assert abs(np.angle(np.exp(1j * (profile.cross_phase - lags).values))).max() < 0.03
    alone = both.mode_profile(band=island.BAND)
    np.testing.assert_allclose(profile.amplitude, alone.amplitude, rtol=0.01)


def test_a_map_over_the_coils_windows_says_how_many_it_used(both, plot):
    windows = both.phase_windows("coil", island.BAND, np.pi)
    ax = plot.coherence_map(time=windows, band=island.TURBULENCE_BAND)
    assert re.search(r"11[789]\sspans", ax.get_title())
    assert ax.collections[0].get_array().max() == pytest.approx(0.91, abs=0.03)
    assert both.average("coil", "GT0204", time=windows).ref_power.units == "(T/s)^2/Hz"
    with pytest.raises(InputError, match="Only averages and maps"):
        plot.images(time=windows)


def test_the_windows_are_shaded_over_the_signal(both, plot):
    ax = plot.phase_windows("coil", island.BAND, np.pi, 1, label="X point")
    time, signal = ax.lines[0].get_data()
    boxes = [path.vertices[:2, 0] for path in ax.collections[0].get_paths()]
    assert len(boxes) == 20
    assert all(signal[(time > start) & (time < end)].max() < -30 for start, end in boxes)
    ax = plot.event_windows([0.01, 0.03], (-2e-3, 1e-3))
    boxes = [path.vertices[:2, 0] for path in ax.collections[0].get_paths()]
    np.testing.assert_allclose(boxes, [(0.008, 0.011), (0.028, 0.031)])
    assert ax.get_ylabel() == "GT0101\nsignal (keV)"


def test_a_cameras_mean_is_drawn_as_maps_on_one_scale(both, plot):
    mean = both.conditional_average("coil", band=island.BAND, channels="camera")
    axes = plot.conditional_average("coil", band=island.BAND, at=[0, -np.pi / 2])
    for ax, index, title in zip(axes, (0, 24), ("phase 0", "phase 3π/2"), strict=True):
        np.testing.assert_allclose(ax.collections[0].get_array(), mean.signal[index] - mean.level)
        assert ax.get_title().endswith(title)
    assert axes[0].collections[0].get_clim() == axes[1].collections[0].get_clim()
    assert len(axes[0].figure.axes) == 3
    axes = plot.conditional_average("coil", band=island.BAND, colorbar=False)
    assert len(axes) == len(axes[0].figure.axes) == 4


def test_a_row_is_drawn_as_curves_with_errors_or_as_an_image(both, plot):
    given = {"events": [0.01, 0.02, 0.04], "window": (-1e-4, 3e-4), "channels": ROW}
    mean = both.conditional_average(**given)
    change = mean.signal - mean.level
    ax = plot.conditional_average(**given)
    np.testing.assert_allclose(ax.lines[2].get_data(), [1e6 * mean.lag, change[:, 2]])
    assert ax.get_xlabel() == "time from the event (µs)"
    band = ax.collections[2].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(float((change + mean.error)[:, 2].max()))
    ax = plot.conditional_average(**given, show="image")
    np.testing.assert_allclose(ax.collections[0].get_array(), change.sortby("R").T)
    assert ax.format_coord(0, 2.169).startswith("GT0201")


def test_the_profile_marks_the_inversion(plot):
    amplitude, phase = plot.mode_profile(band=island.BAND)
    assert "inversion at 2.100 m" in amplitude.get_legend().get_texts()[0].get_text()
    assert amplitude.get_ylabel() == "RMS of signal\n(keV)"
    assert phase.lines[-1].get_xdata()[0] == pytest.approx(island.RADIUS, abs=5e-4)
    assert np.ptp(phase.lines[0].get_ydata()) == pytest.approx(np.pi, abs=0.05)


def test_the_profile_marks_a_flux_surface(figures, tmp_path):
    plasma = Solovev(z0=0)
    equilibrium = plasma.write(tmp_path / "plasma.geqdsk")
    shot = intershot.analyse(island.camera(0.02), settings=QUICK, equilibrium=equilibrium)
    _, phase = shot.intershot.plot.mode_profile(band=island.BAND, surfaces={"rho_pol": 0.5})
    (line,) = (line for line in phase.lines if line.get_gid())
    assert line.get_xdata()[0] == pytest.approx(plasma.outer_R(0.5), abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"show": "movie"}, "show must be among curves, image, maps"),
        ({"show": "image"}, "needs channels along a line"),
        ({"show": "curves", "at": 0}, "at is for"),
        ({"at": 0.1}, "at must be within the window"),
        ({"at": "now"}, "at must be a number"),
        ({"channels": ["coil", "GT0101"]}, "cannot share a scale"),
    ],
)
def test_a_figure_that_cannot_be_drawn_is_refused(plot, arguments, message):
    with pytest.raises(InputError, match=message):
        plot.conditional_average(events=[0.01, 0.02], window=(0, 1e-4), **arguments)


def test_a_narrow_maps_title_keeps_its_time_in_one_piece(both, plot, figures):
    windows = both.phase_windows("coil", island.BAND, np.pi)
    _, axes = figures.subplots(1, 2, figsize=(3.4, 3), layout="constrained")
    ax = plot.coherence_map(time=windows, band=island.TURBULENCE_BAND, ax=axes[0])
    assert re.search(r"spans,\n[\d.]+ to [\d.]+ s\n", ax.get_title())


def test_the_signal_under_the_windows_of_a_long_shot_is_light_and_keeps_its_spike(figures):
    signal = np.random.default_rng(0).standard_normal((1, 300_000))
    signal[0, 123_457] = 9
    ax = intershot.analyse(signal, 1e5, QUICK).intershot.plot.event_windows([0.5, 2.5], (0, 0.1))
    ax.figure.canvas.draw()
    heights = ax.lines[0].get_ydata()
    assert (len(heights) < 2 * ax.bbox.width + 10, heights.max()) == (True, 9)
    assert ax.get_ylim()[1] > 9
