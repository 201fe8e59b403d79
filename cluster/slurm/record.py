"""Record which batch job was last submitted for a store.

The record lies beside the store, since a stream's store does not exist while its job is queued.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from intershot.cluster.slurm import commands
from intershot.cluster.slurm.commands import JobState, SlurmError, describe_log
from intershot.cluster.slurm.obstacles import find_obstacle
from intershot.pipelines.core.errors import InputError, RunStoppedError, describe
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.system.durable import write_durably

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class JobRecord:
    """A submitted job, whose state can be asked of Slurm."""

    id: str
    name: str
    """The job's unique name. An id may be reused, or belong to another cluster on the same disk."""
    log: Path

    def is_active(self) -> bool:
        try:
            state = commands.queued_states(self.name).get(self.id)
        except SlurmError as error:
            raise InputError(f"Cannot tell whether job {self.id} has ended: {error}.") from error
        return state is not None and not state.has_ended

    def describe(self) -> str:
        """Return the job's id, state and log for `status`, and why it failed or cannot start."""
        try:
            state = commands.queued_states(self.name).get(self.id) or self._accounted_state()
        except SlurmError as error:
            return f"{self.id} in an unknown state ({error}), log {self.log}"
        if state.has_ended and state.name not in ("COMPLETED", "CANCELLED"):
            return f"{self.id} {state}. {describe_log(self.log)}"
        line = f"{self.id} {state}, log {self.log}"
        obstacle = find_obstacle(state)
        return f"{line}. {obstacle.describe(self.id, state)}" if obstacle else line

    def _accounted_state(self) -> JobState:
        try:
            state = commands.accounted_state(self.id, self.name)
        except SlurmError:  # The site has no accounting database, though its queue answered.
            state = None
        return state or JobState("ENDED", "Slurm no longer knows how")


def write_record(store: Path, record: JobRecord) -> None:
    content = {"id": record.id, "name": record.name, "log": str(record.log)}
    text = json.dumps({"format_version": _FORMAT_VERSION, **content})
    try:
        write_durably(_record_path(store), [text.encode()], store.parent)
    except OSError as error:
        raise RunStoppedError(
            f"Job {record.id} was submitted, but `status` cannot be told of it: {error}."
        ) from error


def read_record(store: Path) -> JobRecord | None:
    path = _record_path(store)
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] > _FORMAT_VERSION:
            raise ValueError("it is from a newer Intershot")
        return JobRecord(str(content["id"]), str(content["name"]), Path(content["log"]))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read {path}: {describe(error)}. It is safe to delete.") from error


def remove_record(store: Path) -> None:
    _record_path(store).unlink(missing_ok=True)


def forget_ended_job(store: Path, listener: Listener) -> None:
    """Delete the record of a job that has ended, when another run takes its store over."""
    try:
        record = read_record(store)
        if record and record.id != os.environ.get("SLURM_JOB_ID") and not record.is_active():
            remove_record(store)
    except (InputError, OSError) as error:
        listener.warn(f"`status` may go on showing an earlier job: {describe(error)}")


def _record_path(store: Path) -> Path:
    return store.parent / f".{store.name}.job"
