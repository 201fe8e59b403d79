"""Look after a cluster's jobs while it is in use, and cancel them however this process ends."""

import logging
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from intershot.cluster.slurm.commands import environment
from intershot.pipelines.core.observer import Listener

# It ignores signals, waits for the end of its input, removes the folder $0 and runs the command $@.
_SCRIPT = 'trap "" HUP INT TERM; read -r _; rm -rf -- "$0"; "$@"'
_TIMEOUT_S = 60
_EXIT_S = 10
_LOG = logging.getLogger(__name__)


@contextmanager
def watchdog(cancel: Sequence[str], private_folder: Path, listener: Listener) -> Iterator[int]:
    """Start a shell that removes the folder and runs `cancel` when the block or this process ends.

    The shell waits on a pipe, which closes even after SIGKILL. This yields the pipe's descriptor:
    a child that inherits it holds the watchdog back until that child has ended too.
    """
    process = subprocess.Popen(
        ["sh", "-c", _SCRIPT, private_folder, *cancel],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=environment(),
        start_new_session=True,
    )
    _LOG.debug("Started the watchdog, process %d", process.pid)
    assert process.stdin is not None
    try:
        yield process.stdin.fileno()
    finally:
        try:
            complaint = process.communicate(timeout=_TIMEOUT_S)[1].decode(errors="replace")
        except subprocess.TimeoutExpired:
            complaint = f"no answer in {_TIMEOUT_S} s"
        if process.returncode != 0:
            listener.warn(
                f"Jobs may be left ({' '.join(complaint.split())}). Run: {' '.join(cancel)}"
            )


@contextmanager
def calling_repeatedly(name: str, interval_s: float, tick: Callable[[], bool]) -> Iterator[None]:
    """Call `tick` on a thread after every interval, until it returns False or the block ends."""
    ending = threading.Event()

    def run() -> None:
        while not ending.wait(interval_s) and tick():
            pass

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ending.set()
        thread.join(_EXIT_S)
