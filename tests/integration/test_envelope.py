"""The envelope has the extremes of the very samples, however they are cut into blocks."""

import numpy as np
import pytest
from scipy.signal import butter, sosfiltfilt

import intershot
from intershot._physics import envelope as module
from intershot._physics.envelope import envelope
from intershot._reader.origin import view_of
from support.inputs import FS, ecei_counts, write_kstar


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(module, "_BLOCK_VALUES", 7001)


@pytest.mark.parametrize("band", [None, (20e3, 40e3), (None, 30e3)])
@pytest.mark.parametrize("n_bins", [2, 300, 30_000])
def test_the_bins_hold_the_extremes_and_the_mean(band, n_bins):
    signal = np.random.default_rng(0).standard_normal((3, 40_000))
    view = view_of(intershot.analyse(signal, FS)).narrowed((0.01, 0.07), band)
    if band:
        kind = (band, "bandpass") if band[0] else (band[1], "lowpass")
        signal = sosfiltfilt(butter(4, *kind, fs=FS, output="sos"), signal)
    bins, found = signal[:, 5000:35_000].reshape(3, n_bins, -1), envelope(view, n_bins)
    for values, reduce in [(found.minimum, np.min), (found.maximum, np.max), (found.mean, np.mean)]:
        np.testing.assert_allclose(values, reduce(bins, axis=2), atol=1e-5)
    edges = np.linspace(0.01, 0.07, n_bins + 1)
    np.testing.assert_allclose(found.limits, np.c_[edges[:-1], edges[1:]])


def test_no_flag_hides_a_sample_but_the_users_own():
    signal = np.random.default_rng(0).standard_normal((3, 20_000))
    signal[0], signal[0, 15_000] = 0, 7
    signal[1, 100], signal[1, 200], signal[1, 5000:10_000] = np.inf, -9, np.nan
    shot = intershot.analyse(signal, FS, settings={"source.bad_channels": ["2"]})
    found = envelope(view_of(shot), 4)
    assert found.maximum[0].tolist() == [0, 0, 0, 7]
    assert found.minimum[1, 0] == -9
    assert np.isfinite(found.maximum[1]).tolist() == [True, False, True, True]
    assert found.is_masked[1].tolist() == [True, True, False, False]
    assert np.isnan(found.maximum[2]).all()


def test_a_zoom_keeps_the_level_of_a_calibrated_signal(client, tmp_path):
    counts = ecei_counts(3, 40_000)
    counts[:2, 30_000:] += 500
    counts[2] = np.minimum(counts[2], np.median(counts[2]))
    path = write_kstar(tmp_path / "in.h5", counts, TriggerTime=[-0.012, 0.08, 1])
    shot = intershot.open(intershot.run(path, tmp_path / "s.zarr", client=client).store)
    view = view_of(shot).narrowed((0.028, 0.068), channels="0101-0102")
    whole, zoom = envelope(view, 20_000), envelope(view, 20_000, (0.058, 0.068))
    np.testing.assert_allclose(zoom.mean, whole.mean[:, 15_000:], atol=1e-9)
    np.testing.assert_allclose(whole.mean.mean(axis=1), 0, atol=1e-4)
    assert (zoom.mean.mean(axis=1) > 0.01).all()

    # The third channel is clipped throughout, and has a level only when it is asked for alone.
    assert np.isnan(envelope(view.narrowed(channels="0101-0103"), 1).mean[2]).all()
    clipped = envelope(view.narrowed(channels="0103"), 1)
    assert (clipped.is_masked.item(), clipped.mean.item()) == (True, pytest.approx(0, abs=1e-4))
