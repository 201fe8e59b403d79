"""IDL's save files: synthetic ones, and a real one from ASDEX Upgrade."""

import os

import numpy as np
import pytest
from scipy.io import readsav

from intershot.pipelines.core.errors import InputError
from support.idl import write_sav
from support.inputs import correlated_noise, read_source

N, RATE = 1200, 500e3
TIME = 2 + np.arange(N) / RATE
SAMPLES = correlated_noise(2, N)
NAMES = np.array(["a", "b"])
COILS = [
    {"name": name, "data": row, "time": TIME} for name, row in zip(NAMES, SAMPLES, strict=True)
]
FORMS = {
    "arrays": {"data": SAMPLES, "time": TIME, "channels": NAMES, "comment": ""},
    "transposed": {"data": SAMPLES.T, "t_ms": TIME * 1e3, "names": NAMES},
    "a structure": {"shot": {"ece": {"te": SAMPLES, "names": NAMES}, "fs": RATE, "t0": 2.0}},
    "a variable for each channel": {"a": SAMPLES[0], "b": SAMPLES[1], "time": TIME},
    "a structure for each channel": {"coil": COILS},
    "a structure for each sample": {
        "rows": [{"time": t, "a": a, "b": b} for t, a, b in zip(TIME, *SAMPLES, strict=True)]
    },
}


def assert_right(result, samples=SAMPLES):
    diagnostic, spans, found = result
    assert (diagnostic.channels, diagnostic.sample_rate) == (("a", "b"), RATE)
    assert spans[0].t_start == 2
    np.testing.assert_array_equal(found, samples)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("compress", [False, True])
def test_a_form_gives_the_same_samples_and_times(tmp_path, form, compress):
    assert_right(read_source(write_sav(tmp_path / "shot.sav", FORMS[form], compress=compress)))


def test_settings_name_a_field_as_idl_does(tmp_path):
    counts = (1000 * SAMPLES).astype("i2")
    shot = {"raw": counts, "te": SAMPLES, "clock": TIME, "names": NAMES}
    path = write_sav(tmp_path / "shot.sav", {"shot": shot})
    with pytest.raises(InputError, match=r"source\.variable .*shot/raw.*shot/te"):
        read_source(path)
    result = read_source(path, variable="SHOT.RAW", time_variable="Shot.Clock")
    assert_right(result, counts)
    assert result[0].dtype == np.int16


@pytest.mark.parametrize("size", [30, 10_000])
def test_a_truncated_file_is_refused(tmp_path, size):
    os.truncate(path := write_sav(tmp_path / "shot.sav", FORMS["arrays"]), size)
    with pytest.raises(InputError, match="truncated"):
        read_source(path)


def test_the_real_coils_need_no_settings(public_data):
    saved = readsav(path := public_data("data/aug_23418_mirnov.sav"))
    diagnostic, spans, samples = read_source(path)
    assert diagnostic.channels == ("MHA-B31-14", "MHA-B31-01", "MHA-B31-12", "MHA-B31-13")
    assert (diagnostic.sample_rate, spans[0].t_start) == pytest.approx((2e6, 3.32), rel=1e-7)
    np.testing.assert_array_equal(samples, saved.data)
    np.testing.assert_array_equal([diagnostic.phi, diagnostic.theta], [saved.phi, saved.theta])
