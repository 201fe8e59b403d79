"""The samples, times, calibration and positions that are read from a KSTAR file."""

import h5py
import numpy as np
import pytest

import intershot
from support.inputs import ecei_counts, ecei_names, read_source, write_kstar

COUNTS = ecei_counts(16, 26_000)


@pytest.mark.parametrize(
    ("changes", "settings", "dark"),
    [
        ({}, {"chunk_size": 1000, "time_range": [0.01, 0.02]}, np.s_[500:5500]),
        ({"TriggerTime": [0.0, 10.0]}, {}, np.s_[-5000:]),
        ({}, {"dark_window": [-0.012, -0.010]}, np.s_[:1000]),
    ],
)
def test_the_dark_window_is_found_wherever_it_lies(tmp_path, changes, settings, dark):
    diagnostic, _, _ = read_source(write_kstar(tmp_path / "in.h5", COUNTS, **changes), **settings)
    np.testing.assert_allclose(
        diagnostic.calibration.dark_noise, COUNTS[:, dark].std(axis=1) * 1e-4
    )


def test_samples_are_right_wherever_hdf5_keeps_them(tmp_path):
    plain, path = write_kstar(tmp_path / "plain.h5", COUNTS[:5]), tmp_path / "odd.h5"
    narrow = h5py.h5t.STD_I16LE.copy()
    narrow.set_precision(15)
    narrow.set_offset(1)
    with h5py.File(plain) as other, h5py.File(path, "w", userblock_size=1024) as file:
        file.create_group("ECEI").attrs.update(other["ECEI"].attrs)
        names = [f"ECEI/ECEI_{name}/Voltage" for name in ecei_names(5)]
        file[names[0]] = COUNTS[0]
        file[names[1]] = h5py.ExternalLink(plain, names[1])
        file.create_dataset(names[2], data=COUNTS[2], external=[(tmp_path / "raw", 0, 52_000)])
        file.create_dataset(names[3], data=COUNTS[3], dtype=h5py.Datatype(narrow))
        file.create_dataset(names[4], COUNTS[4].shape, np.int16, fillvalue=7)
    expected = np.vstack([COUNTS[:4], np.full_like(COUNTS[4], 7)])
    np.testing.assert_array_equal(read_source(path)[2], expected)


@pytest.mark.parametrize(
    ("trigger", "starts", "lengths"),
    [
        ([-0.012, 0.01], [-0.012, 0.008, 0.028], [10_000, 10_000, 6000]),
        (
            [-0.012, 0.024, 9],
            [-0.012, 0.008, 0.036, 0.056, 0.084],
            [10_000, 2000, 10_000, 2000, 2000],
        ),
        ([-0.012, 1, 0.002, 3, 1, 4], [-0.012, 3, 3.02], [7000, 10_000, 9000]),
    ],
)
def test_no_chunk_spans_a_gap_in_time(tmp_path, trigger, starts, lengths):
    _, spans, samples = read_source(write_kstar(tmp_path / "in.h5", COUNTS, TriggerTime=trigger))
    np.testing.assert_allclose([span.t_start for span in spans], starts)
    assert [span.n_samples for span in spans] == lengths
    np.testing.assert_array_equal(samples, COUNTS)


def test_positions_of_shot_22289s_settings(tmp_path):
    """The expected values were computed by fluctana."""
    diagnostic, _, _ = read_source(write_kstar(tmp_path / "in.h5", np.ones((192, 600), np.int16)))
    np.testing.assert_allclose(diagnostic.positions[:, 0], [2.1994257, -0.200424], atol=1e-6)
    np.testing.assert_allclose(diagnostic.positions[:, -1], [2.0426793, 0.2071325], atol=1e-6)
    assert "set source.shot" in diagnostic.notes[0]


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"SampleRate": None}, {}, "no usable SampleRate"),
        ({"SampleRate": 500e3}, {}, r"it gives 5e\+08 Hz"),
        ({"TriggerTime": None}, {}, "TriggerTime"),
        ({"TriggerTime": [0, 0, 1]}, {}, "TriggerTime"),
        ({"TriggerTime": [0, 1, 0.01, 0.005, 1, 2]}, {}, "follow one another"),
        ({}, {"dark_window": [-2, -1]}, "dark window"),
        ({}, {"channels": ["HT0101"]}, "HT0101"),
    ],
)
def test_unusable_metadata_is_refused(tmp_path, changes, settings, message):
    with pytest.raises(intershot.InputError, match=message):
        read_source(write_kstar(tmp_path / "in.h5", COUNTS, **changes), **settings)


def test_channels_of_different_lengths_are_refused(tmp_path):
    with pytest.raises(intershot.InputError, match="differ in length"):
        read_source(write_kstar(tmp_path / "in.h5", [COUNTS[0], COUNTS[1, :-1]]))
