"""The scheduler's side of a cluster that spans nodes: its address, its key and its folder."""

import json
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import Client
from distributed.security import Security

from intershot.cluster import ClusterRequest
from intershot.cluster.network import (
    KEY_ENTRY,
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
_TICK_S = 0.1
_FIRST_REMINDER_S, _REMINDER_S = 15.0, 60.0


def new_job_name() -> str:
    """Unique, so that jobs can be found and cancelled by it."""
    return f"intershot-{secrets.token_hex(4)}"


@dataclass(frozen=True)
class Head:
    config: ClusterConfig
    request: ClusterRequest
    name: str

    @property
    def scratch(self) -> Path:
        return Path(self.config.scratch or self.request.output_folder / JOBS_FOLDER).resolve()

    @property
    def log_folder(self) -> Path:
        return Path(self.config.log_directory or self.scratch).resolve()

    @property
    def private_folder(self) -> Path:
        return self.scratch / self.name

    @property
    def scheduler_file(self) -> Path:
        return self.private_folder / "scheduler.json"

    @property
    def key_file(self) -> Path | None:
        return self.private_folder / "key.pem" if self.config.tls else None

    @property
    def security(self) -> Security | None:
        return security_from(self.key_file) if self.key_file else None

    def scheduler_options(self) -> dict[str, Any]:
        host = scheduler_host(self.config)
        return {
            "host": host,
            "port": 0,
            "protocol": "tls" if self.config.tls else "tcp",
            "security": self.security,
            "dashboard": True,
            "dashboard_address": dashboard_address(self.config.dashboard_address, host),
        }

    @contextmanager
    def folders(self) -> Iterator[None]:
        """Only the logs are left afterwards."""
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
            shutil.rmtree(self.private_folder, ignore_errors=True)  # the warden may have been first

    def publish(self, address: str) -> None:
        """For `cluster.kind = "existing"`."""
        content = {"address": address, KEY_ENTRY: self.key_file and str(self.key_file)}
        write_private(self.scheduler_file, json.dumps(content))

    def worker_command(self, address: str, n_workers: int, n_threads: int) -> list[str]:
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
            *container_prefix(config, shared),
            *(python, "-P", "-m", "intershot.cluster.slurm.worker", address),
            *(f"--{key}={value}" for key, value in options.items() if value is not None),
        ]


def await_first_worker(
    client: Client,
    config: ClusterConfig,
    is_hopeless: Callable[[], bool],
    explain: Callable[[], str],
    listener: Listener,
) -> None:
    timeout = config.max_queue_wait
    start, next_reminder = time.monotonic(), _FIRST_REMINDER_S
    while not client.nthreads(callback_timeout=config.timeout):
        waited = time.monotonic() - start
        if is_hopeless():
            raise RunStoppedError(f"No worker joined. {explain()}")
        if waited > timeout:
            raise RunStoppedError(f"No worker joined within {config.queue_limit}. {explain()}")
        if waited > next_reminder:
            left = timeout - waited
            listener.say(f"Waiting for a worker, for another {left:.0f} s at most. {explain()}")
            next_reminder += _REMINDER_S
        time.sleep(_TICK_S)
