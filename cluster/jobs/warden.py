"""Cancel a cluster's jobs and remove its key when this process ends, even by SIGKILL."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from intershot.cluster.jobs.commands import environment
from intershot.pipelines.observer import Listener

_SCRIPT = 'trap "" HUP INT TERM; read -r _; rm -rf -- "$0"; "$@"'
_PATIENCE_S = 60


@contextmanager
def warden(cancel: Sequence[str], private_folder: Path, listener: Listener) -> Iterator[int]:
    """Gives a descriptor. The warden acts once every process that holds it has closed it."""
    process = subprocess.Popen(
        ["sh", "-c", _SCRIPT, private_folder, *cancel],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=environment(),
        start_new_session=True,
    )
    assert process.stdin is not None
    try:
        yield process.stdin.fileno()
    finally:
        try:
            complaint = process.communicate(timeout=_PATIENCE_S)[1].decode(errors="replace")
        except subprocess.TimeoutExpired:
            complaint = f"no answer in {_PATIENCE_S} s"
        if process.returncode != 0:
            listener.warn(
                f"Jobs may be left ({' '.join(complaint.split())}). Run: {' '.join(cancel)}"
            )
