"""A real measurement through the command line: ASDEX Upgrade shot 25091, from the FLAP project."""

import json

import numpy as np
import pytest
import xarray as xr

from support.processes import submit
from support.reference import assert_store_accurate

DEAD = ["ECE17", "ECE32", "ECE34", "ECE35", "ECE36", "ECE37", "ECE38"]
# SciPy's coherence, cross-phase and cross-power with ECE60, at the core mode's frequency.
KNOWN = {
    "ECE59": (0.99977, -0.03746, 1157.98),
    "ECE55": (0.99828, -0.10177, 557.494),
    "ECE50": (0.97580, -0.70461, 59.3836),
}


def test_the_known_answers(public_data, tmp_path):
    path = public_data("data/aug_25091_ece.nc")
    result = submit("run", path, "-o", tmp_path / "aug.zarr", "--set", "stft.nfft=256", "--report")
    assert result.returncode == 0, result.stderr
    store = xr.open_zarr(tmp_path / "aug.zarr").load()
    assert store.attrs["sample_rate"] == 31_250
    assert store.n_segments.values.tolist() == [12]

    mode = store.isel(time=0, frequency=19).set_xindex(["ref", "cmp"])
    assert mode.frequency == pytest.approx(2319.3, abs=0.05)
    for channel, (coherence, phase, power) in KNOWN.items():
        pair = mode.sel(ref="ECE60", cmp=channel)
        assert pair.coherence == pytest.approx(coherence, abs=2e-4)
        assert pair.cross_phase == pytest.approx(phase, abs=1e-3)
        assert pair.cross_power == pytest.approx(power, rel=2e-4)

    flags = dict(zip(store.channel.values, store.channel_flags.values[0], strict=True))
    assert {name: flag for name, flag in flags.items() if flag} == dict.fromkeys(DEAD, 1)
    is_dead = np.isin(store.ref.values.tolist(), DEAD) | np.isin(store.cmp.values.tolist(), DEAD)
    for name in ("cross_power", "coherence", "cross_phase", "cross_correlation"):
        assert (np.isnan(store[name].values[0]) == is_dead[:, None]).all()
    signal = xr.load_dataset(path, engine="h5netcdf").signal.values
    assert_store_accurate(store, 0, signal, 31_250, np.flatnonzero(~is_dead)[::7], nfft=256)

    core = json.loads((tmp_path / "aug.report.json").read_text())["modes"][0]
    assert core["frequency_end_hz"] == pytest.approx(2319.3, abs=61)  # half a bin
    assert core["R"] < 1.82
    assert core["k_z_rad_per_m"] is None  # the channels lie on one horizontal line
