"""The physics that goes into the synthetic shot comes out of the main job, signs included."""

import json

import h5py
import numpy as np
import pytest
import xarray as xr

import intershot
from intershot.pipelines.tools.synth.files import write_shot
from support.inputs import read_source

# These are the chunks without the island, and those in which it has its full strength.
QUIET, ISLAND = [2, 9, 10, 11, 12], [4, 5, 6, 7]


@pytest.fixture(scope="module")
def folder(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthetic")
    write_shot(folder / "shot.h5", 0.3, seed=4)
    settings = {"analysis.pairs": "neighbours"}
    intershot.run(folder / "shot.h5", folder / "out.zarr", settings=settings, client=client)
    return folder


@pytest.fixture(scope="module")
def truth(folder):
    with h5py.File(folder / "shot.h5") as file:
        return json.loads(file["ECEI"].attrs["Synthetic"])


@pytest.fixture(scope="module")
def store(folder):
    return xr.open_zarr(folder / "out.zarr", chunks=None).set_xindex(["ref", "cmp"]).load()


def spectrum(store, ref, cmp, chunks):
    """Return a pair's complex cross-spectrum, averaged over these chunks."""
    pair = store.sel(ref=ref, cmp=cmp).isel(time=chunks)
    return (pair.cross_power * np.exp(1j * pair.cross_phase)).mean("time")


def vertical_pairs(store, column):
    """Yield neighbours in the middle of a column, with the second's height above the first."""
    for row in range(6, 17):
        ref, cmp = f"GT{row:02d}{column:02d}", f"GT{row + 1:02d}{column:02d}"
        yield ref, cmp, float(store.z.sel(channel=cmp) - store.z.sel(channel=ref))


def test_the_modes_frequency_and_amplitude(store, truth):
    power = store.auto_power.sel(channel="GT1203", frequency=slice(7e3, 17e3))[ISLAND].mean("time")
    centroid = (power * power.frequency).sum() / power.sum()
    assert centroid == pytest.approx(truth["mode_frequency_hz"], abs=20)
    amplitude = np.sqrt(2 * power.sum() * store.frequency[1])
    assert amplitude == pytest.approx(truth["mode_amplitude"], rel=0.05)


def test_the_mode_comes_and_goes(store, truth):
    power = store.auto_power.sel(channel="GT1203").sel(
        frequency=truth["mode_frequency_hz"], method="nearest"
    )
    assert (np.flatnonzero(power[2:] > 1e-7) + 2).tolist() == [3, 4, 5, 6, 7, 8, 13, 14]


def test_the_modes_wavenumber(store, truth):
    at_mode = {"frequency": truth["mode_frequency_hz"], "method": "nearest"}
    wavenumbers = [
        np.angle(spectrum(store, ref, cmp, ISLAND).sel(**at_mode)) / rise
        for ref, cmp, rise in vertical_pairs(store, 3)
    ]
    assert np.mean(wavenumbers) == pytest.approx(truth["mode_k_z_rad_per_m"], rel=0.01)


def test_the_phase_flips_across_the_island(store, truth):
    at_mode = {"frequency": truth["mode_frequency_hz"], "method": "nearest"}
    steps = [
        spectrum(store, f"GT120{h}", f"GT120{h + 1}", ISLAND).sel(**at_mode) for h in range(2, 7)
    ]
    np.testing.assert_allclose(np.abs(np.angle(steps)), [0, 0, np.pi, 0, 0], atol=0.1)


def test_the_turbulences_velocity_from_phase_and_from_lag(store, truth):
    velocities, delays = [], []
    for ref, cmp, rise in vertical_pairs(store, 5):
        band = spectrum(store, ref, cmp, QUIET).sel(frequency=slice(45e3, 95e3))
        velocities.append(2 * np.pi * rise * band.frequency.sum() / np.angle(band).sum())
        correlation = store.cross_correlation.sel(ref=ref, cmp=cmp)[QUIET].mean("time")
        delays.append(-correlation.idxmax("lag") - rise / truth["turbulence_velocity_m_per_s"])
    assert np.mean(velocities) == pytest.approx(truth["turbulence_velocity_m_per_s"], rel=0.01)
    assert np.abs(delays).max() < 1.1e-6  # This is about half a sample.


def test_the_faulty_channels_and_no_others_are_flagged(folder, store, truth):
    dead, weak, clipped, noisy = (
        truth[f"{kind}_channel"] for kind in ("dead", "weak", "clipped", "noisy")
    )
    assert intershot.status(folder / "out.zarr").flagged_channels == {
        "flat": (dead,),
        "low_signal": (dead, weak, noisy),
        "saturated": (dead,),
        "clipped": (clipped,),
    }
    assert (store.channel_flags[0] & 4).all(), "every channel is low in the dark"


def test_the_seed_decides_the_samples_whatever_the_length_or_format(folder, tmp_path):
    longer = read_source(folder / "shot.h5", time_range=[-0.02, 0.0112])[2]
    for name, seed in (("same.bp", 4), ("other.h5", 5)):
        write_shot(tmp_path / name, 0.0312, seed)
    np.testing.assert_array_equal(read_source(tmp_path / "same.bp")[2], longer * 1e-4)
    assert np.mean(read_source(tmp_path / "other.h5")[2] == longer) < 0.01
