"""List the shots that were sent to this scheduler, as the catalogue has them, and read reports.

The dashboard has no password, so a run adds only its own shot, and not its neighbours. A watch adds
its whole output folder. Where the scheduler cannot see a folder, a worker reads it, since every
worker must.
"""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from distributed import Scheduler, SchedulerPlugin

from intershot.cluster.dashboard.folder_state import (
    MAX_FOLDERS,
    FolderState,
    read_report_page,
    state_of,
)
from intershot.pipelines.catalogue import Outcome
from intershot.pipelines.core.errors import InputError, IntershotError, describe
from intershot.pipelines.system.dask_internals import run_on_worker

Result = TypeVar("Result")

_LOG = logging.getLogger(__name__)
_REST_S = 1.0
_TIMEOUT_S = 60.0


@dataclass
class _Folder:
    places: set[str] | None
    """The stores that are listed, or None for all, with those of its subfolders."""
    state: FolderState | None = None
    trouble: str = ""
    """Why the latest look at it failed."""


class Outputs(SchedulerPlugin):
    """The outputs of the runs on a scheduler. Use it only on the scheduler's event loop."""

    name = "intershot-outputs"

    def __init__(self, scheduler: Scheduler) -> None:
        self.shots: list[Outcome] | None = None
        """The newest first, or None before the first look. A change replaces the list."""
        self.problems: list[str] = []
        self._scheduler = scheduler
        self._folders: dict[Path, _Folder] = {}
        self._root = Path("/")
        """The innermost folder that holds all the others, from which the shots are named."""
        self._by_store: dict[str, Outcome] = {}
        self._is_outdated = True
        self._looking: asyncio.Task[None] | None = None
        self._next_look = 0.0
        self._is_closed = False

    def add(self, folder: Path, output: Path) -> None:
        """List a store that lies in `folder`, or all its stores if `output` is the folder."""
        entry = self._folders.pop(folder, None) or _Folder(set())
        if output == folder:
            entry = entry if entry.places is None else _Folder(None)
        elif entry.places is not None:
            entry.places.add(output.name)
        self._folders[folder] = entry
        # The oldest is forgotten, but a watch's only after those of single runs.
        if len(self._folders) > MAX_FOLDERS:
            older = list(self._folders)[:-1]
            del self._folders[min(older, key=lambda it: self._folders[it].places is None)]
        self._root = Path(os.path.commonpath(list(self._folders)))
        self._is_outdated = True

    def name_of(self, store: str) -> str:
        """Name a shot by as much of its path as tells it from the others."""
        path = Path(store)
        name = str(path.relative_to(self._root)) if path.is_relative_to(self._root) else store
        return name.removesuffix(".zarr")

    def refresh(self) -> "asyncio.Task[None]":
        """Start a look at the folders if one is due, and return the latest look."""
        is_due = time.monotonic() >= self._next_look or self._is_outdated
        if self._looking is None or (self._looking.done() and is_due and not self._is_closed):
            self._looking = asyncio.create_task(self._look())
        return self._looking

    async def close(self) -> None:
        """End the look that is under way, which would otherwise outlive the event loop."""
        self._is_closed = True
        if self._looking is not None:
            self._looking.cancel()
            await asyncio.wait([self._looking], timeout=_TIMEOUT_S)

    async def read_report(self, store: str) -> bytes:
        """Return the page of a listed shot's report, or raise an IntershotError."""
        await asyncio.shield(self.refresh())
        shot = self._by_store.get(store)
        if shot is None or shot.report is None:
            raise InputError("The dashboard lists no such report.")
        return await self._call(shot.folder, read_report_page, shot.report)

    async def _look(self) -> None:
        for folder, entry in list(self._folders.items()):
            version = entry.state and entry.state.version
            try:
                state = await self._call(folder, _newer_state, entry.places is None, version)
            except IntershotError as error:
                entry.trouble = str(error)
                continue
            entry.trouble = ""
            if state is not None:
                entry.state, self._is_outdated = state, True
        if self._is_outdated:
            self._is_outdated = False
            self._merge()
        self.problems = [
            problem
            for entry in self._folders.values()
            for problem in [entry.trouble, *(entry.state.problems if entry.state else ())]
            if problem
        ]
        self._next_look = time.monotonic() + _REST_S

    def _merge(self) -> None:
        self._by_store, renamed = {}, {}
        for folder, entry in self._folders.items():
            prefix = "".join(f"{part}/" for part in folder.relative_to(self._root).parts)
            for shot in entry.state.shots if entry.state else ():
                if entry.places is None or shot.place in entry.places:
                    store = store_key(shot)
                    self._by_store[store] = shot
                    renamed[store] = (
                        shot._replace(folder=self._root, place=prefix + shot.place)
                        if prefix
                        else shot
                    )
        self.shots = sorted(renamed.values(), key=lambda it: (it.came, it.place), reverse=True)

    async def _call(self, folder: Path, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call `function(folder, *arguments)` on a thread of a process that sees the folder."""
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                if await asyncio.to_thread(os.path.isdir, folder):
                    return await asyncio.to_thread(function, folder, *arguments)
                if not self._scheduler.workers:
                    raise InputError(
                        f"The scheduler cannot see {folder}, and has no worker to ask."
                    )
                # Always the same one, which then has the catalogue in memory.
                worker = min(self._scheduler.workers)
                result: Result = await run_on_worker(
                    self._scheduler, worker, _on_thread, function, folder, *arguments
                )
                if isinstance(result, IntershotError):
                    raise result
                return result
        except IntershotError:
            raise
        except TimeoutError:
            raise InputError(f"Reading {folder} takes more than {_TIMEOUT_S:.0f} s.") from None
        except Exception as error:  # A lost worker, say. The page shows it, and tries again.
            _LOG.debug("Cannot read %s", folder, exc_info=True)
            raise InputError(f"Cannot read {folder}: {describe(error)}.") from error


def outputs_of(scheduler: Scheduler) -> Outputs:
    """Return the scheduler's list of outputs, which the first call adds."""
    if Outputs.name not in scheduler.plugins:
        scheduler.add_plugin(Outputs(scheduler))
    outputs = scheduler.plugins[Outputs.name]
    assert isinstance(outputs, Outputs)
    return outputs


def store_key(shot: Outcome) -> str:
    """Return the path of a shot's store, by which telemetry and a report's URL name it."""
    return os.path.join(shot.folder, shot.place)  # noqa: PTH118  (A Path is ten times as slow.)


async def _on_thread(function: Callable[..., Result], *arguments: Any) -> Result | IntershotError:
    """Return a refusal as the result, which Dask would otherwise log with its traceback."""
    try:
        return await asyncio.to_thread(function, *arguments)
    except IntershotError as error:
        return error


def _newer_state(folder: Path, is_whole: bool, version: str | None) -> FolderState | None:
    """Return the folder's state unless it is that version."""
    state = state_of(folder, is_deep=is_whole)
    if state.version == version:
        return None
    # A single run's folder may since have been deleted, and that is no fault.
    return state if is_whole else replace(state, problems=[])
