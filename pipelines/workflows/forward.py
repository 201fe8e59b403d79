"""`submit-workflow forward`: monitor EPICS variables, and publish each update to Kafka."""

import importlib.metadata
import json
import os
import queue
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import NoReturn

import streaming_data_types as ess
from p4p import Value
from p4p.client.thread import Context, Disconnected

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import InputError, IntershotError, describe
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.streams.kafka import epics
from intershot.pipelines.streams.kafka.messages import NS_PER_MS, describe_duration
from intershot.pipelines.streams.kafka.publisher import Publisher
from intershot.pipelines.streams.timeout import TICK_S

_HEARTBEAT_S = 2.0
_REMINDER_S = 15.0
_EXIT_S = 5.0
_QUEUE_LENGTH = 32
_REQUEST = f"record[queueSize={_QUEUE_LENGTH}]field()"


@dataclass
class Counters:
    """One variable's counts. The fields' names are keys in the heartbeat's JSON."""

    connected: bool = False
    received: int = 0
    published: int = 0
    """The number of messages that the broker has acknowledged."""
    dropped_by_epics: int = 0
    undelivered: int = 0
    unsupported: int = 0
    restamped: int = 0
    """The number of updates whose `dataTimeStamp` was from a wrong clock, and was not used."""


class Forwarder:
    """Publishes the updates of the variables `names`, and starts and stops shots by another.

    p4p's threads only fill a queue. Everything else happens on the thread that calls `run`.
    """

    def __init__(
        self,
        names: Sequence[str],
        shot_variable: str | None,
        location: str,
        config: Config,
        listener: Listener,
    ) -> None:
        if not all(name.strip() for name in names) or shot_variable == "":
            raise InputError("A process variable's name is empty.")
        self._publisher, self._listener = Publisher(location, config), listener
        self._shot_variable, self._shot = shot_variable, ""
        self._counters = {name: Counters() for name in (*names, *filter(None, [shot_variable]))}
        self._updates: queue.Queue[tuple[str, Value | Exception]] = queue.Queue(_QUEUE_LENGTH)
        self._last_frames: dict[str, tuple[int, epics.Times]] = {}
        """The ID and own times of each variable's latest frame."""
        self._last_numbers: dict[str, bytes] = {}
        """The latest `f144` message of each variable."""
        self._warned_at: dict[tuple[str, str], float] = {}
        self._ending = threading.Event()
        self._n_heartbeats = self._n_heartbeats_answered = 0

    def run(self) -> NoReturn:
        """Forward until interrupted. Then publish what is left, and report the counts."""
        with ExitStack() as stack:
            stack.callback(self._report_counters)
            stack.enter_context(closing(self._publisher))
            stack.callback(self._drain)
            context = stack.enter_context(Context("pva", nt=False))
            for name in self._counters:
                callback = partial(self._enqueue, name)
                stack.enter_context(
                    context.monitor(name, callback, _REQUEST, notify_disconnect=True)
                )
            stack.callback(self._ending.set)
            location = self._publisher.connection.location
            self._listener.say(f"Forwarding {', '.join(self._counters)} to {location}.")
            next_heartbeat = time.monotonic() + _HEARTBEAT_S
            while True:
                with suppress(queue.Empty):
                    self._forward(*self._updates.get(timeout=TICK_S))
                self._publisher.poll(0)
                if time.monotonic() >= next_heartbeat:
                    self._publish_heartbeat()
                    next_heartbeat = time.monotonic() + _HEARTBEAT_S

    def _enqueue(self, name: str, update: Value | Exception) -> None:
        """Queue an update. While the queue is full, EPICS drops frames, which their IDs show."""
        while not self._ending.is_set():
            with suppress(queue.Full):
                self._updates.put((name, update), timeout=TICK_S)
                return

    def _forward(self, name: str, update: Value | Exception) -> None:
        counters = self._counters[name]
        if isinstance(update, Exception):
            if counters.connected or not isinstance(update, Disconnected):
                reason = "" if isinstance(update, Disconnected) else f" ({describe(update)})"
                self._listener.warn(f"{name} is disconnected{reason}.")
            counters.connected = False
            return
        if not counters.connected:
            counters.connected = True
            self._listener.say(f"{name} is connected.")
        counters.received += 1
        try:
            time_ns, clock_error_s = epics.stamp_of(update, time.time_ns())
            if clock_error_s is not None:
                self._note_wrong_clock(name, clock_error_s)
            if name == self._shot_variable:
                self._change_shot(name, str(epics.plain_value(update) or "").strip(), time_ns)
            elif epics.is_frame(update):
                self._forward_frame(name, update, time_ns)
            else:
                self._last_numbers[name] = epics.encode_number(name, update, time_ns)
                self._publish(name, self._last_numbers[name])
        except Exception as error:  # noqa: BLE001  (A server may send any structure.)
            counters.unsupported += 1
            self._warn(name, "unsupported", f"{name} is not forwarded: {describe(error)}.")

    def _note_wrong_clock(self, name: str, error_s: float) -> None:
        self._counters[name].restamped += 1
        if self._counters[name].restamped == 1:
            self._listener.warn(
                f"The dataTimeStamp of {name} is {describe_duration(abs(error_s))} "
                f"{'ahead' if error_s > 0 else 'behind'}, so its frames get the time at which they "
                "were posted. That time jitters: analyse them with --set kafka.place_by=id."
            )

    def _forward_frame(self, name: str, frame: Value, time_ns: int) -> None:
        number, last = frame["uniqueId"], self._last_frames.get(name)
        identity = number, epics.times_of(frame)
        if identity == last and any(identity[1]):  # A new connection repeats the latest frame.
            return
        if (message := epics.encode_frame(name, frame, time_ns)) is None:
            return
        self._last_frames[name] = identity
        if last is not None and (n_dropped := number - last[0] - 1) > 0:
            self._counters[name].dropped_by_epics += n_dropped
            total = self._counters[name].dropped_by_epics
            text = (
                f"EPICS dropped {n_dropped} frames of {name} before ID {number} ({total} in all)."
            )
            self._warn(name, "dropped", text)
        self._publish(name, message)

    def _change_shot(self, name: str, shot: str, time_ns: int) -> None:
        """Stop the current shot and start the new one. An empty value or 0 means no shot."""
        shot = "" if shot == "0" else shot.removesuffix(".0")  # The number may be a float.
        if shot == self._shot:
            return
        if self._shot:
            stop_ms = -(-time_ns // NS_PER_MS)
            self._publish(name, ess.serialise_6s4t(self._shot, self._shot, stop_time=stop_ms))
            self._listener.say(f"Shot {self._shot} has stopped.")
        if shot:
            start_ms = time_ns // NS_PER_MS
            facts = {"run_name": shot, "instrument_name": "", "broker": ""}
            self._publish(name, ess.serialise_pl72(shot, "", start_time=start_ms, **facts))
            self._listener.say(f"Shot {shot} has started.")
            # A value that never changes would otherwise be in no shot.
            for other, message in self._last_numbers.items():
                self._publish(other, message)
        self._shot = shot

    def _publish(self, name: str, message: bytes) -> None:
        def on_delivery(failure: IntershotError | str | None) -> None:
            if failure is None:
                self._counters[name].published += 1
            else:
                self._counters[name].undelivered += 1
                self._warn(name, "undelivered", f"An update of {name} is lost. {failure}")

        if not self._publisher.offer(message, on_delivery, key=name):
            on_delivery("The queue for Kafka is full.")

    def _publish_heartbeat(self) -> None:
        """Publish the counters as an `x5f2`, unless the last one is still unanswered."""

        def on_delivery(failure: IntershotError | None) -> None:
            self._n_heartbeats_answered += 1
            if failure is not None:
                self._warn("", "heartbeat", f"A heartbeat is lost. {failure}")

        if absent := [name for name, counters in self._counters.items() if not counters.connected]:
            self._warn("", "absent", f"Waiting for {', '.join(absent)} in EPICS.")
        if self._n_heartbeats > self._n_heartbeats_answered:
            waiting_for = self._publisher.connection.describe_wait("the broker")
            self._warn("", "broker", f"Waiting for {waiting_for}.")
            return
        variables = {name: asdict(counters) for name, counters in self._counters.items()}
        status = json.dumps({"variables": variables, "waiting": self._publisher.n_waiting})
        host, pid = socket.gethostname(), os.getpid()
        version = importlib.metadata.version("intershot")
        interval_ms = round(_HEARTBEAT_S * 1000)
        message = ess.serialise_x5f2(
            "intershot", version, f"forward:{host}:{pid}", host, pid, interval_ms, status
        )
        if self._publisher.offer(message, on_delivery, key="heartbeat"):
            self._n_heartbeats += 1

    def _drain(self) -> None:
        """Forward the queued updates, and give the broker a few seconds to take them."""
        while not self._updates.empty():
            self._forward(*self._updates.get_nowait())
        deadline = time.monotonic() + _EXIT_S
        while self._publisher.n_waiting and time.monotonic() < deadline:
            self._publisher.poll(TICK_S)

    def _report_counters(self) -> None:
        for name, counters in self._counters.items():
            self._listener.say(
                f"{name}: {counters.received} received, {counters.published} published, "
                f"{counters.dropped_by_epics} dropped by epics, "
                f"{counters.undelivered} undelivered, {counters.unsupported} unsupported."
            )

    def _warn(self, name: str, kind: str, text: str) -> None:
        """Warn, but only now and then for each variable and kind. The counters have the totals."""
        if time.monotonic() >= self._warned_at.get((name, kind), -_REMINDER_S) + _REMINDER_S:
            self._warned_at[name, kind] = time.monotonic()
            self._listener.warn(text)
