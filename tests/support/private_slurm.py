"""A real Slurm of two nodes on loopback, with its own key, ports and state.

To try things by hand, `python -m support.private_slurm` in tests/ keeps one up for an hour.
"""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from support.processes import wait_until

PATH = f"{os.environ['PATH']}:/usr/sbin"
SETTINGS = """
ClusterName=private
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MpiDefault=none
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
ReturnToService=2
KillWait=5
SchedulerParameters=batch_sched_delay=0,sched_interval=1
GresTypes=gpu
NodeName=DEFAULT CPUs=8 RealMemory=16000 Features=cpu,gpu Gres=gpu:4
NodeName=near NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]}
NodeName=far NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=debug Nodes=ALL Default=YES State=UP
PartitionName=stopped Nodes=ALL State=DOWN
PartitionName=small Nodes=ALL State=UP MaxTime=5 MaxNodes=1
"""
# Slurm hands out any device files as GPUs, and tells a task of its own in CUDA_VISIBLE_DEVICES.
GPUS = "".join(f"Name=gpu File=/dev/{name}\n" for name in ("null", "zero", "full", "random"))


class Slurm:
    """Runs Slurm's commands against the private cluster."""

    def __init__(self, folder, hidden):
        self.conf = folder / "slurm.conf"
        self.hidden = hidden
        """A folder that the node `far` cannot see, or None without root."""

    def call(self, *command):
        environment = os.environ | {"SLURM_CONF": str(self.conf)}
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=60, check=True
        ).stdout

    def jobs(self, states="pending,running,completing"):
        return self.call("squeue", "-h", f"--states={states}", "--format=%i").split()

    def cancel_all(self):
        self.call("scancel", "--quiet", f"--user={getpass.getuser()}")
        wait_until(lambda: not self.jobs(), timeout=30)


def free_ports(n_ports):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(n_ports)
        ]
        return [server.getsockname()[1] for server in servers]


@contextlib.contextmanager
def daemon(folder, *command):
    """Run one of Slurm's daemons for the length of the block."""
    environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": PATH}
    with (
        (folder / "daemons.log").open("ab") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            yield
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


def can_mount():
    return not subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode


@contextlib.contextmanager
def private_slurm():
    """Start munge, the controller and both nodes, and yield a `Slurm` once the nodes are idle."""
    for program in ("munged", "slurmctld", "slurmd", "sbatch"):
        assert shutil.which(program, path=PATH), (
            f"install slurm-wlm and munge: {program} is missing"
        )
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        slurm = Slurm(folder, folder / "hidden" if can_mount() else None)
        host, user = socket.gethostname().partition(".")[0], getpass.getuser()
        slurm.conf.write_text(
            SETTINGS.format(host=host, user=user, folder=folder, ports=free_ports(3))
        )
        (folder / "gres.conf").write_text(GPUS)
        for name in ("state", "spool-near", "spool-far", "hidden"):
            (folder / name).mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        stack.enter_context(
            daemon(folder, "munged", "-F", "--force", f"--socket={folder}/munge.socket", *files)
        )
        wait_until((folder / "munge.socket").exists, timeout=20)
        far = ["slurmd", "-D", "-N", "far"]
        if slurm.hidden:
            hide = 'mount -t tmpfs none "$0" && exec "$@"'
            far = ["unshare", "--mount", "sh", "-c", hide, slurm.hidden, *far]
        for command in (["slurmctld", "-D", "-c"], ["slurmd", "-D", "-N", "near"], far):
            stack.enter_context(daemon(folder, *command))
        try:
            wait_until(
                lambda: slurm.call("sinfo", "-hN", "-pdebug", "-o%T").split() == 2 * ["idle"], 40
            )
        except (AssertionError, subprocess.CalledProcessError) as error:
            raise RuntimeError((folder / "daemons.log").read_text()) from error
        stack.callback(slurm.cancel_all)
        yield slurm


if __name__ == "__main__":
    with private_slurm() as running, contextlib.suppress(KeyboardInterrupt):
        print(f"export SLURM_CONF={running.conf}", flush=True)
        time.sleep(3600)
