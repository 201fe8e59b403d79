"""Read the steps of a plain ADIOS2 stream through a child process, with a timeout on every wait."""

import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from intershot.pipelines.config.model import StreamConfig
from intershot.pipelines.core.errors import InputError, RunStoppedError
from intershot.pipelines.core.source import Samples
from intershot.pipelines.streams.address import split_address
from intershot.pipelines.streams.timeout import TICK_S, PeerTimeout
from intershot.pipelines.system.adios import sst_environment, with_overrides
from intershot.pipelines.system.child import Child, Slots

_LOG = logging.getLogger(__name__)

DATAMAN = "dataman://"
# The child fills one slot while the chunk in the other is written.
_N_SLOTS = 2
# This much of a contact file is enough to tell it from another.
_CONTACT_BYTES = 4096


@dataclass(frozen=True)
class Step:
    """What a step holds, before its samples are read."""

    number: int
    variables: dict[str, dict[str, Any]]
    """The `dtype` and `shape` of each 2-D variable, by name."""
    stream_attrs: str | None
    """The shot's attributes as JSON. A reader that joins late does not get them."""


class _OpenFailedError(RunStoppedError):
    """ADIOS2 could not open the stream, so another attempt loses no step."""


class DeltaReader:
    """Gives one step at a time: `peek` at it, and then `take` its samples or `skip` it.

    The first `peek` connects. SST finds its writer through a contact file, `NAME.sst`.
    """

    def __init__(self, location: str, config: StreamConfig, peer_timeout: PeerTimeout) -> None:
        self._location, self._peer_timeout = location, peer_timeout
        self._child: Child | None = None
        self._slots: Slots | None = None
        self._slot = 0
        self._step: Step | None = None
        self._contact_file: Path | None = None
        if location.lower().startswith(DATAMAN):
            address, _, name = location[len(DATAMAN) :].partition("/")
            host, port = split_address(address, f"{DATAMAN}HOST:PORT/NAME")
            self._engine, self._name = "DataMan", name or "stream"
            # DataMan drops steps once its own timeout has passed, so that must be as long as ours.
            defaults = {"IPAddress": host, "Port": str(port), "Timeout": f"{config.timeout:.0f}"}
        else:
            self._contact_file = Path(location)
            self._engine, self._name = "SST", location.removesuffix(".sst")
            defaults = {"OpenTimeoutSecs": "10"}
        self._parameters = with_overrides(defaults, config.parameters)

    def peek(self, at_most_s: float = math.inf) -> Step | None:
        """Wait for the next step, and describe it without moving on.

        Return None at the end of the stream, which does not prove that the writer had finished.
        """
        if self._step is None:
            if self._child is None:
                message = self._connect(at_most_s)
            else:
                message = self._receive("the next step from", at_most_s)
            if "step" in message:
                self._step = Step(message["step"], message["variables"], message["stream_attrs"])
        return self._step

    def take(self, variable: str, largest: tuple[int, int]) -> Samples:
        """Read a variable from the step. `largest` is the largest shape that any step may have.

        The result is a view of shared memory, which the second `take` from now overwrites.
        """
        assert self._child is not None
        assert self._step is not None
        dtype, shape = (self._step.variables[variable][key] for key in ("dtype", "shape"))
        self._slots = self._slots or self._child.link.slots(_N_SLOTS, largest, dtype)
        self._slot = (self._slot + 1) % _N_SLOTS
        self._finish_step(
            variable=variable, slot=self._slot, n_slots=_N_SLOTS, shape=largest, dtype=dtype
        )
        return self._slots.chunk(self._slot, shape[1])

    def skip(self) -> None:
        self._finish_step(variable=None)

    def close(self) -> None:
        if self._child is not None:
            self._child.close()
        self._child = self._slots = self._step = None

    def _finish_step(self, **request: Any) -> None:
        assert self._child is not None
        self._step = None
        with suppress(ConnectionError):  # `_receive` reports a dead child, and with its cause
            self._child.link.send(**request)
        self._receive("the samples of a step from")

    def _connect(self, at_most_s: float) -> dict[str, Any]:
        """Start children until one opens the stream, and return its first message."""
        contact: bytes | None = None
        trouble = "its contact file does not exist yet"
        while True:
            if self._contact_file is not None:
                contact = self._await_new_contact(contact, trouble, at_most_s)
            _LOG.debug("Opening %s with the engine %s.", self._location, self._engine)
            self._child = Child(f"{__package__}._delta_process", sst_environment())
            self._child.link.send(engine=self._engine, name=self._name, parameters=self._parameters)
            try:
                return self._receive("the first step from")
            except _OpenFailedError as error:
                self.close()
                if self._contact_file is None:
                    raise InputError(self._why_dataman_failed(str(error))) from None
                _LOG.debug("Could not open %s: %s.", self._location, error)
                trouble = f"its contact file seems stale; {error}"

    def _await_new_contact(self, failed: bytes | None, trouble: str, at_most_s: float) -> bytes:
        """Wait for a contact file whose content is not the one that has `failed`.

        That one is never tried again, since its port may be another writer's by now.
        """
        while (contact := self._read_contact()) is None or contact == failed:
            waiting_for = f"Delta's generator at {self._location} ({trouble})"
            self._peer_timeout.check(waiting_for, at_most_s)
            time.sleep(TICK_S)
        return contact

    def _read_contact(self) -> bytes | None:
        assert self._contact_file is not None
        try:
            with self._contact_file.open("rb") as file:
                return file.read(_CONTACT_BYTES) or None
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"Cannot read {self._contact_file}: {error.strerror}.") from None

    def _receive(self, waiting_for: str, at_most_s: float = math.inf) -> dict[str, Any]:
        """Wait for the child's next message, and raise if it reports an error or has died."""
        assert self._child is not None
        try:
            while (message := self._child.link.receive(5 * TICK_S)) is None:
                self._peer_timeout.check(f"{waiting_for} {self._location}", at_most_s)
        except ConnectionError:
            error, was_open = (
                f"ADIOS2 ended{self._child.quote_last_output()}",
                self._slots is not None,
            )
        else:
            if "error" not in message:
                return message
            error, was_open = message["error"], message["was_open"]
        if not was_open:
            raise _OpenFailedError(error)
        raise RunStoppedError(f"{self._location} broke off ({error}).")

    def _why_dataman_failed(self, adios_error: str) -> str:
        # ADIOS2 tells only in words that an engine was not compiled in.
        if "compile" in adios_error:
            return (
                "This ADIOS2 has no DataMan engine: the one from PyPI lacks it. Install Intershot "
                "in its conda-forge environment (environment.yml), or have the generator use SST."
            )
        return f"Cannot open {self._location} ({adios_error})."
