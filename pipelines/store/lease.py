"""One run at a time for a store, without file locks, which fail on NERSC's file systems.

A run makes a folder named after its process, and then looks for others. On the same host the
process table says whether another run lives; across hosts its heartbeat does. A wrong verdict
is still safe: every write is staged in the run's folder, so taking that away stops the run.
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
from pathlib import Path

import psutil

from intershot.pipelines.core.errors import InputError, RunStoppedError

# Inside an array's folder, because Zarr warns of anything unknown beside the arrays.
LEASES = Path("chunk_status", ".runs")

_HEARTBEAT_S = 1.0
_LEASE_S = 15.0
_N_ATTEMPTS = 3
_NAME = re.compile(r"(?P<pid>\d+)_(?P<born>\d+)_(?P<table>[0-9a-f]+)_[0-9a-f]+@(?P<host>.*)")


class Lease:
    def __init__(self, store: Path, folder: Path) -> None:
        self._store, self._folder = store, folder

    def new_staging(self) -> Path:
        """A folder to stage writes in. Whoever used an earlier one can no longer write."""
        self.check()
        for earlier in list(self._folder.iterdir()):
            _discard(earlier)
        staging = self._folder / secrets.token_hex(6)
        staging.mkdir()
        return staging

    def check(self) -> None:
        if not self._folder.is_dir():
            raise RunStoppedError(f"{self._store} was removed, or taken over by another run.")


@contextlib.contextmanager
def acquire_lease(store: Path, say: Callable[[str], None]) -> Iterator[Lease]:
    """Hold the store, or raise an InputError that says who does."""
    try:
        with lease_folder(store, store / LEASES, say) as lease:
            yield lease
    finally:
        # Without a root, the folder is what marks a half-built store as ours.
        if (store / "zarr.json").exists():
            with contextlib.suppress(OSError):  # another run is asking for the store
                (store / LEASES).rmdir()


@contextlib.contextmanager
def lease_folder(leased: Path, leases: Path, say: Callable[[str], None]) -> Iterator[Lease]:
    """Hold any folder, with the claims kept in `leases`."""
    folder = leases / _own_name()
    released = threading.Event()
    heart = threading.Thread(target=_beat, args=(folder, released), daemon=True)
    try:
        heart.start()
        _acquire(leased, folder, say)
        yield Lease(leased, folder)
    finally:
        released.set()
        _discard(folder)


def lease_holder(store: Path) -> str | None:
    """Who seems to be writing to the store now, judged without waiting."""
    for folder in _entries(store / LEASES):
        owner = _NAME.fullmatch(folder.name)
        if owner is None:
            continue
        is_local = owner["table"] == _process_table()
        if _lives_here(owner) if is_local else time.time() - _last_beat(folder) < _LEASE_S:
            return _describe(owner)
    return None


def _acquire(store: Path, folder: Path, say: Callable[[str], None]) -> None:
    rival = "another run"
    for attempt in range(_N_ATTEMPTS):
        # Two runs that start together both step back, for different times.
        time.sleep(random.SystemRandom().uniform(0, 0.2) * attempt)
        try:
            folder.mkdir(parents=True)
        except FileNotFoundError:  # a run that was just ending removed the parent
            continue
        others = [other for other in _entries(folder.parent) if other != folder]
        living = next(filter(None, (_living_owner(other, folder, say) for other in others)), None)
        if living is None:
            for other in others:
                _discard(other)
            return
        rival = living
        folder.rmdir()
    raise InputError(
        f"{store} is in use by another run ({rival}). Wait for it to end, or choose another output."
    )


def _living_owner(other: Path, own: Path, say: Callable[[str], None]) -> str | None:
    owner = _NAME.fullmatch(other.name)
    if owner is None:
        return None
    if owner["table"] == _process_table():
        return _describe(owner) if _lives_here(owner) else None
    # Our own folder's time is the file system's clock, which ours may differ from.
    seen = _last_beat(other)
    patience = min(_LEASE_S, _LEASE_S - (_last_beat(own) - seen))
    deadline = time.monotonic() + patience
    if patience > 0:
        say(f"Waiting up to {patience:.0f} s for a sign of life from {_describe(owner)}.")
    while time.monotonic() < deadline:
        time.sleep(_HEARTBEAT_S / 4)
        if (latest := _last_beat(other)) != seen:
            return _describe(owner) if latest else None
    return None


def _beat(folder: Path, released: threading.Event) -> None:
    while not released.wait(_HEARTBEAT_S):
        try:
            os.utime(folder)
        except OSError as error:  # the run finds out itself, at its next write
            logging.getLogger(__name__).debug("No heartbeat: %s", error)


def _last_beat(folder: Path) -> float:
    """0 if the folder is gone."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)  # opening makes NFS drop its cached times
    except FileNotFoundError:
        return 0.0
    try:
        return os.fstat(descriptor).st_mtime
    finally:
        os.close(descriptor)


def _own_name() -> str:
    born = _birth(psutil.Process())
    return f"{os.getpid()}_{born}_{_process_table()}_{secrets.token_hex(4)}@{socket.gethostname()}"


def _birth(process: psutil.Process) -> int:
    """Seconds after boot, which tells a process from a later one with the same id."""
    return max(0, round(process.create_time() - psutil.boot_time()))


def _process_table() -> str:
    """The same for two processes only if each can see the other's id: host, boot and container."""
    marks = [socket.gethostname()]
    with contextlib.suppress(OSError):  # only Linux has these
        marks.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        marks.append(str(Path("/proc/self/ns/pid").readlink()))
        marks.append(str(os.getuid()))  # other users' processes may be hidden
    return hashlib.sha256("".join(marks).encode()).hexdigest()[:12]


def _lives_here(owner: re.Match[str]) -> bool:
    try:
        process = psutil.Process(int(owner["pid"]))
        is_same = abs(_birth(process) - int(owner["born"])) <= 2
        return is_same and bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _describe(owner: re.Match[str]) -> str:
    return f"process {owner['pid']} on {owner['host']}"


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except FileNotFoundError:
        return []


def _discard(folder: Path) -> None:
    # Renaming first shuts out at once any writer that is still staging files there.
    discarded = folder.with_name(f"discarded-{secrets.token_hex(4)}")
    try:
        folder.rename(discarded)
    except FileNotFoundError:
        return
    except OSError:  # a full disk may have no room for the new name
        discarded = folder
    # What cannot go now, such as a file still open over NFS, goes with the next claim.
    shutil.rmtree(discarded, ignore_errors=True)
