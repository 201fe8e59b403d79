"""A run searches a long shot while it arrives, and its report is the one of the finished store."""

import json
import threading

import numpy as np
import pytest

import intershot
from intershot._api.report_jobs import ReportPool, draw_report, search_ahead
from intershot._physics import search
from intershot.pipelines.config.cluster import ClusterConfig
from support.processes import wait_until
from support.streams import free_address, in_background

RATE, CHUNK, STRETCH = 1e6, 100_000, 2_090_000
N_SAMPLES = 5_400_000
SETTINGS = {"store.report": True, "analysis.statistics": []}


@pytest.fixture
def searches(monkeypatch):
    """List the start and the number of channels of every stretch of the shot that is searched."""
    done, search_stretch = [], search.search_stretch

    def listed(signal, *arguments):
        found = search_stretch(signal, *arguments)
        if signal.sample_rate == RATE:
            done.append((round(signal.t_start * RATE), signal.n_channels))
        return found

    monkeypatch.setattr(search, "search_stretch", listed)
    return done


@pytest.mark.parametrize("channel_dies", [False, True])
def test_a_stretch_is_searched_while_the_stream_is_open(receive, searches, tmp_path, channel_dies):
    time = np.arange(N_SAMPLES) / RATE
    # The mode crosses from the first stretch into the second.
    mode = 60 * np.sin(2 * np.pi * 20e3 * time + np.arange(3)[:, None]) * (abs(time - 2) < 0.3)
    samples = np.rint(mode + np.random.default_rng(0).normal(0, 20, mode.shape)).astype(np.int16)
    if channel_dies:
        samples[2, 2_400_000:] = 0
    options = {"chunk_size": CHUNK, "spill": tmp_path / "spill", "sample_rate": RATE}
    with (
        intershot.Sender(free_address(), **options) as sender,
        in_background(receive, sender.address, SETTINGS) as run,
    ):
        sender.put(samples[:, :2_200_000])
        wait_until(lambda: searches)
        sender.put(samples[:, 2_200_000:])
        sender.close()
        store = run.result(120).store

    assert searches[0] == (0, 3)
    n_channels = 2 if channel_dies else 3
    needed = [(start, n_channels) for start in range(0, N_SAMPLES, STRETCH)]
    assert sorted(it for it in searches if it[1] == n_channels) == needed
    facts = json.loads(store.with_suffix(".report.json").read_text())
    assert facts == intershot.report(store)
    (found,) = facts["modes"]
    assert (found["t_start"], found["t_end"]) == pytest.approx((1.7, 2.3), abs=3 / 20e3)
    assert facts["searched"]["n_channels"] == n_channels


def test_what_a_worker_has_searched_serves_a_report_in_another_process(client, searches, tmp_path):
    samples = np.random.default_rng(0).integers(-50, 50, (2, STRETCH + 12 * CHUNK), np.int16)
    settings = {"source.sample_rate": RATE, "source.chunk_size": CHUNK, "analysis.statistics": []}
    store = intershot.run(samples, tmp_path / "shot.zarr", settings=settings, client=client).store
    pool = ReportPool(client, ClusterConfig(), threading.Event())
    ahead, _ = pool.call(search_ahead, store, None)
    draw_report(store, None, tmp_path / "shot.json", ahead, None)
    assert searches == [(STRETCH, 2)]


def test_a_search_that_is_ahead_of_the_journal_waits_for_a_chunk(client, tmp_path):
    settings = {"source.sample_rate": RATE, "analysis.enabled": False}
    samples = np.random.default_rng(0).standard_normal((2, 20_000))
    store = intershot.run(samples, tmp_path / "shot.zarr", settings=settings, client=client).store
    ahead, n_chunks = search_ahead(store, None)
    assert (ahead.searched, n_chunks) == ({}, 1)
