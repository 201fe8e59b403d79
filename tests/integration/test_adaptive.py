"""Adaptive analysis skips the pairs of quiet chunks, and loses nothing by it."""

import numpy as np
import pytest
import xarray as xr

import intershot
from support.inputs import FS, assert_same_files, load_store, snapshot
from support.physics import CHUNK, Plasma
from support.processes import assert_refused, submit_here
from support.streams import free_address, in_background

ADAPTIVE = {"analysis.adaptive": True}


def make_plasma():
    """Make six chunks, of which three are active.

    Chunk 1 has a strong mode, 3 a weak one in two channels, and 4 noise that two channels share.
    One channel has a line that no other sees, throughout.
    """
    plasma = Plasma(6).wave(20e3, 3, during=(0.02, 0.04)).wave(90e3, 5 * np.eye(12)[4])
    plasma.wave(50e3, 0.3 * np.isin(range(12), [0, 11]), during=(0.06, 0.08))
    plasma.signal[[2, 7], 4 * CHUNK : 5 * CHUNK] += 1.5 * plasma.rng.standard_normal(CHUNK)
    return plasma


@pytest.fixture(scope="module")
def whole(store_of):
    return store_of(make_plasma())


def assert_same_results(store, whole):
    found, expected = (load_store(path).drop_vars("activity") for path in (store, whole))
    xr.testing.assert_identical(found, expected)


def test_quiet_chunks_keep_their_signal_and_power_and_read_as_if_analysed(store_of, whole):
    store = store_of(make_plasma(), ADAPTIVE)
    summary, found, expected = intershot.status(store), load_store(store), load_store(whole)
    assert (summary.complete, summary.chunks["skipped"]) == (True, (0, 2, 5))
    assert sorted(file.name for file in store.glob("coherence/c.*")) == [
        f"c.{i}.0.0" for i in (1, 3, 4)
    ]
    for name in ("signal", "auto_power", "variance", "channel_flags"):
        xr.testing.assert_identical(found[name], expected[name])
    xr.testing.assert_identical(found.coherence[[1, 3, 4]], expected.coherence[[1, 3, 4]])

    shot = intershot.open(store)
    np.testing.assert_allclose(shot.coherence, expected.coherence, atol=2e-5)
    means = (intershot.open(path).intershot.average("r3c2", "r0c0") for path in (store, whole))
    xr.testing.assert_allclose(*(mean[["coherence", "n_segments"]] for mean in means), atol=5e-5)

    (store / "auto_power/c.2.0.0").unlink()
    assert intershot.status(store).chunks["received"] == (2,)


def test_a_later_run_fills_in_what_its_own_threshold_keeps(store_of, whole, client):
    store = store_of(make_plasma(), {"analysis.adaptive": 0.99})
    assert intershot.status(store).chunks["done"] == (1,)
    path, before = store.with_name("in.npz"), snapshot(store)
    intershot.run(path, store, settings={"analysis.adaptive": 0.99}, client=client)
    assert snapshot(store) == before
    assert intershot.run(path, store, settings=ADAPTIVE, client=client).chunks["done"] == (1, 3, 4)
    assert intershot.run(path, store, client=client).chunks["skipped"] == ()
    assert_same_results(store, whole)


def test_fill_needs_neither_the_input_nor_the_settings(store_of, client):
    settings = {"stft.nfft": 256, "analysis.pairs": "neighbours"}
    store = store_of(make_plasma(), ADAPTIVE | settings)
    store.with_name("in.npz").unlink()
    attach = ["--set=cluster.kind=existing", f"--set=cluster.address={client.scheduler.address}"]
    assert_refused(submit_here("fill", store, "--set=stft.nfft=64", *attach), "nfft was 256")
    result = submit_here("fill", store, *attach)
    assert (result.returncode, "6: 6 done" in result.stdout) == (0, True), result.stderr
    assert_same_results(store, store_of(make_plasma(), settings))
    assert_refused(submit_here("fill", store.parent), "not an Intershot store")


def test_a_stream_is_filled_after_its_sender_has_gone_but_not_outside_its_time_range(
    receive, client, tmp_path
):
    address, plasma = free_address(), make_plasma()
    settings = ADAPTIVE | {"source.time_range": [0, 0.1]}
    with in_background(receive, f"stream://{address}", settings) as run:
        options = {"channels": plasma.names, "sample_rate": FS, "spill": tmp_path / "spill"}
        with intershot.Sender(address, chunk_size=CHUNK, **options) as sender:
            sender.put(plasma.signal)
        summary = run.result()
    assert summary.chunks["skipped"] == (0, 2, 5)
    assert intershot.open(summary.store).sizes["time"] == 5
    assert intershot.fill(summary.store, client=client).chunks["skipped"] == (5,)


def test_fill_also_analyses_what_was_only_received(store_of, whole, client):
    store = store_of(make_plasma(), {"analysis.enabled": False})
    intershot.fill(store, client=client)
    assert_same_files(store, whole)


def test_noise_is_almost_always_skipped(store_of):
    store = store_of(Plasma(10), ADAPTIVE | {"source.chunk_size": 2000, "stft.overlap": 0.75})
    assert len(intershot.status(store).chunks["done"]) <= 3  # of 50, at 1 % each
