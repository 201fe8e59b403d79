"""The scalogram gives back the amplitude, the frequency and the time that were put in."""

import numpy as np
import pytest
from scipy.io import loadmat

import intershot
from support.inputs import FS

TIME = np.arange(20_000) / FS


def accessor_of(signal):
    return intershot.analyse({"a": signal, "b": signal}, FS).intershot


@pytest.mark.parametrize(
    ("hertz", "n_cycles"), [(700, 6), (5e3, 4), (31e3, 6), (90e3, 20), (195e3, 6)]
)
def test_a_steady_wave_gives_its_amplitude(hertz, n_cycles):
    accessor = accessor_of(1000 + 3 * np.cos(2 * np.pi * hertz * TIME + 1))
    options = {"time": (0.015, 0.025), "n_cycles": n_cycles}
    np.testing.assert_allclose(accessor.scalogram("a", band=hertz, **options), 3, rtol=0.01)
    profile = accessor.scalogram("a", band=(hertz / 1.9, 2 * hertz), **options).mean("time")
    assert profile.max() == pytest.approx(3, rel=0.025)
    assert profile.idxmax() == pytest.approx(hertz, rel=0.04)


def test_a_fast_wave_leaves_no_trace_at_low_frequencies():
    accessor = accessor_of(np.cos(2 * np.pi * 81e3 * TIME))
    assert accessor.scalogram("a", time=(0.019, 0.021), band=(300, 20e3)).max() < 1e-3


def test_a_burst_is_found_with_its_time_frequency_and_amplitude():
    hertz, moment, length = 60e3, 0.01234, 1e-4
    burst = np.exp(-(((TIME - moment) / length) ** 2) / 2) * np.cos(2 * np.pi * hertz * TIME)
    noise = np.random.default_rng(0).normal(0, 0.005, len(TIME))
    found = accessor_of(2 * burst + noise).scalogram("a", band=(20e3, 150e3))
    peak = found[found.argmax(...)]
    assert peak.time == pytest.approx(moment, abs=length / 10)
    assert peak.frequency == pytest.approx(hertz, rel=0.03)
    # The convolution of two Gaussians is lower than the burst.
    assert peak == pytest.approx(2 * length / np.hypot(length, 6 / (2 * np.pi * hertz)), rel=0.02)
    assert (found.dims, found.name, found.n_cycles) == (("time", "frequency"), "amplitude", 6)


def test_a_spike_is_centred_on_its_sample():
    found = accessor_of(1.0 * (np.arange(len(TIME)) == 10_000)).scalogram("a", time=(0.019, 0.021))
    found = found.sel(frequency=slice(5e3, None))
    centres = (found * found.time).sum("time") / found.sum("time")
    np.testing.assert_allclose(centres, 0.02, atol=0.55 / FS)


def test_the_cone_holds_what_the_ends_and_missing_samples_spoil(figures):
    signal = np.cos(2 * np.pi * 10e3 * TIME) + 30 * TIME
    signal[12_000:12_500] = np.nan
    accessor = accessor_of(signal)
    found = accessor.scalogram("a", band=10e3)[:, 0]
    assert np.isnan(found).values.tolist() == np.isnan(signal).tolist()
    is_inside = found.cone_of_influence > 10e3
    # Each of the four edges reaches the square root of two deviations of the wavelet.
    assert is_inside.sum() - 500 == pytest.approx(4 * 2**0.5 * 6 / (2 * np.pi * 10e3) * FS, abs=4)
    assert abs(found[~is_inside] - 1).max() < 0.11 < 0.4 < abs(found[is_inside] - 1).max()

    # The ends of a selection are no edges, since the samples beyond them are used.
    part = accessor.scalogram("a", time=(0.005, 0.006), band=10e3)[:, 0]
    np.testing.assert_allclose(part, found[2500:3000], atol=1e-4)
    assert (part.cone_of_influence < 10e3).all()

    (cone,) = accessor.plot.scalogram("a", band=(2e3, 50e3)).collections
    points = [(1e-4, 10), (2e-4, 10), (5e-4, 2.2), (0.01, 2.2), (0.0239, 10)]
    assert cone.get_paths()[0].contains_points(points).tolist() == [1, 0, 1, 0, 1]


def test_the_figure_has_the_burst_where_it_is(figures):
    burst = np.exp(-(((TIME - 0.03) / 2e-5) ** 2) / 2) * np.cos(2 * np.pi * 120e3 * TIME)
    figure, ax = figures.subplots(figsize=(3, 2))
    accessor_of(burst).plot.scalogram("a", ax=ax, colorbar=False)
    figure.canvas.draw()
    pixels = ax.images[0].get_array()
    row, column = np.unravel_index(pixels.argmax(), pixels.shape)
    share = (np.array([column, row]) + 0.5) / pixels.shape[::-1]
    time, kilohertz = (ax.transAxes - ax.transData).transform(share)
    assert (time, kilohertz) == (pytest.approx(0.03, abs=2e-4), pytest.approx(120, rel=0.07))
    assert pixels.max() == ax.images[0].get_clim()[1]
    assert figure.axes == [ax]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_cycles": 1}, "n_cycles must be from 4"),
        ({"n_cycles": "six"}, "n_cycles must be from 4"),
        ({"band": (210e3, 240e3)}, "reaches from 25 to 200000 Hz"),
        ({"n_cycles": 100, "band": (1e3, None)}, "limit is 50,000,000 values"),
        ({"time": (3, 4)}, "No finished chunk"),
    ],
)
def test_what_cannot_be_done_is_refused_before_anything_is_read(options, message, monkeypatch):
    accessor = accessor_of(np.cos(1e5 * TIME))
    monkeypatch.delattr("intershot._physics.scalogram.read_signal")
    with pytest.raises(intershot.InputError, match=message):
        accessor.scalogram("a", **options)


def test_a_real_chirp_falls(public_data):
    """A spectrogram of these soft X-rays has 98 kHz at 0.6373 s and 78 kHz at 0.6387 s."""
    content = loadmat(public_data("data/aug_30951_sxr.mat"))
    signals = {str(row): content["sxr"][:, row] for row in (18, 20, 33, 266)}
    accessor = intershot.analyse(signals | {"time": content["t"][:, 0]}).intershot
    each = [accessor.scalogram(name, band=(65e3, 120e3), n_cycles=30) for name in signals]
    power = sum((it / it.mean()).drop_vars("ref") ** 2 for it in each)
    ridge = power.sel(time=[0.6374, 0.638, 0.6387], method="nearest").idxmax("frequency").values
    assert ridge[0] > ridge[1] > ridge[2]
    assert ridge[[0, 2]] == pytest.approx([98e3, 78e3], rel=0.06)
