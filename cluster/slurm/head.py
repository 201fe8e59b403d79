"""Set up the node that runs a Slurm cluster's scheduler, and wait for the first worker."""

import json
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distributed import Client

from intershot.cluster import ClusterRequest
from intershot.cluster.network import (
    KEY_FILE_ENTRY,
    dashboard_address,
    scheduler_host,
    security_from,
    write_key,
    write_private,
)
from intershot.cluster.slurm.script import container_prefix
from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.core.errors import RunStoppedError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.system.durable import refusing_unwritable

JOBS_FOLDER = "intershot-jobs"
# Scripts name this module, and not `slurm.worker`, since an image may hold an earlier release.
_WORKER_MODULE = "intershot.cluster.jobs.worker"
_TICK_S = 0.1
_FIRST_REMINDER_S, _REMINDER_S = 15.0, 60.0


@dataclass(frozen=True)
class HeadNode:
    """The scheduler's side of a cluster: its folders, its TLS key and its workers' command."""

    config: ClusterConfig
    request: ClusterRequest
    name: str = field(default_factory=lambda: f"intershot-{secrets.token_hex(4)}")
    """The unique name of all the cluster's jobs, by which they are found and cancelled."""

    @property
    def scratch(self) -> Path:
        return Path(self.config.scratch or self.request.output_folder / JOBS_FOLDER).resolve()

    @property
    def log_folder(self) -> Path:
        return Path(self.config.log_directory or self.scratch).resolve()

    @property
    def private_folder(self) -> Path:
        """The folder of the key and the scheduler file, which only this user can open."""
        return self.scratch / self.name

    @property
    def scheduler_file(self) -> Path:
        return self.private_folder / "scheduler.json"

    @property
    def key_file(self) -> Path | None:
        return self.private_folder / "key.pem" if self.config.tls else None

    def scheduler_options(self) -> dict[str, Any]:
        host = scheduler_host(self.config)
        return {
            "host": host,
            "port": 0,
            "protocol": "tls" if self.config.tls else "tcp",
            "security": security_from(self.key_file) if self.key_file else None,
            "dashboard": True,
            "dashboard_address": dashboard_address(self.config.dashboard_address, host),
        }

    @contextmanager
    def create_folders(self) -> Iterator[None]:
        """Create the folders and the key. On exit, remove the private folder, and keep the logs."""
        with refusing_unwritable(self.log_folder):
            self.log_folder.mkdir(parents=True, exist_ok=True)
        try:
            with refusing_unwritable(self.scratch):
                self.scratch.mkdir(parents=True, exist_ok=True)
                self.private_folder.mkdir(0o700)
                if self.key_file:
                    write_key(self.key_file)
            yield
        finally:
            # The watchdog may have removed it already.
            shutil.rmtree(self.private_folder, ignore_errors=True)

    def write_scheduler_file(self, address: str) -> None:
        """Write the file through which another run joins with `cluster.kind = "existing"`."""
        content = {"address": address, KEY_FILE_ENTRY: self.key_file and str(self.key_file)}
        write_private(self.scheduler_file, json.dumps(content))

    def worker_command(self, address: str, n_workers: int, n_threads: int) -> list[str]:
        """Return the command that starts a job's workers, in their container if they have one."""
        config = self.config
        options = {
            "workers": n_workers,
            "threads": n_threads,
            "timeout": config.timeout,
            "key-file": self.key_file,
            "interface": config.interface,
            "local-directory": config.local_directory,
            "numba-cache": config.scratch and self.scratch / "numba",
        }
        shared = [self.scratch, self.request.output_folder, *self.request.input_folders]
        python = config.python or ("python3" if config.image else sys.executable)
        return [
            *container_prefix(config, shared, self.request.uses_gpus),
            *(python, "-P", "-m", _WORKER_MODULE, address),
            *(f"--{key}={value}" for key, value in options.items() if value is not None),
        ]


def await_first_worker(
    client: Client,
    config: ClusterConfig,
    has_failed: Callable[[], bool],
    explain: Callable[[], str],
    listener: Listener,
) -> None:
    """Wait until a worker joins, `has_failed` says that none will, or the queue timeout passes.

    `explain` describes the jobs' state, for the reminders and for the error.
    """
    timeout = config.max_queue_wait
    start, next_reminder = time.monotonic(), _FIRST_REMINDER_S
    while not client.nthreads(callback_timeout=config.timeout):
        waited = time.monotonic() - start
        if has_failed():
            raise RunStoppedError(f"No worker joined. {explain()}")
        if waited > timeout:
            raise RunStoppedError(f"No worker joined within {config.queue_limit}. {explain()}")
        if waited > next_reminder:
            left = timeout - waited
            listener.say(f"Waiting for a worker, for another {left:.0f} s at most. {explain()}")
            next_reminder += _REMINDER_S
        time.sleep(_TICK_S)
