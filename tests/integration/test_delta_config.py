"""A configuration in Delta's form gives the results that its settings stand for."""

from functools import partial

import matplotlib.image
import numpy as np
import pytest
import scipy.signal
import xarray as xr

import intershot
from intershot.pipelines.config.loading import load_config
from support.delta_config import (
    BANDPASS,
    DATAMAN,
    DELTA,
    FILE,
    RECTANGLES,
    STFT,
    STREAM,
    write_delta_config,
)
from support.inputs import FS, ecei_counts, write_bp, write_kstar
from support.processes import submit, submit_here
from support.reference import assert_store_accurate
from support.results import assert_same_results, results_of

COUNTS = ecei_counts(16, 36_000)
OURS = {"source.max_chunks": 3, "source.dark_window": [-0.011, -0.003], "stft.nfft": 256}


@pytest.fixture
def shot(tmp_path):
    return write_kstar(tmp_path / FILE, COUNTS)


@pytest.fixture
def delta(shot):
    return partial(write_delta_config, shot.parent)


def normalised(chunk):
    volts = COUNTS * 1e-4
    lit = volts[:, chunk * 10_000 :][:, :10_000] - np.median(volts[:, 500:4500], 1, keepdims=True)
    return lit / lit.mean(axis=1, keepdims=True) - 1


def test_it_runs_as_it_is_and_says_once_what_differs(delta, tmp_path):
    result = submit("run", "-c", delta(), "--set=cluster.workers=1", cwd="/")
    assert result.returncode == 0, result.stderr
    for phrase in ("Mongo storage becomes a Zarr store", "phase_locking", "mean of the angles"):
        assert result.stderr.count(phrase) == 1
    assert "contradicts" not in result.stderr
    store = xr.open_zarr(tmp_path / f"my results/{STREAM}.zarr", chunks=None)
    assert (store.sizes["time"], store.sizes["pair"]) == (3, 136)
    assert_store_accurate(store, 2, normalised(2), FS, pairs=range(0, 136, 15), nfft=256)


def test_band_pass_and_store_with_frames(delta, client, tmp_path):
    plot = {"time_range": [0.02, 0.02001], "plot_dir": "pictures"}
    steps = {"bandpass_fir": BANDPASS, "no_wavelet": {}, "plot": plot, "nostft": STFT}
    config = delta(preprocess=steps, analysis={"null": {}}, analysis_gpu=DELTA["analysis"])
    store = xr.open_zarr(intershot.run(config=config, client=client).store, chunks=None)
    sections = scipy.signal.butter(**BANDPASS)
    wanted = scipy.signal.sosfiltfilt(sections, normalised(1))
    np.testing.assert_allclose(store.preprocessed[1], wanted, 0, 1e-8)
    assert "coherence" not in store
    frames = [matplotlib.image.imread(path) for path in sorted(tmp_path.glob("pictures/*.png"))]
    assert len(frames) == 5
    assert (frames[0] != frames[4]).mean() > 0.02


@pytest.mark.parametrize(
    ("steps", "ours"),
    [
        ({}, {}),
        ({"stft": STFT | {"window": "rectwin"}}, {"stft.window": "boxcar"}),
        ({"stft": STFT | {"window": "hamm"}}, {"stft.window": "hamming"}),
        ({"stft": STFT | {"window": "kaiser"}}, {"stft.window": ["kaiser", 30]}),
        ({"stft": STFT | {"window": "HFT248D"}}, {"stft.window": "hft248d"}),
        (
            {"stft": STFT | {"detrend": False, "overlap": 0}},
            {"stft.detrend": "none", "stft.overlap": 0},
        ),
        ({"no_bandpass_fir": BANDPASS, "wavelet_off": {}}, {}),
        (
            {
                "bandpass_iir": {
                    "wp": [5e3, 2e4],
                    "ws": [4e3, 3e4],
                    "gpass": 2,
                    "gstop": 30,
                    "fs": FS,
                }
            },
            {
                "preprocess.iir": {
                    "passband": [5e3, 2e4],
                    "stopband": [4e3, 3e4],
                    "ripple_db": 2,
                    "attenuation_db": 30,
                }
            },
        ),
        (
            {
                "wavelet": {
                    "wavelet": "db5",
                    "method": "BayesShrink",
                    "wavelet_levels": 5,
                    "rescale_sigma": False,
                },
                "bandpass_fir": BANDPASS,
            },
            {
                "preprocess": {
                    "sequence": "wavelet,butterworth",
                    "wavelet": {"name": "db5", "levels": 5},
                    "butterworth": {"cutoff": [5e3, 9e3], "order": 5},
                }
            },
        ),
    ],
)
def test_its_steps_give_the_results_of_our_settings(delta, shot, steps, ours):
    found = results_of(shot, config=delta(preprocess=steps | {"stft": steps.get("stft", STFT)}))
    assert_same_results(found, results_of(shot, OURS | ours))


def test_the_flat_top_window_reads_a_lines_power_wherever_it_falls(tmp_path):
    """Heinzel, Ruediger and Schilling (2002) give HFT248D 0.0009 dB and 5.6512 bins."""
    frequencies = np.array([[40], [40.25], [40.5]]) * FS / 512
    lines = np.sin(2 * np.pi * frequencies * np.arange(10_000) / FS)
    np.savez(tmp_path / "in.npz", signal=lines, fs=FS)
    power = results_of(tmp_path / "in.npz", {"stft.window": "HFT248D"})["auto_power"][0]
    np.testing.assert_allclose(power.max(axis=1) * 5.6512 * FS / 512, 0.5, 3e-4)


def test_pair_rectangles_give_each_pair_once(delta, analyse, shot):
    tasks = {
        "coherence_cy": {"ref_channels": [1, 1, 1, 2], "cmp_channels": [1, 1, 2, 2]},
        "crossphase": {"ref_channels": [2, 8, 2, 8], "cmp_channels": [1, 8, 1, 8]},
        "no_crosspower": RECTANGLES,
    }
    store = analyse(shot, config=delta(analysis=tasks))
    pairs = [f"{a[2:]}-{b[2:]}" for a, b in zip(store.ref.values, store.cmp.values, strict=True)]
    assert " ".join(pairs) == (
        "0101-0101 0101-0102 0101-0201 0101-0202 0102-0102 0102-0201 0102-0202 0208-0108"
    )
    assert {name for name in store if "pair" in store[name].dims} == {"coherence", "cross_phase"}
    assert_store_accurate(store, 1, normalised(1), FS, nfft=256)


def test_the_input_is_the_command_lines_or_else_the_transports(delta, shot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    live = load_config(delta(transport_rx=DATAMAN, storage=None, storage_null={}))
    assert live.source.path == f"dataman://127.0.0.1:50001/{STREAM}"
    assert live.store.path == str(tmp_path / f"{STREAM}.zarr")
    assert "storage_null" in live.notes[-1]
    given = load_config(delta(transport_rx=DATAMAN), {"source.path": "other.h5"})
    assert (given.source.path, given.stream.parameters) == ("other.h5", {})

    config, wanted = delta(), results_of(shot, OURS)
    shot.unlink()
    copied = write_bp(tmp_path / f"{STREAM}.bp", COUNTS * 1e-4)
    assert load_config(config).source.path == str(copied)
    found = results_of(copied, config=config)
    np.testing.assert_allclose(found["coherence"][1:], wanted["coherence"][1:], atol=1)


def test_other_inputs_never_take_the_configurations_store(delta, shot, tmp_path):
    config, results = delta({"datasource": {"source_file": "$UNSET/x.h5"}}), tmp_path / "my results"
    other = load_config(config, {"source.path": "ECEI.022290.GR.h5"})
    assert other.store.path == str(results / "ECEI.022290.GR.zarr")
    (tmp_path / "day").mkdir()
    script = submit_here("watch", tmp_path / "day", "-c", config, "--batch", "--dry-run")
    assert f'store.path="{results}"' in script.stdout, script.stderr
    renamed = results_of(shot.rename(tmp_path / "mine.h5"), config=config)
    assert "optics of the configuration's, 22289" in renamed["notes"]


def test_a_shot_device_or_rate_that_contradicts_the_file_gets_a_warning(delta, shot):
    config = delta({"shotnr": 25259, "dev": "HT"}, preprocess={"stft": STFT | {"fs": 1e6}})
    found = results_of(shot, config=config)
    assert_same_results(found, results_of(shot, OURS))
    for named in ("shot 25259", "device HT", "the sample rate 1e+06 Hz"):
        assert f"names {named}, which contradicts the input" in found["notes"]
