"""`submit-workflow bench-imaging` on a real Slurm, which this test starts."""

import json

import pytest

from support.imaging import assert_accurate
from support.private_slurm import private_slurm
from support.processes import submit, wait_until

CLUSTER = {"kind": "slurm", "interface": "lo", "dashboard_address": "127.0.0.1:0", "workers": 2}


@pytest.fixture
def slurm(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with private_slurm() as running:
        monkeypatch.setenv("SLURM_CONF", str(running.conf))
        yield running


def test_two_jobs_exchange_contributions_within_the_memory_that_they_booked(slurm, tmp_path):
    options = [f"--set=cluster.{key}={value}" for key, value in CLUSTER.items()]
    result = submit("bench-imaging", "-o", "vis.zarr", "--json=found.json", *options)
    assert result.returncode == 0, result.stderr
    facts = json.loads((tmp_path / "found.json").read_text())
    assert facts["workers"] == 2
    assert facts["network_bytes"] > facts["subgrids"] * 256**2 * 8 / 2
    assert_accurate(tmp_path / "vis.zarr")

    result = submit("bench-imaging", "--size=medium", "--set=cluster.memory=600MB", *options)
    assert result.returncode == 2, result.stderr
    assert "each has 601 MB" in result.stderr  # Slurm books whole MiB.
    wait_until(lambda: not slurm.jobs(), timeout=30)
