"""The steps of a plain ADIOS2 stream, through a supervised child process."""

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

DATAMAN = "dataman://"

# The child fills one while the chunk in the other is written.
_N_SLOTS = 2


class _NotOpenedError(RunStoppedError):
    pass


@dataclass(frozen=True)
class Step:
    number: int
    variables: dict[str, dict[str, Any]]
    """The `dtype` and `shape` of each 2-D one."""
    stream_attrs: str | None


class DeltaReader:
    def __init__(self, location: str, config: StreamConfig, peer_timeout: PeerTimeout) -> None:
        self._location, self._peer_timeout = location, peer_timeout
        self._child: Child | None = None
        self._slots: Slots | None = None
        self._slot = 0
        self._step: Step | None = None
        self._contact: Path | None = None
        usual = {"OpenTimeoutSecs": "10"}
        if location.lower().startswith(DATAMAN):
            address, _, name = location[len(DATAMAN) :].partition("/")
            host, port = split_address(address, f"{DATAMAN}HOST:PORT/NAME")
            self._engine, self._name = "DataMan", name or "stream"
            # After its Timeout, DataMan drops steps.
            usual = {"IPAddress": host, "Port": str(port), "Timeout": f"{config.timeout:.0f}"}
        else:
            self._contact = Path(location)
            self._engine, self._name = "SST", location.removesuffix(".sst")
        self._parameters = with_overrides(usual, config.parameters)

    def peek(self, at_most_s: float = math.inf) -> Step | None:
        """The step that `take` or `skip` is for. None at the end, which proves nothing."""
        if self._step is None:
            message = (
                self._hear("the next step from", at_most_s)
                if self._child
                else self._connect(at_most_s)
            )
            if "step" in message:
                self._step = Step(message["step"], message["variables"], message["stream_attrs"])
        return self._step

    def take(self, variable: str, largest: tuple[int, int]) -> Samples:
        """Valid until the next call but one."""
        assert self._child is not None
        assert self._step is not None
        link, about = self._child.link, self._step.variables[variable]
        self._slots = self._slots or link.slots(_N_SLOTS, largest, about["dtype"])
        self._slot = (self._slot + 1) % _N_SLOTS
        self._order(
            variable=variable,
            slot=self._slot,
            n_slots=_N_SLOTS,
            shape=largest,
            dtype=about["dtype"],
        )
        return self._slots.chunk(self._slot, about["shape"][1])

    def skip(self) -> None:
        self._order(variable=None)

    def close(self) -> None:
        if self._child is not None:
            self._child.close()
        self._child = self._slots = self._step = None

    def _order(self, **order: Any) -> None:
        assert self._child is not None
        self._step = None
        with suppress(ConnectionError):  # the answer says more
            self._child.link.send(**order)
        self._hear("the samples of a step from")

    def _connect(self, at_most_s: float) -> dict[str, Any]:
        tried: bytes | None = None
        trouble = "its contact file does not exist yet"
        while True:
            # A contact file that failed is not used again: its port may be another writer's by now.
            while self._contact and (contact := self._read_contact()) in (None, tried):
                waiting_for = f"Delta's generator at {self._location} ({trouble})"
                self._peer_timeout.check(waiting_for, at_most_s)
                time.sleep(TICK_S)
            self._child = Child(f"{__package__}._delta_process", sst_environment())
            self._child.link.send(engine=self._engine, name=self._name, parameters=self._parameters)
            try:
                return self._hear("the first step from")
            except _NotOpenedError as error:
                self.close()
                if self._contact is None:
                    raise InputError(self._why_no_dataman(str(error))) from None
                tried, trouble = contact, f"its contact file seems stale; {error}"

    def _read_contact(self) -> bytes | None:
        assert self._contact is not None
        try:
            with self._contact.open("rb") as file:
                return file.read(4096) or None
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"Cannot read {self._contact}: {error.strerror}.") from None

    def _hear(self, what: str, at_most_s: float = math.inf) -> dict[str, Any]:
        assert self._child is not None
        try:
            while (message := self._child.link.receive(5 * TICK_S)) is None:
                self._peer_timeout.check(f"{what} {self._location}", at_most_s)
        except ConnectionError:
            message = {"error": f"ADIOS2 ended{self._child.last_words()}", "was_open": self._slots}
        if "error" not in message:
            return message
        if not message["was_open"]:
            raise _NotOpenedError(message["error"])
        raise RunStoppedError(f"{self._location} broke off ({message['error']}).")

    def _why_no_dataman(self, error: str) -> str:
        if "compile" not in error:
            return f"Cannot open {self._location} ({error})."
        return (
            "This ADIOS2 has no DataMan engine: the one from PyPI lacks it. Install Intershot in "
            "its conda-forge environment (environment.yml), or have the generator use SST."
        )
