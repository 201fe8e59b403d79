"""Every figure draws its data, with units, into the axes that it is given."""

import numpy as np
import pytest
from PIL import Image

import intershot
from support.inputs import FS, ecei_counts, write_kstar
from support.physics import Plasma, hump

A, B, BAND = "r0c0", "r1c0", (15e3, 25e3)
MAP = ("R (m)", "z (m)")
# Each figure has its channels, its other arguments, and the beginnings of its axes' labels.
FIGURES = {
    "health": ((), {}, MAP),
    "spectrogram": ((A, B), {}, ("time (s)", "frequency (kHz)", "cross-power of signal (1/Hz)")),
    "pair": ((A, B), {"show": "cross_correlation"}, ("time (s)", "time lag (µs)", "cross-corr")),
    "average": ((A, B), {"show": "phase"}, ("frequency (kHz)", "cross-phase (rad)")),
    "images": ((), {"at": 0.01, "band": BAND}, (*MAP, "signal")),
    "band_rms": ((), {"band": BAND}, ("time (s)", "RMS of signal")),
    "rms_map": ((), {"band": BAND}, (*MAP, "RMS of signal")),
    "coherence_map": ((A,), {"band": BAND, "show": "phase"}, (*MAP, "cross-phase (rad)")),
    "phase_velocity": ((), {"band": BAND}, (*MAP, "upward phase velocity (km/s)")),
    "correlation": ((A,), {"channels": [A, B], "max_lag": 1e-4}, ("time lag (µs)", "cross-corr")),
    "correlation_image": ((A,), {"lag": 4e-6}, (*MAP, "cross-correlation at a lag of 4 µs")),
    "wavenumber_spectrum": ((), {}, ("upward wavenumber (rad/m)", "frequency (kHz)", "S(k, f) (")),
    "bicoherence": ((A,), {"band": (0, 5e4)}, ("$f_1$ (kHz)", "$f_2$ (kHz)", "squared bicoh")),
    "moments": ((), {"show": "kurtosis"}, (*MAP, "excess kurtosis")),
}


def make_plasma(n_rows=4, n_columns=3):
    """Make a mode, turbulence, and a dead channel whose name is broken mathtext."""
    plasma = Plasma(2, n_rows, n_columns).wave(20e3, k_z=30).turbulence(hump(70e3, 20e3), -6e3)
    plasma.signal[-2] = 0
    plasma.names[-2] = r"$\dead{$"
    return plasma


@pytest.fixture(scope="module")
def accessor(store_of):
    return intershot.open(store_of(make_plasma())).intershot


@pytest.mark.parametrize("name", FIGURES)
def test_a_figure_goes_into_the_given_axes_with_units(accessor, figures, name):
    names, options, labels = FIGURES[name]
    figure, ax = figures.subplots(figsize=(3, 3), dpi=40)
    assert getattr(accessor.plot, name)(*names, ax=ax, **options) is ax
    figure.canvas.draw()
    assert len(figures.get_fignums()) == 1
    found = [ax.get_xlabel(), *(each.get_ylabel() for each in figure.axes)]
    assert [text[: len(start)] for text, start in zip(found, labels, strict=True)] == list(labels)


def test_a_style_of_none_is_the_figures_own(accessor, figures):
    style = dict.fromkeys(["vmin", "vmax", "cmap", "label", "color"])
    (line,) = accessor.plot.band_rms(channels=A, **style).lines
    assert line.get_label() == A
    assert accessor.plot.coherence_map(A, **style).collections[0].get_clim() == (0, 1)


def test_a_maps_cells_hold_their_own_channels_and_values(accessor, figures):
    rms, (cells,) = accessor.rms_map(band=BAND), accessor.plot.rms_map(band=BAND).collections
    np.testing.assert_array_equal(cells.get_array().filled(np.nan), rms)
    inside = [path.contains_points(np.c_[rms.R, rms.z]) for path in cells.get_paths()]
    assert (np.array(inside) == np.eye(12)).all()


def test_an_image_is_upright_and_marks_the_filled_channel(accessor, figures):
    options = {"time": (0.009, 0.011), "band": BAND}
    frame = accessor.images(**options).sel(time=0.01, method="nearest")
    ax = accessor.plot.images(at=0.01, **options)
    pixels = ax.images[0].get_array()
    assert ax.images[0].origin == "lower"
    np.testing.assert_allclose(pixels[[0, 0, -1], [0, -1, 0]], frame[[0, 2, 9]], atol=0.02)
    assert ax.lines[-1].get_xydata().tolist() == [[frame.R[-2], frame.z[-2]]]


def test_overlays_share_their_units_whatever_their_bands(accessor, figures):
    axes = accessor.plot.average(A, B, time=0.01)
    accessor.plot.average(A, B, time=0.03, band=(0, 1.5e3), ax=axes, label="later")
    first, second = axes[0].lines
    assert (first.get_xdata()[1], second.get_xdata()[1]) == (FS / 512e3, FS / 512e3)
    np.testing.assert_array_equal(first.get_ydata(), accessor.average(A, B, time=0.01).cross_power)
    legend = [text.get_text() for text in axes[0].get_legend().texts]
    assert legend == ["shot, r0c0 \N{MULTIPLICATION SIGN} r1c0, 0 to 0.02 s", "later"]
    with pytest.raises(intershot.InputError, match="3 Matplotlib Axes"):
        accessor.plot.average(A, B, ax=axes[0])


def test_a_movie_moves(accessor, figures, tmp_path):
    movie = accessor.plot.movie(time=(0.01, 0.01002), band=BAND)
    movie.save(tmp_path / "m.gif", writer="pillow", dpi=30)
    with Image.open(tmp_path / "m.gif") as gif:
        assert gif.n_frames == 5  # equal frames would be merged
    with pytest.raises(intershot.InputError, match="at most 2,000"):
        accessor.plot.movie(band=BAND)


def test_no_narrow_line_is_lost_between_the_pixels_and_a_zoom_resolves_it(store_of, figures):
    plasma, lines = Plasma(2, 2, 1), np.array([400, 1111, 1822, 2533, 3244]) * FS / 8192
    for hertz in lines:
        plasma.wave(hertz, 3)
    plot = intershot.open(store_of(plasma, {"analysis.statistics": []})).intershot.plot
    figure, ax = figures.subplots(figsize=(3, 2), dpi=100)
    plot.spectrogram(A, nfft=8192, step=0.04, ax=ax, cmap="gray")

    def bright_kilohertz():
        figure.canvas.draw()
        grey = np.asarray(figure.canvas.buffer_rgba())[::-1, round(ax.bbox.intervalx.mean()), 0]
        rows = np.arange(int(ax.bbox.y0) + 2, int(ax.bbox.y1) - 1)
        rows = rows[grey[rows] > 245]
        return ax.transData.inverted().transform(np.c_[rows, rows + 0.5])[:, 1]

    assert (abs(bright_kilohertz()[:, None] - lines / 1e3).min(axis=0) < 2).all()
    ax.set_ylim(22, 27)
    assert 0 < np.ptp(bright_kilohertz()) < FS / 8192e3


def test_a_gap_in_time_stays_blank(client, figures, tmp_path):
    path = write_kstar(tmp_path / "in.h5", ecei_counts(2, 40_000), TriggerTime=[-0.012, 0.04, 1])
    shot = intershot.open(intershot.run(path, tmp_path / "s.zarr", client=client).store, mask=False)
    (mesh,) = shot.intershot.plot.spectrogram("0101").collections
    np.testing.assert_allclose(
        mesh.get_coordinates()[0, :, 0], [-0.012, 0.008, 0.028, 0.068, 0.088, 0.108]
    )
    assert mesh.get_array().mask.all(axis=0).tolist() == [False, False, True, False, False]
    assert len(shot.intershot.images(band=BAND).time) == 40_000


@pytest.mark.parametrize(("positions", "label"), [(True, "R (m)"), (False, "channel number")])
def test_channels_along_a_line_give_profiles(store_of, figures, positions, label):
    # A steady wave that is in phase along the line would be pick-up.
    plasma = make_plasma(1, 5).wave(150e3, during=(0.01, 0.03))
    plasma.signal[-2] = 0
    plot = intershot.open(store_of(plasma, positions=positions)).intershot.plot
    for ax in [plot.health(), plot.images(at=0.01, band=BAND), *plot.mode()]:
        assert ax.get_xlabel() == label
        ax.figure.canvas.draw()
    profile = plot.rms_map(band=BAND).lines[0].get_ydata()
    np.testing.assert_allclose(profile, [0.74, 0.74, 0.74, np.nan, 0.74], atol=0.03)
    with pytest.raises(intershot.InputError, match="No channel lies above another"):
        plot.phase_velocity()
