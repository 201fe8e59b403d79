"""Sender, relay and run on three hosts behind firewalls, through a seeded series of faults.

With `--long` it sends 500 reference chunks through 36 faults, with outages of 20 s and the
default timeouts.
"""

import contextlib
import random
import secrets
import shutil
import time
from dataclasses import dataclass

import psutil
import pytest
import zarr

import intershot
from intershot.pipelines.tools.synth.files import write_shot
from support.inputs import ecei_counts, write_kstar
from support.network import join, new_host, why_no_namespaces
from support.processes import command_of, is_alive, wait_until
from support.streams import Role, assert_same_bits, statuses

PORT, DATA_PORTS = 27000, "27001-27004"
UPLINK, DOWNLINK = "192.0.2", "198.51.100"
ROLES = ("send", "relay", "run")
FAULTS = [
    *((kind, role) for kind in ("kill", "freeze") for role in ROLES),
    *(("cut", link) for link in ("uplink", "downlink")),
    ("damage", None),
]


@dataclass(frozen=True)
class Form:
    """The size of the test. Each round has every fault once."""

    n_rounds: int
    outage_s: float
    throttled_s: float
    """The sender's link is slowed to take this long, so that every fault meets chunks under way."""
    settings: dict


FEW_PAIRS = {"analysis.pairs": "neighbours"}
SMALL = {"source.chunk_size": 1000, "stft.nfft": 128}
SHORT = Form(1, 4, 100, FEW_PAIRS | SMALL | {"stream.stall_timeout": 2})
LONG = Form(4, 20, 420, FEW_PAIRS)


class Chain:
    """The three roles on their hosts, with a method for each kind of fault."""

    def __init__(self, stack, folder, shot, form, rng):
        self.store, self.form, self.rng = folder / "streamed.zarr", form, rng
        self.hosts = hosts = {role: stack.enter_context(new_host()) for role in ROLES}
        join(hosts["send"], hosts["relay"], "uplink", UPLINK)
        join(hosts["relay"], hosts["run"], "downlink", DOWNLINK)
        for role, host in hosts.items():
            host.admit_only(*([] if role == "run" else [PORT, DATA_PORTS]))
        self.receiving_end = {"uplink": hosts["relay"], "downlink": hosts["run"]}

        (folder / "secret").write_text(secrets.token_hex(16))
        common = [f"--set={key}={value}" for key, value in form.settings.items()]
        common += ["--secret-file", folder / "secret", "--streams=2"]
        serving = [f"--listen=0.0.0.0:{PORT}", f"--data-ports={DATA_PORTS}"]
        arguments = {
            "send": [shot, *serving],
            "relay": [f"stream://{UPLINK}.1:{PORT}", *serving, "--spool", folder / "spool"],
            "run": [f"stream://{DOWNLINK}.1:{PORT}", "-o", self.store, "--set=cluster.workers=1"],
        }
        self.roles = {
            role: Role(role, *arguments[role], *common, prefix=hosts[role].prefix) for role in ROLES
        }

    def n_received(self):
        return int((statuses(self.store) != 0).sum())

    def await_progress(self):
        """Wait until the run has received another chunk."""

        def count():  # Zarr takes a fraction of xarray's time.
            if not self.store.exists():
                return 0
            return (zarr.open_array(self.store / "chunk_status", mode="r")[:] != 0).sum()

        n_before = count()

        def has_moved():
            assert all(role.is_running for role in self.roles.values()), "a role ended early"
            time.sleep(0.1)
            return count() > n_before

        wait_until(has_moved, 120)

    def kill(self, name):
        role = self.roles[name]
        lanes = [process for process in role.family() if "_sst_process" in command_of(process)]
        role.kill(with_children=self.rng.random() < 0.5)
        wait_until(lambda: not any(map(is_alive, lanes)))
        role.start()

    def freeze(self, name):
        family = self.roles[name].family()
        for act, pause in (
            (psutil.Process.suspend, self.form.outage_s),
            (psutil.Process.resume, 0),
        ):
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    act(process)
            time.sleep(pause)

    def cut(self, link):
        with self.receiving_end[link].cut(link):
            time.sleep(self.form.outage_s)

    def damage(self, _):
        link = self.rng.choice(list(self.receiving_end))
        host = self.receiving_end[link]
        with host.damaging(link, DATA_PORTS):
            wait_until(lambda: host.n_counted("damage"))


@pytest.mark.timeout(3600)
def test_a_chain_of_three_loses_nothing_through_any_fault(client, tmp_path, pytestconfig):
    if reason := why_no_namespaces():
        pytest.skip(reason)
    form = LONG if pytestconfig.getoption("long") else SHORT
    rng, shot = random.Random(pytestconfig.getoption("seed")), tmp_path / "shot.h5"
    if form is LONG:
        write_shot(shot, 10, seed=0)
    else:
        write_kstar(shot, ecei_counts(32, 200_000))
    faults = [fault for _ in range(form.n_rounds) for fault in rng.sample(FAULTS, len(FAULTS))]

    started, rate = time.monotonic(), shot.stat().st_size / form.throttled_s
    with contextlib.ExitStack() as stack:
        chain = Chain(stack, tmp_path, shot, form, rng)
        with (
            chain.hosts["send"].throttled("uplink", rate),
            chain.hosts["relay"].throttled("downlink", 2 * rate),
        ):
            for name in rng.sample(ROLES, len(ROLES)):
                stack.enter_context(chain.roles[name])
            for kind, target in faults:
                chain.await_progress()
                time.sleep(rng.uniform(0, 0.5))
                print(
                    f"{time.monotonic() - started:4.0f} s, {chain.n_received()} chunks:",
                    kind,
                    target,
                )
                getattr(chain, kind)(target)
            chain.await_progress()
        assert [chain.roles[name].wait(300) for name in ROLES] == [0, 0, 0]
        assert chain.hosts["run"].n_counted("wall") == 0, "something dialled the compute node"
    print(f"{len(faults)} faults in {time.monotonic() - started:.0f} s")

    intershot.run(shot, tmp_path / "file.zarr", settings=form.settings, client=client)
    assert_same_bits(chain.store, tmp_path / "file.zarr")
    assert list((tmp_path / "spool").iterdir()) == []
    shutil.rmtree(tmp_path)
