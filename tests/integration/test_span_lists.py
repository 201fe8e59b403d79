"""Averages and maps over a list of spans use just the segments that lie within the spans."""

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import scipy.stats

import intershot
from intershot import InputError
from intershot._reader.shot import Shot

RATE, N_SAMPLES = 1e5, 60_000
QUICK = {"analysis.statistics": []}
# The second span crosses a chunk's edge, and the third is too short for a segment of 128.
SAMPLES = np.array([(1003, 1700), (9800, 10_333), (20_000, 20_100), (41_111, 43_000)])
SPANS = SAMPLES / RATE


def analyse(signal, settings=None):
    count = len(signal)
    places = {"R": np.full(count, 2.0), "z": 0.02 * np.arange(count), "phi": 0.3 * np.arange(count)}
    return intershot.analyse({"signal": signal} | places, RATE, QUICK | (settings or {}))


@pytest.fixture(scope="module")
def signal():
    """Make noise that reaches each channel one sample after the one before, and their own."""
    noise = np.random.default_rng(0).standard_normal((4, N_SAMPLES))
    return np.array([np.roll(noise[3], delay) + 0.5 * noise[delay] for delay in range(3)])


@pytest.fixture(scope="module")
def shot(signal):
    return analyse(signal).intershot


def welch(x, y, samples, nfft):
    """Return SciPy's cross-spectrum over the spans, and the number of segments in each."""
    parts = [slice(*it) for it in samples if it[1] - it[0] >= nfft]
    counts = [(it.stop - it.start - nfft) // (nfft // 2) + 1 for it in parts]
    spectra = [scipy.signal.csd(y[it], x[it], RATE, nperseg=nfft)[1] for it in parts]
    return np.average(spectra, axis=0, weights=counts), np.array(counts)


def test_the_average_is_scipys_over_exactly_the_spans(shot, signal):
    mean = shot.average("0", "1", time=SPANS, nfft=128)
    cross, counts = welch(*signal[:2], SAMPLES, 128)
    np.testing.assert_allclose(mean.cross_power * np.exp(1j * mean.cross_phase), cross, 1e-9)
    np.testing.assert_allclose(mean.cmp_power, welch(*signal[[1, 1]], SAMPLES, 128)[0].real, 1e-9)
    assert mean.n_segments == counts.sum()
    # Hann windows that overlap by half have a squared correlation of 1 / 36.
    assert mean.n_independent == pytest.approx(
        counts.sum() ** 2 / np.sum(counts + (counts - 1) / 18)
    )
    assert (mean.n_spans, mean.n_too_short, mean.nfft) == (3, 1, 128)
    assert (mean.spans_s, mean.too_short_s) == pytest.approx((0.03119, 0.001))


def test_segments_longer_than_a_chunk_are_joined_across_chunks(shot, signal):
    samples = [(500, 25_600), (26_000, 59_000)]
    mean = shot.average("0", "2", time=np.divide(samples, RATE), nfft=22_000)
    np.testing.assert_allclose(mean.cross_power, abs(welch(*signal[::2], samples, 22_000)[0]), 1e-8)


@pytest.mark.parametrize(
    "form",
    [
        lambda spans: [tuple(it) for it in spans],
        lambda spans: spans.tolist()[::-1],
        lambda spans: [slice(*it) for it in spans],
        lambda spans: zip(*spans.T, strict=True),
        pd.DataFrame,
        lambda spans: [*spans, *spans, (0.42, 0.425), (-2, -1)],
        lambda spans: [*spans[:3], (spans[3, 0], 0.425), (0.42, spans[3, 1])],
    ],
)
def test_any_form_and_order_of_spans_gives_the_same_and_overlaps_count_once(shot, form):
    expected = shot.average("0", "1", time=SPANS, nfft=64)
    assert shot.average("0", "1", time=form(SPANS), nfft=64).identical(expected)


def test_two_numbers_are_still_one_span_of_whole_chunks(shot):
    expected = shot.average("0", "1", time=(0.12, 0.38))
    assert (expected.t_start, expected.t_end) == pytest.approx((0.1, 0.4))
    for time in ([0.12, 0.38], np.array([0.12, 0.38]), slice(0.12, 0.38)):
        assert shot.average("0", "1", time=time).identical(expected)
    listed = shot.average("0", "1", time=[(0.12, None)])
    exact = shot.average("0", "1", time=(0.12, None), nfft=512)
    np.testing.assert_allclose(listed.coherence, exact.coherence, 1e-9)


@pytest.mark.parametrize(("length", "nfft"), [(62, 56), (64, 64), (500, 448), (2000, 512)])
def test_without_nfft_the_segments_are_shortened_to_fit(shot, length, nfft):
    starts = 2500 * np.arange(20)
    spans = [*np.column_stack([starts, starts + length]) / RATE, (0.59, 0.5901)]
    mean = shot.average("0", "1", time=spans)
    assert (mean.nfft, mean.n_spans, mean.n_too_short) == (nfft, 20, 1)


@pytest.mark.parametrize("length", [32, 80])
def test_noise_passes_the_significance_level_as_often_as_it_should(length):
    shot = analyse(np.random.default_rng(2).standard_normal((2, N_SAMPLES))).intershot
    passed = []
    for offset in range(0, 6000, 100):
        starts = offset + 6000 * np.arange(10)
        mean = shot.average("0", "1", time=np.c_[starts, starts + length] / RATE, nfft=32)
        passed.extend((mean.coherence > mean.significance_level)[2:-1].values)
    assert np.mean(passed) == pytest.approx(0.05, abs=0.02)
    assert (mean.n_independent == 10) == (length == 32)


def test_a_masked_chunk_counts_for_neither_the_mean_nor_its_errors(signal):
    broken = signal.copy()
    broken[1, 45_000] = np.nan
    shot = analyse(broken).intershot
    found = shot.coherence_map("0", time=SPANS, nfft=64)
    for channel, spans in (("1", SPANS[:3]), ("2", SPANS)):
        expected = analyse(signal).intershot.coherence_map("0", time=spans, nfft=64)
        for name in ("coherence", "noise_level"):
            assert found[name].loc[channel] == pytest.approx(expected[name].loc[channel].item())


def test_every_average_and_map_sees_only_what_is_in_the_spans(signal):
    starts = 300 * np.arange(200)
    is_inside = np.arange(N_SAMPLES) % 300 < 100
    # Outside the spans, the signal is ten times as large and travels the other way.
    shot = analyse(np.where(is_inside, signal, 10 * signal[::-1])).intershot
    given = {"time": np.c_[starts, starts + 100] / RATE}
    band = {"band": (10e3, 30e3)}
    assert shot.rms_map(**given).values == pytest.approx(np.sqrt(1.25), rel=0.03)
    assert shot.coherence_map(**given, **band).coherence.values == pytest.approx(0.8, abs=0.02)
    assert shot.phase_velocity(**given, **band).velocity.values == pytest.approx(2e3, rel=0.03)
    assert shot.correlation("0", **given).loc["2"].idxmax() == pytest.approx(-2 / RATE)
    spectrum = shot.wavenumber_spectrum(**given, **band)
    ratios = spectrum.mean_wavenumber / (2 * np.pi * spectrum.frequency / 2e3)
    assert ratios.mean() == pytest.approx(1, abs=0.05)
    level = shot.bicoherence("0", **given).significance_level
    assert level == pytest.approx(1 - 0.05 ** (1 / 199))
    moments = shot.moments(**given)
    np.testing.assert_allclose(moments.deviation, signal[:, is_inside].std(axis=1))
    np.testing.assert_allclose(moments.skewness, scipy.stats.skew(signal[:, is_inside], axis=1))


def test_moments_filter_the_whole_signal_and_not_each_span(shot, signal):
    sections = scipy.signal.butter(4, [1e3, 5e3], "bandpass", fs=RATE, output="sos")
    passed = scipy.signal.sosfiltfilt(sections, signal)
    expected = np.hstack([passed[:, slice(*it)] for it in SAMPLES]).std(axis=1)
    np.testing.assert_allclose(shot.moments(time=SPANS, band=(1e3, 5e3)).deviation, expected, 1e-5)


def test_the_mode_number_is_that_within_the_spans():
    time, phi = np.arange(N_SAMPLES) / RATE, np.deg2rad([0, 20, 67, 97, 137, 200])
    n = np.where(time % 0.01 < 0.002, 3, -1)
    signal = np.cos(2 * np.pi * 9e3 * time - n * phi[:, None])
    signal += np.random.default_rng(0).standard_normal(signal.shape)
    shot = intershot.analyse({"signal": signal, "phi": phi}, RATE, QUICK).intershot
    spans = shot.event_windows(0.01 * np.arange(60), (0, 0.002))
    assert shot.mode_number(time=spans, band=(8e3, 10e3)).n == 3
    assert shot.mode_number(band=(8e3, 10e3)).n == -1


@pytest.mark.parametrize(
    ("method", "options"), [("rms_map", {}), ("moments", {"band": (2e4, 4e4)})]
)
def test_thousands_of_spans_read_each_chunk_once(shot, monkeypatch, method, options):
    read, chunks_read = Shot.read, []

    def counting(self, name, chunks, rows):
        chunks_read.extend(chunks.tolist())
        return read(self, name, chunks, rows)

    monkeypatch.setattr(Shot, "read", counting)
    starts = 23 * np.arange(2600)
    assert getattr(shot, method)(time=np.c_[starts, starts + 16] / RATE, **options).n_spans == 2600
    assert chunks_read == list(range(6))


def test_a_part_of_the_dataset_keeps_only_its_own_samples(signal):
    part = analyse(signal).isel(time=[0, 4]).intershot
    found = part.average("0", "1", time=SPANS, nfft=128)
    cross, _ = welch(*signal[:2], [SAMPLES[0], (9800, 10_000), SAMPLES[3]], 128)
    np.testing.assert_allclose(found.cross_power, abs(cross), 1e-9)


def test_spans_that_are_too_short_are_told_of(shot):
    with pytest.warns(UserWarning, match="3 of the 4 spans, with 41 % of their time, are shorter"):
        shot.rms_map(time=SPANS, nfft=700)
    with pytest.warns(UserWarning, match="only 16 samples, whose bins are 6250 Hz apart"):
        shot.rms_map(time=[(0.1, 0.10016), (0.2, 0.20016)], band=(1e3, 3e3))
    with pytest.warns(UserWarning, match="Was it meant in ms"):
        shot.rms_map(time=[(0, 200), (300, 400)])


@pytest.mark.parametrize(
    ("time", "nfft", "message"),
    [
        (SPANS, 4096, "at most 1889 samples, and do not hold two segments of 4096"),
        ([(0.1, 0.10004), (0.2, 0.20004)], None, "With 4 samples in a row"),
        ([], None, "empty list"),
        (np.empty((0, 2)), None, "empty list"),
        (SPANS.T, None, r"shape \(n, 2\)"),
        ([(0.1, 0.2), 0.3], None, "Span 1 of time is 0.3"),
        ([(0.1, 0.2), (0.4, 0.3)], None, "Span 1 of time must be .* the lower first"),
        ([[(0.1, 0.2), 0.3]], None, "Span 0 of time must be"),
        ([(0.1, np.nan)], None, "Span 0 of time must be"),
        ([(0.1, 0.1), (0.2, 0.2)], None, "No span holds a sample"),
        ([(1, 2), (3, 4)], None, "No finished chunk lies between 1 and 4 s"),
    ],
)
def test_a_bad_list_is_refused(shot, time, nfft, message):
    with pytest.raises(InputError, match=message):
        shot.average("0", "1", time=time, nfft=nfft)


@pytest.mark.parametrize(
    "method",
    ["sel", "health", "spectrogram", "band_rms", "images", "modes", "mode_number_spectrogram"],
)
def test_a_result_against_time_refuses_a_list(shot, method):
    with pytest.raises(InputError, match="Only averages and maps take a list of spans"):
        getattr(shot, method)(time=SPANS)
