"""Fetch a shot's signals over a few connections at once, into a temporary file.

A server gives a signal fastest when it is asked for all of it, but a chunk needs a little of every
signal. So memory holds only the signals that are on their way, and the file holds the rest.
"""

import logging
import os
import queue
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.mdsplus.connection import (
    Address,
    Connection,
    NoServerError,
    ServerLostError,
)
from intershot.pipelines.readers.mdsplus.signals import Scale, Signal, SignalReader, TimeBases
from intershot.pipelines.readers.timing import Timing
from intershot.pipelines.store.shards import checksum

MAX_CONNECTIONS = 4
# A lost connection is made again after each of these pauses, in s.
_PAUSES = (0.1, 0.5, 1, 2, 4, 8, 16)

_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fetched:
    """A signal whose samples lie in the temporary file."""

    file: IO[bytes]
    position: int
    n_samples: int
    stored_dtype: np.dtype[Any]
    scale: Scale | None
    units: str
    timing: Timing
    checksum: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.scale.dtype if self.scale else self.stored_dtype

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Return some of the signal's values."""
        samples = np.empty(stop - start, self.stored_dtype)
        self.read_stored(start, samples)
        return self.scale.apply(samples) if self.scale else samples

    def read_stored(self, start: int, target: NDArray[Any]) -> None:
        """Fill `target` with the samples from `start` on, as they were fetched."""
        is_direct = target.dtype == self.stored_dtype
        samples = target if is_direct else np.empty(len(target), self.stored_dtype)
        position = self.position + start * samples.itemsize
        if os.preadv(self.file.fileno(), [samples.data], position) < samples.nbytes:
            raise OSError("the temporary file is truncated")
        if not is_direct:
            target[:] = samples


@contextmanager
def fetched_signals(
    address: Address, expressions: Sequence[str], config: SourceConfig
) -> Iterator[list[Fetched | None]]:
    """Fetch all these signals of a shot. One that has no data is None."""
    with tempfile.TemporaryFile(prefix="intershot-", buffering=0) as file:
        yield _Fetch(address, expressions, config, file).run()


class _Fetch:
    """Each connection has a thread, which takes the next signal until none is left."""

    def __init__(
        self, address: Address, expressions: Sequence[str], config: SourceConfig, file: IO[bytes]
    ) -> None:
        self._address, self._expressions, self._config = address, expressions, config
        self._file, self._writing = file, threading.Lock()
        self._left = deque(range(len(expressions)))
        self._time_bases = TimeBases()
        # This holds at most one item for each signal and each thread.
        self._results: queue.SimpleQueue[tuple[int, Fetched | None] | Exception]
        self._results = queue.SimpleQueue()
        self._has_ended = threading.Event()

    def run(self) -> list[Fetched | None]:
        try:
            self._start(slot=0)
            found: dict[int, Fetched | None] = {}
            while len(found) < len(self._expressions):
                result = self._results.get()  # the connections' timeouts bound this wait
                if isinstance(result, Exception):
                    raise result
                found[result[0]] = result[1]
            return [found[index] for index in sorted(found)]
        finally:
            with self._writing:
                self._has_ended.set()

    def _start(self, slot: int) -> None:
        # A daemon does not hold up Ctrl-C while it waits for the server.
        threading.Thread(target=self._work, args=(slot,), name="mdsplus", daemon=True).start()

    def _work(self, slot: int) -> None:
        try:
            with ExitStack() as stack:
                try:
                    reader: SignalReader | None = self._connect(stack, slot)
                except (NoServerError, ServerLostError) as error:
                    # A server may admit fewer connections than we would like.
                    if slot:
                        return _LOG.debug("Going on without connection %d. %s", slot, error)
                    if isinstance(error, NoServerError):
                        raise
                    reader = None
                if slot == 0:  # the others wait for this, so that a mistake costs one connection
                    for other in range(1, min(MAX_CONNECTIONS, len(self._expressions))):
                        self._start(other)
                while (index := self._take()) is not None:
                    reader = self._fetch(index, reader, stack, slot)
        except Exception as error:  # noqa: BLE001  (`run` raises it again)
            self._results.put(error)

    def _take(self) -> int | None:
        with self._writing:
            return self._left.popleft() if self._left and not self._has_ended.is_set() else None

    def _connect(self, stack: ExitStack, slot: int) -> SignalReader:
        stack.close()
        connection = stack.enter_context(Connection(self._address, self._config.timeout))
        assert self._address.shot is not None
        connection.open_shot(self._address.shot)
        return SignalReader(connection, self._address, self._config, slot)

    def _fetch(
        self, index: int, reader: SignalReader | None, stack: ExitStack, slot: int
    ) -> SignalReader:
        """Fetch one signal, and return the reader that did, which is new after a loss."""
        expression, pauses, deadline = self._expressions[index], iter(_PAUSES), None
        while True:
            try:
                reader = reader or self._connect(stack, slot)
                signal = reader.read(expression, self._time_bases)
            except (NoServerError, ServerLostError) as error:
                _LOG.debug("Fetching %s failed. %s", expression, error)
                deadline = deadline or time.monotonic() + self._config.timeout
                reader, pause = None, next(pauses, None)
                is_late = pause is None or time.monotonic() + pause > deadline
                if is_late or self._has_ended.wait(pause):
                    raise ServerLostError(
                        f"The connection was lost while {expression} of {self._address} was "
                        f"fetched, and retrying did not help. {error} The same command tries again."
                    ) from error
            else:
                self._results.put((index, self._spill(signal) if signal else None))
                return reader

    def _spill(self, signal: Signal) -> Fetched:
        samples = np.ascontiguousarray(signal.samples)
        rest = memoryview(samples.view(np.uint8).data)
        with self._writing:
            position = self._file.tell()
            try:
                while rest and not self._has_ended.is_set():
                    rest = rest[self._file.write(rest) :]
            except OSError as error:
                raise InputError(
                    f"Cannot keep the signals of {self._address} in {tempfile.gettempdir()}: "
                    f"{error.strerror}. Set TMPDIR to a folder with room for them."
                ) from error
        return Fetched(
            self._file,
            position,
            len(samples),
            samples.dtype,
            signal.scale,
            signal.units,
            signal.timing,
            checksum(samples),
        )
