"""A figure of the signal loses no spike, whatever its size, and a zoom shows the samples."""

import io
import tracemalloc

import numpy as np
import pytest
import xarray as xr
from PIL import Image

import intershot
from support.inputs import FS, ecei_counts, write_kstar

N = 500_000
# Each spike has its channel, its sample and its sign. They include a chunk's edge and the ends.
SPIKES = [(0, 0, 1), (0, 123_457, -1), (1, 250_000, 1), (2, 333_331, -1), (3, N - 1, 1)]
# The three middle channels are far closer than a pixel.
RADII = [2.1, 1.9, 1.9001, 1.9002, 1.7]
IN_CELLS = [2.1, 1.85, 1.9001, 1.95]


def shot_of(signal, units="V", rate=FS, names=None, **places):
    names = names or [f"c{row}" for row in range(len(signal))]
    coordinates = {"channel": names, "time": np.arange(signal.shape[1]) / rate}
    coordinates |= {name: ("channel", values) for name, values in places.items()}
    data = xr.DataArray(signal, coordinates, ("channel", "time"), attrs={"units": units})
    return intershot.analyse(data, settings={"analysis.statistics": []})


@pytest.fixture(scope="module")
def signal():
    signal = np.random.default_rng(0).uniform(-1, 1, (5, N)) + 100 * np.arange(5)[:, None]
    for row, sample, sign in SPIKES:
        signal[row, sample] = 100 * row + 10 * sign
    return signal


@pytest.fixture(scope="module")
def accessor(signal):
    return shot_of(signal, R=RADII, z=np.zeros(5)).intershot


def colours_near(ax, x, y):
    """Return the colours of the drawn figure within a pixel or so of a point."""
    picture = np.asarray(ax.figure.canvas.buffer_rgba())[::-1, :, :3].astype(int)
    column, row = ax.transData.transform((x, y)).astype(int)
    return picture[row - 1 : row + 2, column - 2 : column + 3].reshape(-1, 3)


def test_the_result_is_labelled(accessor, signal):
    found = accessor.traces(["c1", "c0"], time=(0.2, 0.3), step=1e-3)
    bins = signal[[1, 0], 100_000:150_000].reshape(2, 100, 500)
    np.testing.assert_array_equal(found.minimum, bins.min(axis=2).T)
    np.testing.assert_allclose(found.time, 0.2 + (np.arange(100) * 500 + 249.5) / FS)
    assert (found.maximum.units, found.R.values.tolist()) == ("V", [1.9, 2.1])
    assert accessor.traces().sizes["time"] == 4000
    assert accessor.traces(step=1.5).maximum.values.tolist() == [signal.max(axis=1).tolist()]


@pytest.mark.parametrize("dpi", [53, 100, 217])
def test_every_spike_is_in_the_picture(accessor, figures, dpi):
    figure, (top, bottom) = figures.subplots(2, figsize=(4, 5), dpi=dpi)
    accessor.plot.traces(ax=top, color="red")
    accessor.plot.traces(ax=bottom, show="image", cmap="bwr", vmin=-9, vmax=9)
    figure.canvas.draw()
    spacing = float(top.get_ylabel().split()[-2])
    for row, sample, sign in SPIKES:
        assert colours_near(top, sample / FS, 9 * sign - row * spacing)[:, 1].min() < 215
        full = [255, 0, 0] if sign > 0 else [0, 0, 255]
        assert full in colours_near(bottom, sample / FS, IN_CELLS[row]).tolist()
    assert (abs(bottom.images[0].get_array()) > 2).any(axis=0).sum() == len(SPIKES)
    assert max(len(line.get_xdata()) for line in top.lines) <= 2 * top.bbox.width
    assert (bottom.get_ylabel(), figure.axes[2].get_ylabel()) == (
        "R (m)",
        "signal (V)\nless its median",
    )
    assert top.format_coord(0.5, -2.2 * spacing).startswith("c2")
    assert bottom.format_coord(0.5, 1.75).startswith("c4")


def test_a_spike_against_a_slow_change_shows_in_the_image(figures):
    signal = np.linspace(-10, 10, 100_000) + np.random.default_rng(0).uniform(
        -0.1, 0.1, (2, 100_000)
    )
    signal[0, 90_000] = 0
    ax = shot_of(signal).intershot.plot.traces(show="image")
    ax.figure.savefig(io.BytesIO(), format="pdf", dpi=150)
    pixels = ax.images[0].get_array()
    assert pixels.shape[1] > 700  # the dpi of the PDF counts, and not its 72 points to the inch
    assert (abs(pixels[len(pixels) // 4, -200:]) < 0.2).sum() == 1


def test_a_zoom_shows_the_samples_and_going_back_the_whole(accessor, signal, figures):
    figure, (top, bottom) = figures.subplots(2, sharex=True)
    accessor.plot.traces("c0", ax=top)
    accessor.plot.traces(["c0", "c4"], show="image", ax=bottom)
    whole = top.get_xlim()
    for first, last in [(123_420, 123_500), (400_080, 400_000)]:
        top.set_xlim(first / FS, last / FS)
        figure.canvas.draw()
        x, y = top.lines[0].get_data()
        samples = np.rint(x * FS).astype(int)
        np.testing.assert_array_equal(y, signal[0, samples])
        assert set(samples) >= set(range(min(first, last), max(first, last) + 1))
        row = bottom.images[0].get_array()[-20]
        under = np.rint(first + (last - first) * (np.arange(len(row)) + 0.5) / len(row))
        assert np.mean(abs(row - signal[0, under.astype(int)]) < 0.01) > 0.9
    for limits in [(5, 5.001), whole]:
        top.set_xlim(limits)
        figure.canvas.draw()
    assert (top.lines[0].get_ydata().min(), top.lines[0].get_ydata().max()) == (-10, 10)


def test_a_band_is_overlaid_on_the_same_scale(figures):
    t = np.arange(20_000) / FS
    signal = np.cos(2 * np.pi * 20e3 * t) + 3 * np.cos(2 * np.pi * 100e3 * t) + np.c_[[5, 50]]
    plot = shot_of(signal + np.random.default_rng(0).normal(0, 0.01, signal.shape)).intershot.plot
    ax = plot.traces(time=(0.01, 0.03))
    plot.traces("c1", time=(0.01, 0.03), band=(10e3, 40e3), label="mode", ax=ax)
    wave = ax.lines[-1].get_ydata()
    assert ax.get_ylabel() == "signal (V)\ntraces 10 apart"
    assert (wave.min(), wave.max()) == pytest.approx((-11, -9), abs=0.03)
    assert [text.get_text() for text in ax.get_legend().texts] == ["mode"]
    with pytest.raises(intershot.InputError, match="cannot share their scale"):
        shot_of(signal, "T").intershot.plot.traces(ax=ax)


def test_each_diagnostic_has_its_own_panel_and_units(figures):
    rng = np.random.default_rng(0)
    ece = shot_of(rng.uniform(-400, 400, (3, 20_000)), "eV", R=[1.8, 1.9, 2], z=[0, 0, 0])
    coils = shot_of(rng.uniform(-1e-3, 1e-3, (2, 20_000)), "T/s", names=["m1", "m2"])
    both = intershot.combine(ece, coils, names=["ece", "coils"]).intershot
    labels = [ax.get_ylabel() for ax in both.plot.traces()]
    assert labels == ["signal (eV)\ntraces 1000 apart", "signal (T/s)\ntraces 0.002 apart"]
    top, bottom = both.plot.traces(show="image")
    assert top.images[0].get_clim()[1] == pytest.approx(400, rel=0.05)
    assert bottom.images[0].get_clim()[1] == pytest.approx(1e-3, rel=0.05)
    assert bottom.images[0].colorbar.ax.get_ylabel().startswith("signal (T/s)")
    assert [label.get_text() for label in bottom.get_yticklabels()] == ["m1", "m2"]
    assert both.traces().channel_units.values.tolist() == 3 * ["eV"] + 2 * ["T/s"]
    assert both.plot.scalogram("m1").figure.axes[1].get_ylabel() == "amplitude of signal (T/s)"


def test_a_panel_names_its_diagnostic_once(client, figures, tmp_path):
    signal = np.random.default_rng(0).standard_normal((2, 10_000))
    settings = {"source.sample_rate": FS, "analysis.statistics": []}
    stores = [
        intershot.run(signal, tmp_path / name, settings=settings, client=client).store
        for name in ("ece.zarr", "coils.zarr")
    ]
    axes = intershot.combine(*stores).intershot.plot.traces()
    assert [ax.get_title() for ax in axes] == ["ece", "coils"]


def test_a_gap_stays_blank_and_a_masked_time_is_grey(client, figures, tmp_path):
    path = write_kstar(tmp_path / "in.h5", ecei_counts(2, 40_000), TriggerTime=[-0.012, 0.04, 1])
    shot = intershot.open(intershot.run(path, tmp_path / "s.zarr", client=client).store)
    figure, (top, middle, bottom) = figures.subplots(3, sharex=True)
    shot.intershot.plot.scalogram("0101", band=(2e4, 1e5), ax=bottom)
    shot.intershot.plot.traces(show="image", ax=middle)
    shot.intershot.plot.traces("0101", ax=top)
    figure.canvas.draw()
    assert top.get_ylabel() == "δT/T (%)"
    x, y = top.lines[0].get_data()
    assert np.nanmax(np.diff(x)) < 1e-3
    assert np.isnan(x).sum() == 1
    assert np.isnan(y[x < 0.007]).all()
    assert np.nanmin(top.lines[1].get_ydata()) == pytest.approx(-100, abs=5)
    for ax in (middle, bottom):
        blank = np.ma.getmaskarray(ax.images[0].get_array()).all(axis=0)
        times = np.linspace(*ax.get_xlim(), len(blank))
        assert blank[(times > 0.029) & (times < 0.067)].all()
        assert not blank[(times > 0.069) & (times < 0.107)].any()
    top.set_xlim(0.04, 0.0401)
    figure.savefig(picture := io.BytesIO(), format="png")
    assert Image.open(picture).size == (640, 480)


def test_the_memory_does_not_grow_with_the_signal(monkeypatch, accessor):
    monkeypatch.setattr("intershot._physics.envelope._BLOCK_VALUES", 50_000)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0})
    tracemalloc.start()
    try:
        accessor.traces()
        assert tracemalloc.get_traced_memory()[1] < 5 * N * 8 / 4
    finally:
        tracemalloc.stop()


def test_dead_channels_draw_and_bad_arguments_are_refused(accessor, figures, monkeypatch):
    signal = np.array([np.zeros(3000), np.full(3000, np.nan), np.arange(3000) % 7])
    plot = shot_of(signal).intershot.plot
    for channels in ("c0", "c1", ["c0", "c1"], None):
        for show in ("curves", "image"):
            plot.traces(channels, show=show).figure.canvas.draw()
    with pytest.raises(intershot.InputError, match="show must be among curves, image"):
        plot.traces(show="phase")
    monkeypatch.setattr("intershot._physics.traces._MAX_VALUES", 10**6)
    with pytest.raises(intershot.InputError, match="500,000 bins, and 200,000 fit"):
        accessor.traces(step=1e-9)
