"""`submit-workflow bench` on real workers, and its check of a store's accuracy."""

import json
import signal

import pytest
import zarr

from intershot.pipelines.tools.bench.accuracy import check_accuracy
from support.inputs import correlated_noise, snapshot, write_npz
from support.processes import Transcript, assert_refused, submit_here, submitted

SMALL = ["--chunks=6", "--set=source.chunk_size=2000", "--set=source.channels=1201-1308"]


@pytest.fixture
def attached(client, tmp_path, monkeypatch):
    """Work in an empty folder, and return the flags that choose the tests' shared cluster."""
    monkeypatch.chdir(tmp_path)
    return ["--set=cluster.kind=existing", f"--set=cluster.address={client.scheduler.address}"]


def test_a_sweep_reports_each_test_and_leaves_only_its_json(attached, tmp_path):
    sweeps = [f"--sweep=source.chunk_size={size}" for size in (2000, 4000)]
    sweeps.append("--sweep=store.inner_pairs=8")
    result = submit_here("bench", "-o", "new/a", "--json=b.json", *SMALL, *sweeps, *attached)
    assert result.returncode == 0, result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["b.json"]
    facts = json.loads((tmp_path / "b.json").read_text())
    for trial, size in zip(facts["trials"], (2000, 4000), strict=True):
        assert trial["settings"] == {"source.chunk_size": size, "store.inner_pairs": 8}
        assert (trial["chunks"], trial["workers"]) == (6, 2)
        assert list(trial["tests"]) == ["ingest", "compute", "write", "all"]
        for test in trial["tests"].values():
            assert test["real_time_multiple"] == pytest.approx(
                test["chunks_per_second"] * size / 5e5
            )
        bytes_each = {
            name: test["bytes_per_second"] / test["chunks_per_second"]
            for name, test in trial["tests"].items()
        }
        assert bytes_each["ingest"] == pytest.approx(16 * size * 2)
        assert bytes_each["write"] == pytest.approx(bytes_each["all"])
        # Rounding to 16 bits leaves a uniform error.
        assert trial["accuracy"]["coherence"]["rms_error"] == pytest.approx(12**-0.5 / 32767, 0.1)
    best = max(trial["tests"]["all"]["real_time_multiple"] for trial in facts["trials"])
    assert (facts["real_time_multiple"], facts["accurate"]) == (best, True)
    assert f"sustain {best:.3g} times real time, at best" in result.stdout.splitlines()[-1]


def test_it_takes_a_users_file_and_settings_and_changes_neither(attached, tmp_path):
    write_npz(tmp_path / "in.npz", correlated_noise(3, 50_000) * 1e-20)
    (tmp_path / "run.toml").write_text(
        '[store]\npath = "real.zarr"\n[stft]\nnfft = 101\ndetrend = "linear"\n'
        "[preprocess]\nbutterworth = {cutoff = [5e3, 2e5]}\n"
        '[analysis]\nstatistics = ["cross_power", "phase_locking", "cross_correlation"]\n'
        "frequency_range = [2e4, 1e5]\nmax_lag = 2e-5"
    )
    before = snapshot(tmp_path)
    result = submit_here("bench", "in.npz", "-c", "run.toml", *attached)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "on 5 chunks" in result.stdout
    assert "  phase_locking " in result.stdout
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("time_range", [None, [7.000_001, 8]])
def test_a_long_input_is_cut_short_with_no_warning_but_its_own(attached, tmp_path, time_range):
    write_npz(tmp_path / "in.npz", correlated_noise(2, 70_000), t_start=7.0)
    settings = ["--set=source.expect.sample_rate=1e6"]
    if time_range:
        settings.append(f"--set=source.time_range={time_range}")
    result = submit_here("bench", "in.npz", "--chunks=4", "--json=b.json", *settings, *attached)
    assert result.returncode == 0, result.stderr
    (trial,) = json.loads((tmp_path / "b.json").read_text())["trials"]
    ingest = trial["tests"]["ingest"]
    assert trial["chunks"] == 4
    assert ingest["bytes_per_second"] / ingest["chunks_per_second"] == pytest.approx(2 * 10_000 * 8)
    warnings = [line for line in result.stderr.splitlines() if "Warning:" in line]
    assert warnings
    assert all("contradicts the input" in line for line in warnings)


@pytest.mark.parametrize("name", ["cross_power", "coherence", "cross_phase", "cross_correlation"])
def test_the_check_finds_a_wrong_statistic(analyse, tmp_path, name):
    analyse(write_npz(tmp_path / "in.npz", correlated_noise(2, 10_000)), {"store.inner_pairs": 2})
    array = zarr.open_array(tmp_path / "out.zarr" / name)
    assert array.chunks[1] == 2
    array[:] = (array[:] * 0.998).astype(array.dtype)
    errors = check_accuracy(tmp_path / "out.zarr")
    wrong = [key for key, found in errors.items() if found["largest_error"] > found["limit"]]
    assert wrong == [name]


def test_an_input_without_results_is_not_called_accurate(attached, tmp_path):
    write_npz(tmp_path / "in.npz", 0 * correlated_noise(2, 40_000))
    result = submit_here("bench", "in.npz", "--json=b.json", *attached)
    assert "not checked" in result.stdout, result.stderr
    assert json.loads((tmp_path / "b.json").read_text())["accurate"] is None


def test_each_worker_count_gets_its_cluster_and_an_interrupt_leaves_nothing(tmp_path):
    with submitted("bench", "-o", tmp_path, *SMALL, "--sweep=cluster.workers=1,2") as process:
        transcript = Transcript(process)
        transcript.wait_for(r"Workers +1 with 2 threads")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--sweep=cluster.workers=1,2"], "cannot be swept"),
        (["--chunks=1000000"], "does not fit"),
    ],
)
def test_a_mistake_is_refused_before_any_test(attached, tmp_path, arguments, cause):
    result = submit_here("bench", *attached, *arguments)
    assert_refused(result, cause)
    assert (result.stdout, list(tmp_path.iterdir())) == ("", [])
