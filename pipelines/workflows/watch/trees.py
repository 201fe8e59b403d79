"""Watch an MDSplus tree: follow its current shot, wait for that shot's data, and run it.

A tree's shot number is set before the discharge, and its digitisers store their data afterwards,
one by one. The number may have moved on by then.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from intershot.pipelines.catalogue import State
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.engine.assignment import RunMode
from intershot.pipelines.readers.formats.mdsplus import selected_signals
from intershot.pipelines.readers.mdsplus.connection import (
    Address,
    Connection,
    NoServerError,
    NoShotError,
    ServerLostError,
    is_mdsplus,
)
from intershot.pipelines.readers.mdsplus.signals import SignalReader
from intershot.pipelines.store.summary import Summary
from intershot.pipelines.system.extras import require_extra
from intershot.pipelines.workflows.run import Run
from intershot.pipelines.workflows.watch.session import WatchSession

_POLL_S, _LONGEST_POLL_S, _RECONNECT_S = 0.5, 5.0, 2.0
# A shot that lacks some signals must be unchanged for this many times `watch.settle_time`.
_SETTLE_TIMES_IF_PARTIAL = 10
# A shot is followed for this long after the next has become current.
_OVERTAKEN_S = 600.0
# A larger step in the shot number starts another series, and does not mean that shots were missed.
_MAX_MISSED = 20
_MAX_ATTEMPTS = 3


@dataclass
class _Shot:
    """What is known of a shot that is still followed."""

    address: Address
    lengths: dict[str, int] = field(default_factory=dict)
    """The number of samples of each signal that has any, in the order of their arrival."""
    changed_at: float = 0.0
    overtaken_at: float = math.inf
    is_taken: bool = False
    """Whether it was run as it is now."""
    n_attempts: int = 0
    said: set[str] = field(default_factory=set)

    @property
    def is_due(self) -> bool:
        """Whether it has data that has yet to be run."""
        return bool(self.lengths) and not self.is_taken


def check_tree(location: str, config: SourceConfig) -> str:
    """Refuse what can be refused without the server, and return the tree's plain address."""
    address = Address.parse(location)
    if address.shot:
        raise InputError(f"{location} is one shot, for `run`. A watch takes no shot number.")
    selected_signals(location, config)
    require_extra("mdsplus")
    return str(replace(address, shot=None))


class TreeWatch:
    """Follows one tree on the thread that calls `run`, and runs its shots one at a time."""

    def __init__(self, session: WatchSession, location: str) -> None:
        self._session, self._address = session, Address.parse(location)
        self._source = session.config.source
        self._signals = list(selected_signals(location, self._source).values())
        self._listener = session.observer.for_shot(self._address.tree)
        self._current: int | None = None
        self._shots: dict[int, _Shot] = {}
        self._is_look_due = True
        self.trouble = ""
        """Why the server cannot be asked at present, if it cannot."""

    @property
    def is_busy(self) -> bool:
        """Whether a shot may be about to start, so that the watch is not idle."""
        is_any_due = any(shot.is_due for shot in list(self._shots.values()))
        return not self.trouble and (self._is_look_due or is_any_due)

    def run(self) -> None:
        for number in self._unfinished_shots():
            self._follow(number).overtaken_at = time.monotonic()
        while not self._session.ending.is_set():
            try:
                shot = self._await_shot()
            except (InputError, ServerLostError) as error:
                if str(error) != self.trouble:
                    self._listener.warn(f"{error} The watch keeps trying.")
                self.trouble = str(error)
                self._session.ending.wait(_RECONNECT_S)
            else:
                if shot is not None:
                    self._attempt(shot)

    def _unfinished_shots(self) -> Iterator[int]:
        """Yield the shots of this tree that an earlier watch left unfinished."""
        for shot in self._session.catalogue.shots:
            location = shot.input
            if is_mdsplus(location) and shot.has_store and shot.state is not State.COMPLETE:
                address = Address.parse(location)
                if address.shot and replace(address, shot=None) == self._address:
                    yield address.shot

    def _follow(self, number: int) -> _Shot:
        return self._shots.setdefault(number, _Shot(replace(self._address, shot=number)))

    def _await_shot(self) -> _Shot | None:
        """Ask the server until a shot is ready, and take the newest. None means the watch ends."""
        with Connection(self._address, self._source.timeout) as connection:
            while True:
                began = time.monotonic()
                self._note_current(connection.current_shot())
                self.trouble = ""
                for number in sorted(self._shots, reverse=True):
                    shot = self._shots[number]
                    if self._is_ready(shot, connection, number):
                        return shot
                    if not shot.is_due and began > shot.overtaken_at + _OVERTAKEN_S:
                        del self._shots[number]
                        if not shot.lengths:
                            self._listener.warn(f"Shot {number} got no data, and is given up.")
                self._is_look_due = False
                # Looking costs the server time, so a slow look is followed by a longer rest.
                rest = min(_POLL_S + 3 * (time.monotonic() - began), _LONGEST_POLL_S)
                if self._session.ending.wait(rest):
                    return None

    def _note_current(self, current: int) -> None:
        before, self._current = self._current, current
        if current == before:
            return
        if before and 0 < current - before <= _MAX_MISSED:
            for missed in range(before + 1, current):
                self._follow(missed)
        for shot in self._shots.values():
            shot.overtaken_at = min(shot.overtaken_at, time.monotonic())
        if current:
            self._follow(current).overtaken_at = math.inf
            self._is_look_due = True
        else:
            self._listener.say("Waiting for the tree to have a current shot.")

    def _is_ready(self, shot: _Shot, connection: Connection, number: int) -> bool:
        """Look for new data, and tell whether the shot has some that has stopped changing."""
        try:
            connection.open_shot(number)
        except NoShotError as error:
            self._say_once(shot, f"Waiting for shot {number}. {error}")
            return False
        except InputError as error:
            self._say_once(shot, f"{error} The watch keeps trying.", is_warning=True)
            return False
        self._count_samples(shot, SignalReader(connection, shot.address, self._source))
        # Only a tree that is opened anew shows a subtree that has appeared meanwhile.
        connection.close_shot(number)
        n_empty = len({*self._signals} - shot.lengths.keys())
        if shot.is_taken:
            return False
        if not shot.lengths:
            self._say_once(shot, f"Waiting for the data of shot {number}.")
            return False
        settle_time = self._session.config.watch.settle_time
        if n_empty:
            self._say_once(shot, f"Waiting for the rest of the data of shot {number}.")
            settle_time *= _SETTLE_TIMES_IF_PARTIAL
        return time.monotonic() - shot.changed_at >= settle_time

    def _count_samples(self, shot: _Shot, reader: SignalReader) -> None:
        """Ask about the empty signals, and about the latest of the others, which may yet grow."""
        empty = [signal for signal in self._signals if signal not in shot.lengths]
        latest = [] if shot.is_taken else list(shot.lengths)[-1:]
        problems = []
        for signal in [*latest, *empty]:
            try:
                length = reader.count_samples(signal)
            except InputError as error:  # the node may be in a subtree that is still to come
                problems.append(str(error))
                continue
            if length and length != shot.lengths.get(signal):
                shot.lengths[signal] = length
                shot.changed_at, shot.is_taken, shot.n_attempts = time.monotonic(), False, 0
        if problems:
            self._say_once(shot, problems[0], is_warning=True)

    def _say_once(self, shot: _Shot, message: str, *, is_warning: bool = False) -> None:
        if message not in shot.said:
            shot.said.add(message)
            (self._listener.warn if is_warning else self._listener.say)(message)

    def _attempt(self, shot: _Shot) -> None:
        location, name = str(shot.address), f"{shot.address.tree}_{shot.address.shot}"
        observer = self._session.observer.for_shot(name)
        shot.is_taken = True
        shot.n_attempts += 1
        may_retry = shot.n_attempts < _MAX_ATTEMPTS

        def run() -> Summary:
            try:
                return self._session.run_recorded(
                    Run(RunMode.FILE, self._session.config_for(location)),
                    name,
                    observer,
                    lambda source: source["path"] == location,
                )
            except (NoServerError, ServerLostError):
                shot.is_taken = not may_retry
                raise

        self._session.attempt(location, run, observer, "The watch goes on.")
        if shot.is_taken and shot.lengths.keys() >= {*self._signals}:
            assert shot.address.shot is not None
            del self._shots[shot.address.shot]
