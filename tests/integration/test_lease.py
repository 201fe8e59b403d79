"""Leases under contention and across hosts, which takes seconds of waiting."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from intershot import InputError, IntershotError
from intershot.pipelines.store import lease
from intershot.pipelines.store.lease import acquire_lease
from intershot.pipelines.system.durable import write_durably


def on_host(monkeypatch, name):
    monkeypatch.setattr(lease.socket, "gethostname", lambda: name)


def test_runs_that_start_together_never_both_win(tmp_path):
    start, end = threading.Barrier(4, timeout=30), threading.Barrier(4, timeout=30)

    def contend(_):
        start.wait()
        try:
            with acquire_lease(tmp_path, print):
                end.wait()
                return 1
        except InputError:
            end.wait()
            return 0

    with ThreadPoolExecutor(4) as pool:
        winners = [sum(pool.map(contend, range(4))) for _ in range(8)]
    assert max(winners) == 1


def test_a_live_run_on_another_host_is_known_by_its_heartbeat(tmp_path, monkeypatch):
    on_host(monkeypatch, "nid001")
    with acquire_lease(tmp_path, print):
        on_host(monkeypatch, "login02")
        with pytest.raises(InputError, match="on nid001"), acquire_lease(tmp_path, print):
            pass


@pytest.mark.parametrize(("age_s", "n_messages"), [(13, 1), (3600, 0)])
def test_a_silent_run_on_another_host_is_taken_over_and_shut_out(
    tmp_path, monkeypatch, age_s, n_messages
):
    monkeypatch.setattr(lease, "_send_heartbeats", lambda *_: None)
    on_host(monkeypatch, "nid001")
    messages = []
    with acquire_lease(tmp_path, print) as frozen:
        staging = frozen.new_staging()
        os.utime(staging.parent, (time.time() - age_s,) * 2)
        on_host(monkeypatch, "login02")
        with acquire_lease(tmp_path, messages.append):
            with pytest.raises(FileNotFoundError):
                write_durably(tmp_path / "late", [b"x"], staging)
            with pytest.raises(IntershotError, match="taken over"):
                frozen.check()
    assert len(messages) == n_messages
    assert not (tmp_path / "late").exists()
