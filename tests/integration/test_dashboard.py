"""The dashboard's page in a real browser, and the counters for Prometheus."""

import re
import urllib.request

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import intershot
from intershot.cluster.dashboard import series
from intershot.cluster.dashboard.history import Sample
from intershot.pipelines.core.stages import STAGES
from intershot.pipelines.engine.telemetry import SpectrogramColumn
from support.browser import in_bokeh, open_browser, why_no_browser
from support.inputs import FS, correlated_noise, write_npz
from support.processes import wait_until
from support.streams import free_address, in_background

LINE_HZ = 62_500


def with_line(n_samples):
    return correlated_noise(4, n_samples) + 5 * np.sin(
        2 * np.pi * LINE_HZ / FS * np.arange(n_samples)
    )


def metrics_of(client):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(client.dashboard_link.replace("status", "metrics"), timeout=30) as answer:
        families = text_string_to_metric_families(answer.read().decode())
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_prometheus_counts_what_was_done(client, tmp_path):
    def run(name):
        intershot.run(shot, tmp_path / name, client=client, progress=False)
        wait_until(lambda: client.run_on_scheduler(has_ended, str(tmp_path / name)))
        return metrics_of(client)

    def has_ended(store, dask_scheduler):
        shots = dask_scheduler.plugins["intershot"].shots
        return store in shots and shots[store].pulse.has_ended

    shot = write_npz(tmp_path / "shot.npz", with_line(50_000))
    before, after = run("first.zarr"), run("second.zarr")
    gain = {key: after[key] - before[key] for key in before if key[0].startswith("intershot_")}
    assert gain["intershot_chunks_received_total",] == gain["intershot_chunks_done_total",] == 5
    assert gain["intershot_chunks_lost_total",] == after["intershot_chunks_in_flight",] == 0
    assert gain["intershot_input_bytes_total",] == 4 * 50_000 * 8
    per_chunk = 10 * (257 * (4 + 2 + 2) + 512 * 2) + 4 * 257 * 8
    assert gain["intershot_output_bytes_total",] == 5 * per_chunk
    assert gain["intershot_delay_seconds_count",] == 5
    stages = [gain["intershot_stage_seconds_total", stage] for stage in STAGES]
    assert min(stages) > 0
    assert sum(stages) <= gain["intershot_delay_seconds_sum",]
    names = {key[-1] for key in after if key[0] == "dask_scheduler_prefix_state_totals_total"}
    assert {"analyse_chunk", "ingest_actor"} <= names
    assert not [name for name in names if name.startswith(("analyse_chunk-", "ingest_actor-"))]


@pytest.mark.skipif(bool(why_no_browser()), reason=str(why_no_browser()))
def test_the_page_follows_a_shot_while_it_runs(client, receive, tmp_path, capsys):
    def row():
        text = in_bokeh(browser, "shots", "model.text") or ""
        found = re.search(r"<td>&lt;b&gt;live.zarr</td>(.*?)</tr>", text)
        return re.findall(r"<td>(.*?)</td>", found[1]) if found else []

    address, signal = free_address(), with_line(50_000)
    options = {"sample_rate": FS, "spill": tmp_path / "spill", "chunk_size": 10_000}
    with (
        open_browser() as browser,
        in_background(receive, f"stream://{address}", name="<b>live.zarr") as run,
    ):
        with intershot.Sender(address, t_start=2.0, progress=False, **options) as sender:
            sender.put(signal[:, :30_000])
            wait_until((tmp_path / "<b>live.zarr").exists)
            browser.get(re.search(r"Dashboard: (\S+)", capsys.readouterr().err)[1])
            browser.find_element("link text", "Intershot").click()
            wait_until(lambda: row() == ["running", "open", "3", "0", "0", "3", "0"])
            sender.put(signal[:, 30_000:])
        assert run.result().complete
        wait_until(lambda: row() == ["complete", "5", "5", "0", "0", "5", "0"])
        picture = "[model.data.image[0].shape, Array.from(model.data.image[0]), model.data]"
        wait_until(lambda: in_bokeh(browser, "spectrogram", picture)[0] == [257, 5])
        shape, values, place = in_bokeh(browser, "spectrogram", picture)
        assert browser.get_log("browser") == []
    peaks = np.reshape(values, shape).argmax(axis=0)
    np.testing.assert_allclose(place["y"][0] + (peaks + 0.5) / 257 * place["dh"][0], LINE_HZ / 1e3)
    np.testing.assert_allclose([place["x"][0], place["dw"][0]], [2.0, 0.1])


def test_the_spectrogram_leaves_out_flagged_channels_and_shows_gaps():
    power = np.array([[1.0, 100.0], [1e9, 1e9], [np.nan, np.nan]])
    columns = [
        SpectrogramColumn.of(power, np.array([False, True, True]), t, 1.0, 0.0, 1e3)
        for t in (5, 8, 6)
    ]
    picture = series.spectrogram(columns)
    np.testing.assert_array_equal(picture["image"], [[0, 0, np.nan, 0], [20, 20, np.nan, 20]])
    assert (picture["x"], picture["dw"], picture["y"], picture["dh"]) == (5, 4, -0.5, 2)


def test_rates_follow_a_steady_stream():
    samples = [Sample(t, int(3e6 * t), int(40e6 * t), np.nan) for t in np.arange(0, 5, 0.25)]
    rates = series.history(samples)
    np.testing.assert_allclose(
        [rates["input"][1:], rates["output"][1:]], np.repeat([[3], [40]], 19, 1)
    )
