"""Whole runs on a KSTAR file, and the slow check of every camera's positions."""

import json

import h5py
import numpy as np
import pytest

import intershot
from support.inputs import FS, ecei_counts, ecei_names, read_source, write_kstar
from support.reference import assert_store_accurate

COUNTS = ecei_counts(16, 26_000)


def test_results_are_scipys_on_the_normalised_signal(analyse, tmp_path):
    store = analyse(write_kstar(tmp_path / "ECEI.022289.GT.h5", COUNTS))
    volts = COUNTS * 1e-4
    dark = volts[:, 500:5500]
    np.testing.assert_allclose(store.dark_level, np.median(dark, axis=1))
    np.testing.assert_allclose(store.dark_noise, dark.std(axis=1))
    np.testing.assert_array_equal(store.volts_per_count, 1e-4)
    for chunk in (1, 2):
        above_dark = volts[:, chunk * 10_000 :][:, :10_000] - np.median(dark, axis=1, keepdims=True)
        np.testing.assert_allclose(store.mean_level[chunk], above_dark.mean(axis=1))
        normalised = above_dark / above_dark.mean(axis=1, keepdims=True) - 1
        assert_store_accurate(store, chunk, normalised, FS, pairs=range(0, 136, 9))
    np.testing.assert_array_equal(store.signal[1], COUNTS[:, 10_000:20_000], strict=True)
    np.testing.assert_allclose(store.t_start, [-0.012, 0.008, 0.028])
    assert store.channel.values.tolist() == ecei_names(16)
    assert store.attrs["source"]["description"]["shot"] == 22289
    assert not store.channel_flags[1:].any()


def test_without_the_optics_the_run_goes_on_and_says_so(analyse, tmp_path, capsys):
    store = analyse(write_kstar(tmp_path / "in.h5", COUNTS, LoFreq=None))
    assert "R" not in store.variables
    assert "no usable LoFreq" in capsys.readouterr().err


def test_channels_neighbours_and_bad_channels_by_their_short_names(analyse, tmp_path):
    settings = {
        "source.channels": ["0101-0202", "ecei_gt0108"],
        "source.bad_channels": ["0202", "GT0207"],
        "analysis.pairs": "neighbours",
    }
    store = analyse(write_kstar(tmp_path / "in.h5", COUNTS), settings)
    assert store.channel.values.tolist() == ["GT0101", "GT0102", "GT0108", "GT0201", "GT0202"]
    pairs = [
        f"{ref[2:]}-{cmp[2:]}" for ref, cmp in zip(store.ref.values, store.cmp.values, strict=True)
    ]
    assert pairs == ["0101-0102", "0101-0201", "0102-0202", "0201-0202"]
    assert store.channel_flags[1].values.tolist() == [0, 0, 0, 0, 32]
    assert np.isfinite(store.coherence[1]).all()


def test_damage_inside_the_file_costs_one_chunk_until_it_is_repaired(analyse, tmp_path, capsys):
    path = write_kstar(tmp_path / "in.h5", COUNTS, "GT", {"compression": "gzip", "chunks": (2000,)})
    intact = path.read_bytes()
    with h5py.File(path) as file:
        at = file["ECEI/ECEI_GT0103/Voltage"].id.get_chunk_info(6).byte_offset
    path.write_bytes(intact[:at] + bytes(50) + intact[at + 50 :])
    with pytest.raises(intershot.IncompleteRunError, match=r"failed: 1\)") as caught:
        analyse(path)
    assert caught.value.summary.chunks["done"] == (0, 2)
    assert "Chunk 1 cannot be read" in capsys.readouterr().err

    path.write_bytes(intact)
    assert analyse(path).chunk_status.values.tolist() == [1, 1, 1]


def test_a_renamed_file_resumes_once_its_shot_number_is_given(analyse, tmp_path):
    path = write_kstar(tmp_path / "ECEI.036000.GT.h5", COUNTS)
    analyse(path)
    renamed = path.rename(tmp_path / "mine.h5")
    with pytest.raises(intershot.InputError, match=r"set source\.shot"):
        analyse(renamed)
    assert analyse(renamed, {"source.shot": 36000}).attrs["source"]["path"] == str(renamed)


def test_positions_agree_with_fluctana_for_every_device_and_campaign(public_data, tmp_path):
    cases = json.loads(public_data("kstar/geometry.json").read_text())["cases"]
    assert len(cases) == 20
    for case in cases:
        attributes = dict(case["attrs"], TFcurrent=case["attrs"]["TFcurrent_kA"])
        path = tmp_path / f"ECEI.{case['shot']:06d}.{case['device']}.h5"
        write_kstar(path, np.ones((192, 600), np.int16), case["device"], **attributes)
        positions = read_source(path)[0].positions
        np.testing.assert_allclose(
            positions, [case["R_m"], case["z_m"]], 0, 1e-6, err_msg=case["id"]
        )
