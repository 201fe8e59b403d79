"""The counters that a scheduler shows to Prometheus."""

import urllib.request

from prometheus_client.parser import text_string_to_metric_families

import intershot
from intershot.pipelines.core.stages import STAGES
from support.inputs import correlated_noise, write_npz
from support.processes import wait_until


def metrics_of(client):
    """Return the scheduler's metrics, each by a tuple of its name and its labels' values."""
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
        return store in shots and shots[store].latest.has_ended

    shot = write_npz(tmp_path / "shot.npz", correlated_noise(4, 50_000))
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
