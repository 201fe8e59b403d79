"""`send`, `relay` and `run` as real processes, with logs that can be read while they run."""

import contextlib
import itertools
import os
import re
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import xarray as xr

from support.processes import COMMAND, kill, wait_until

# These ports lie below those that the kernel hands out, and each pytest-xdist worker has its own.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 20
_PORTS = itertools.cycle(range(21_000 + 500 * _WORKER, 21_500 + 500 * _WORKER))


def free_address():
    """Return a free HOST:PORT on loopback, for a test that must know it before anyone listens."""
    for port in itertools.islice(_PORTS, 500):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return f"127.0.0.1:{port}"
    raise AssertionError("no free port")


class Role:
    """A command that can be killed and started again. Leaving the block ends it."""

    def __init__(self, *arguments, prefix=(), program=COMMAND, **options):
        self._command, self._options = [*prefix, program, *map(str, arguments)], options

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        print(*self._command, self.log[-6000:], sep=" ")  # pytest shows it if the test fails.
        self._folder.cleanup()

    @property
    def log(self):
        return self._log.read_text()

    @property
    def is_running(self):
        return self.process.poll() is None

    def start(self):
        with self._log.open("a") as log:
            self.process = psutil.Popen(
                self._command,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **self._options,
            )

    def family(self):
        """Return the process and all of its descendants."""
        with contextlib.suppress(psutil.NoSuchProcess):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def kill(self, with_children=True):
        if self.is_running:
            kill(self.family() if with_children else [self.process])
        self.wait()

    def wait(self, timeout=90):
        """Return the exit status once the command has ended, and check that it did not crash."""
        wait_until(lambda: not self.is_running, timeout)
        assert "Traceback" not in self.log
        return self.process.returncode

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log))

    @property
    def address(self):
        return self.wait_for(r"Listening on (stream://[\d.]+:\d+)")[1]


def sending(shot, *arguments, listen="127.0.0.1:0", **options):
    return Role("send", shot, "--listen", listen, *arguments, **options)


@contextlib.contextmanager
def in_background(function, *arguments, **options):
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(function, *arguments, **options)


def statuses(store):
    """Return each chunk's status, or an empty array while the store does not exist."""
    if not store.exists():
        return np.zeros(0, np.int8)
    return xr.open_zarr(store, chunks=None).chunk_status.values


def assert_same_bits(store, expected):
    """Assert that two stores hold the same bytes in every variable, a few chunks at a time."""
    found, wanted = (xr.open_zarr(path, chunks=None, decode_cf=False) for path in (store, expected))
    assert set(found.variables) == set(wanted.variables)
    for name, variable in wanted.variables.items():
        other = found.variables[name]
        assert (other.shape, other.dtype, other.attrs) == (
            variable.shape,
            variable.dtype,
            variable.attrs,
        ), name
        step = 20 if variable.ndim == 3 else len(variable)
        for start in range(0, len(variable), step):
            ours, theirs = (array[start : start + step].values for array in (other, variable))
            if ours.dtype.kind in "iuf":
                assert ours.tobytes() == theirs.tobytes(), f"{name} from {start}"
            else:
                assert ours.tolist() == theirs.tolist(), name
