"""Leases, which let one run at a time write to a store. File locks fail on NERSC's file systems.

A lease is a folder that is named after its run's process. A run makes its own, and then looks for
others. On the same host, the process table says whether another lease's owner lives. Across hosts
its heartbeat does, which is the folder's modification time.

It is still safe if a live run is taken for dead. Every write is staged inside the lease's folder,
so a run whose folder was removed can write nothing more.
"""

import contextlib
import hashlib
import logging
import os
import random
import re
import secrets
import shutil
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from intershot.pipelines.core.errors import InputError, RunStoppedError

# A store's leases lie inside an array's folder, because Zarr warns of anything beside the arrays.
LEASES = Path("chunk_status", ".runs")

_LOG = logging.getLogger(__name__)
_HEARTBEAT_S = 1.0
# A lease on another host expires after this long without a heartbeat.
_LEASE_S = 15.0
_N_ATTEMPTS = 3
_DRAFT_PREFIX = ".intershot-"
# The first release's drafts do not name their owner.
_NAMELESS_DRAFT = re.compile(r"[0-9a-f]{12}")
# If a draft's owner cannot be looked up, it counts as dead once the draft has lain still this long.
_DRAFT_S = 3600.0
# `_new_lease_name` makes such names.
_LEASE_NAME = re.compile(r"(?P<pid>\d+)_(?P<start>\d+)_(?P<table>[0-9a-f]+)_[0-9a-f]+@(?P<host>.*)")


class Lease:
    """The right to write to a folder, which lasts for as long as the lease's own folder exists."""

    def __init__(self, leased: Path, folder: Path) -> None:
        self._leased, self._folder = leased, folder

    def new_staging(self) -> Path:
        """Make a folder to stage writes in. Whoever used an earlier one can no longer write."""
        self.check()
        for earlier in list(self._folder.iterdir()):
            _discard(earlier)
        staging = self._folder / secrets.token_hex(6)
        staging.mkdir()
        return staging

    def check(self) -> None:
        """Raise a RunStoppedError if the lease was lost."""
        if not self._folder.is_dir():
            raise RunStoppedError(f"{self._leased} was removed, or taken over by another run.")


@contextlib.contextmanager
def acquire_lease(store: Path, say: Callable[[str], None]) -> Iterator[Lease]:
    """Hold the lease of a store, or raise an InputError that says who does."""
    try:
        with lease_folder(store, store / LEASES, say) as lease:
            yield lease
    finally:
        # A half-built store has no root, and only the folder of leases marks it as ours.
        if (store / "zarr.json").exists():
            with contextlib.suppress(OSError):  # another run is asking for the store
                (store / LEASES).rmdir()


@contextlib.contextmanager
def lease_folder(leased: Path, leases: Path, say: Callable[[str], None]) -> Iterator[Lease]:
    """Hold the lease of any folder `leased`, whose leases are kept in the folder `leases`."""
    folder = leases / _new_lease_name()
    released = threading.Event()
    heartbeat = threading.Thread(target=_send_heartbeats, args=(folder, released), daemon=True)
    try:
        heartbeat.start()
        _acquire(leased, folder, say)
        yield Lease(leased, folder)
    finally:
        released.set()
        _discard(folder)


def lease_holder(store: Path) -> str | None:
    """Say who seems to be writing to the store now, without waiting for a heartbeat."""
    for folder in _entries(store / LEASES):
        owner = _owner_of(folder)
        if owner is None:
            continue
        if owner.is_local():
            is_alive = owner.is_running()
        else:
            is_alive = time.time() - _last_heartbeat(folder) < _LEASE_S
        if is_alive:
            return str(owner)
    return None


def draft_beside(path: Path) -> Path:
    """Name a hidden file or folder beside `path`, in which to build what is then renamed to it.

    A draft is named after its process, as a lease is. Those that killed processes have left in
    the same folder are removed first.
    """
    try:
        names = os.listdir(path.parent)  # noqa: PTH208  (Path is slow in a campaign's folder)
    except OSError:  # the write itself says what is wrong
        names = []
    for draft in (path.with_name(name) for name in names if name.startswith(_DRAFT_PREFIX)):
        try:
            if _is_abandoned(draft):
                # Renaming shuts out a stalled owner, which could else publish half a store.
                ours = draft.rename(draft.with_name(_DRAFT_PREFIX + _new_lease_name()))
                (shutil.rmtree if ours.is_dir() else os.unlink)(ours)
        except OSError as error:  # it is another user's, or another run has just removed it
            _LOG.debug("The draft %s is left: %s", draft, error)
    return path.with_name(_DRAFT_PREFIX + _new_lease_name())


def _is_abandoned(draft: Path) -> bool:
    name = draft.name.removeprefix(_DRAFT_PREFIX)
    owner = _owner_of(Path(name))
    if owner is not None and owner.is_local():
        return not owner.is_running()
    is_ours = owner is not None or _NAMELESS_DRAFT.fullmatch(name) is not None
    return is_ours and time.time() - draft.lstat().st_mtime > _DRAFT_S


@dataclass(frozen=True)
class _Owner:
    """The process that a lease is named after."""

    pid: int
    start_s: int
    process_table: str
    host: str

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"

    def is_local(self) -> bool:
        """Say whether the process is in our own process table, if it still runs."""
        return self.process_table == _process_table()

    def is_running(self) -> bool:
        """Look a local process up. A later one with the same id does not count."""
        try:
            process = psutil.Process(self.pid)
            is_same = abs(_start_s(process) - self.start_s) <= 2
            return is_same and bool(process.status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return False


def _acquire(leased: Path, folder: Path, say: Callable[[str], None]) -> None:
    """Make the lease `folder`, and keep it if no other lease beside it has a live owner."""
    holder = "another run"
    for attempt in range(_N_ATTEMPTS):
        # Two runs that start together both back off, for different times.
        time.sleep(random.SystemRandom().uniform(0, 0.2) * attempt)
        try:
            folder.mkdir(parents=True)
        except FileNotFoundError:  # a run that was just ending removed the parent
            continue
        others = [other for other in _entries(folder.parent) if other != folder]
        owners = (_live_owner(other, folder, say) for other in others)
        rival = next(filter(None, owners), None)
        if rival is None:
            for other in others:
                _LOG.debug("Removing the expired lease %s.", other)
                _discard(other)
            _LOG.debug("Acquired the lease of %s.", leased)
            return
        holder = str(rival)
        _LOG.debug("The lease of %s is held by %s.", leased, holder)
        folder.rmdir()
    raise InputError(
        f"{leased} is in use by another run ({holder}). Wait for it to end, or choose another "
        "output."
    )


def _live_owner(other: Path, ours: Path, say: Callable[[str], None]) -> _Owner | None:
    """Return the owner of the lease `other` if it lives. That may take until the lease expires."""
    owner = _owner_of(other)
    if owner is None:
        return None
    if owner.is_local():
        return owner if owner.is_running() else None
    last_heartbeat = _last_heartbeat(other)
    # Our own folder's time gives the file system's clock, from which this host's may differ.
    silence_s = max(0.0, _last_heartbeat(ours) - last_heartbeat)
    timeout = _LEASE_S - silence_s
    deadline = time.monotonic() + timeout
    if timeout > 0:
        say(f"Waiting up to {timeout:.0f} s for a sign of life from {owner}.")
    while time.monotonic() < deadline:
        time.sleep(_HEARTBEAT_S / 4)
        if (latest := _last_heartbeat(other)) != last_heartbeat:
            return owner if latest else None
    return None


def _send_heartbeats(folder: Path, released: threading.Event) -> None:
    while not released.wait(_HEARTBEAT_S):
        try:
            os.utime(folder)
        except OSError as error:  # the run finds out itself, at its next write
            _LOG.debug("The lease's heartbeat failed: %s", error)


def _last_heartbeat(folder: Path) -> float:
    """Return the time of a lease's last heartbeat, or 0 if the lease is gone."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)  # opening makes NFS drop its cached times
    except FileNotFoundError:
        return 0.0
    try:
        return os.fstat(descriptor).st_mtime
    finally:
        os.close(descriptor)


def _new_lease_name() -> str:
    start_s = _start_s(psutil.Process())
    unique = secrets.token_hex(4)
    return f"{os.getpid()}_{start_s}_{_process_table()}_{unique}@{socket.gethostname()}"


def _owner_of(folder: Path) -> _Owner | None:
    """Read the owner from a lease's name, or return None if the folder is not a lease."""
    name = _LEASE_NAME.fullmatch(folder.name)
    if name is None:
        return None
    return _Owner(int(name["pid"]), int(name["start"]), name["table"], name["host"])


def _start_s(process: psutil.Process) -> int:
    """Return how many seconds after the machine's boot a process started."""
    return max(0, round(process.create_time() - psutil.boot_time()))


def _process_table() -> str:
    """Return a digest that two processes share only if each can see the other's id.

    They must have the same host, boot, container and user.
    """
    marks = [socket.gethostname()]
    with contextlib.suppress(OSError):  # only Linux has these
        marks.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        marks.append(str(Path("/proc/self/ns/pid").readlink()))
        marks.append(str(os.getuid()))  # other users' processes may be hidden
    return hashlib.sha256("".join(marks).encode()).hexdigest()[:12]


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except FileNotFoundError:
        return []


def _discard(folder: Path) -> None:
    """Remove a lease or a staging folder, if it exists."""
    # Renaming first shuts out at once any writer that is still staging files there.
    discarded = folder.with_name(f"discarded-{secrets.token_hex(4)}")
    try:
        folder.rename(discarded)
    except FileNotFoundError:
        return
    except OSError:  # a full disk may have no room for the new name
        discarded = folder
    # What cannot go now, such as a file still open over NFS, goes when the next lease is acquired.
    shutil.rmtree(discarded, ignore_errors=True)
