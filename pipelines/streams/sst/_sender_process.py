"""The helper process behind an `intershot.Sender`, which serves the chunks and spills them.

Being a process, it takes no time from the program's interpreter, and it outlives a crash of the
program to save the buffer. The buffer is slots of shared memory, with one chunk in each.

The program first sends the job, and then these kinds of message:

- `begin` brings the announcement, once the first block has shown the shape and the type.
- `chunk` names a slot that holds the next chunk.
- `unfinished` names a slot that a failing program had only partly filled.
- `end` gives the stream's length, and the reason if the program failed.

This process answers with these:

- `listening` gives its address.
- `free` returns a slot whose chunk is durable.
- `alive` comes each second while it waits for a receiver after the `end`.
- `closed` says whether all was delivered, or `error` says what went wrong. Either is the last.
"""

import os
import shlex
import shutil
import signal
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from intershot.pipelines.analysis.power_scale import choose_power_scale, spectral_decades
from intershot.pipelines.config.model import StreamConfig
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import (
    InputError,
    IntershotError,
    PeerLostError,
    RunStoppedError,
    describe,
    printable,
)
from intershot.pipelines.core.observer import Progress
from intershot.pipelines.core.source import Samples
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.streams.address import SCHEME
from intershot.pipelines.streams.announcement import Announcement, Length
from intershot.pipelines.streams.security import load_key
from intershot.pipelines.streams.sst.outbox import BufferedOutbox
from intershot.pipelines.streams.sst.server import Server
from intershot.pipelines.streams.sst.spool import Spool, open_spool, spool_path
from intershot.pipelines.streams.timeout import TICK_S, PeerTimeout
from intershot.pipelines.system.child import Link, Slots, attach
from intershot.pipelines.system.durable import check_writable, refusing_unwritable

_SPILL_RETRY_S = 1.0
_MIN_FREE_BYTES = 2**20
_ALIVE_INTERVAL_S = 1.0
# Sending goes on only this long after the program is killed: it may restart, and need the port.
_LINGER_S = 2.0


def _main() -> None:
    # A batch system signals every process of a job, but the program decides when the stream ends.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    link = attach()
    outcome: dict[str, Any]
    try:
        outcome = {"kind": "closed", "is_delivered": _serve(link)}
    except (IntershotError, OSError) as error:
        is_refusal = isinstance(error, InputError)
        outcome = {"kind": "error", "text": describe(error), "is_refusal": is_refusal}
    try:
        link.send(**outcome)
    except ConnectionError:
        if outcome["kind"] == "error":  # The program is no longer there to raise it.
            _StderrObserver(is_verbose=True).warn(outcome["text"])


def _serve(link: Link) -> bool:
    """Serve the program's stream, and return whether all of it was delivered."""
    with ExitStack() as stack:
        helper = _Helper(link, link.await_parent(), stack)
        try:
            with suppress(ConnectionError):  # The program has gone without ending its stream.
                helper.run()
        finally:
            is_delivered = helper.finish()
        return is_delivered


class _Helper:
    """Takes the program's chunks into an outbox, which a server sends from."""

    def __init__(self, link: Link, job: dict[str, Any], stack: ExitStack) -> None:
        self._link = link
        self._stack = stack
        self._observer = _StderrObserver(job["verbose"])
        self._folder = Path(job["spill"])
        self._close_timeout = job["close_timeout"]
        config = StreamConfig.model_validate(job["stream"])
        server = Server(job["listen"], config, load_key(config), self._observer)
        self._server = stack.enter_context(server)
        self._server.note = "its program has not put a chunk yet"
        with refusing_unwritable(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            check_writable(self._folder)
            if shutil.disk_usage(self._folder).free < _MIN_FREE_BYTES:
                raise InputError(f"Cannot spill to {self._folder}: its disk is full.")
        self._outbox: BufferedOutbox | None = None
        """There is none before the first chunk, which completes the announcement."""
        self._next_spill_at = 0.0
        self._is_spilling = False
        self._has_spill_failed = False

    def run(self) -> None:
        """Follow the program's messages to its `end`, and then wait for a receiver."""
        self._notify("listening", address=self._server.address)
        has_ended = False
        while not has_ended:
            self._server.check()
            is_busy = self._tend_buffer()
            while not has_ended and (message := self._link.receive(0 if is_busy else TICK_S)):
                is_busy = True
                self._handle(message)
                has_ended = message["kind"] == "end"
        if self._outbox is not None:
            with suppress(PeerLostError):  # `finish` keeps what was not delivered.
                self._await_delivery()

    def finish(self) -> bool:
        """Spill what is left in memory, and return whether the whole stream was delivered."""
        if (outbox := self._outbox) is None:
            return False
        spool, server = outbox.spool, self._server
        try:
            outbox.release()
            while outbox.spill_one(is_urgent=True):
                outbox.release()
        except OSError as error:
            raise RunStoppedError(
                f"Chunks {ChunkSet.of(outbox.buffered)} are lost: no receiver took them, and "
                f"writing to {spool.path} failed ({error.strerror})."
            ) from error
        if not spool.is_closed:  # The program was killed.
            deadline = time.monotonic() + _LINGER_S
            while spool.held and server.has_receiver and time.monotonic() <= deadline:
                time.sleep(TICK_S)
        if server.is_delivered:
            spool.acknowledge(server.stored)
        else:
            spool.extend_to(outbox.length)
        # Even without chunks, the spool may hold an end that the receiver has yet to hear of.
        spool.remove_if_empty = server.is_delivered or not outbox.length.is_final
        if spool.held or not spool.remove_if_empty:
            self._warn_of_undelivered(spool)
        return server.is_delivered and not spool.held

    def _handle(self, message: dict[str, Any]) -> None:
        match message["kind"]:
            case "begin":
                self._begin(message["announcement"], message["n_slots"])
            case "chunk":
                self._add_chunk(message["index"], message["slot"], message["n_samples"])
            case "unfinished":
                self._save_unfinished(message["slot"], message["n_samples"])
            case "end":
                self._end(message["n_samples"], message["fault"])

    def _begin(self, draft: dict[str, Any], n_slots: int) -> None:
        self._draft = Announcement.model_validate(draft)
        self._n_slots = n_slots
        self._slots: Slots = self._link.slots(n_slots, self._draft.chunk_shape, self._draft.dtype)

    def _add_chunk(self, index: int, slot: int, n_samples: int) -> None:
        samples = self._slots.chunk(slot, n_samples)
        if self._outbox is None:
            self._outbox = self._open_outbox(samples)
        self._outbox.add(index, slot, samples)
        self._server.outbox = self._outbox

    def _open_outbox(self, first_chunk: Samples) -> BufferedOutbox:
        """Complete the announcement from the first chunk, and open the spool of that shot."""
        draft = self._draft
        # ECEI data becomes dT/T, whose cross-power needs no scale.
        decades = [] if draft.volts_per_count else spectral_decades(first_chunk, draft.sample_rate)
        facts = {"fingerprint": checksum(first_chunk), "power_scale": choose_power_scale(decades)}
        announcement = Announcement.model_validate(draft.model_dump() | facts)
        path = spool_path(self._folder, announcement)
        with refusing_unwritable(path):
            spool = self._stack.enter_context(open_spool(path, self._observer, announcement))
        return BufferedOutbox(spool, self._n_slots)

    def _save_unfinished(self, slot: int, n_samples: int) -> None:
        """Save a partial chunk as a file. Sent as a chunk, it would end the stream for good."""
        file = self._folder / f"unfinished-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.npy"
        try:
            np.save(file, self._slots.chunk(slot, n_samples))
            fate = f"are kept in {file}"
        except OSError as error:
            fate = f"are lost ({describe(error)})"
        self._observer.warn(f"The last {n_samples} samples did not fill a chunk, and {fate}.")

    def _end(self, n_samples: int, fault: str) -> None:
        """Close the outbox. After a fault the length is not final, so the program can resume."""
        if self._outbox is not None:
            self._outbox.extend_to(Length(n_samples, is_final=not fault))
            self._outbox.spool.note = fault
            self._outbox.spool.is_closed = True

    def _await_delivery(self) -> None:
        """Wait for a receiver to take the rest, or raise a PeerLostError at the close timeout."""
        peer_timeout = PeerTimeout(self._close_timeout, self._observer)
        next_alive_at = 0.0
        is_busy = True
        while True:
            if time.monotonic() > next_alive_at:
                self._notify("alive")
                next_alive_at = time.monotonic() + _ALIVE_INTERVAL_S
            self._server.wait(peer_timeout, 0 if is_busy else TICK_S)
            if self._server.is_delivered:
                return
            is_busy = self._tend_buffer()
            self._link.receive(0)  # Nothing more comes, but this raises if the program has gone.

    def _tend_buffer(self) -> bool:
        """Free the slots of durable chunks, and spill a chunk if one is due.

        Return whether one was spilled, in which case another may be due at once.
        """
        if (outbox := self._outbox) is None:
            return False
        for slot in outbox.release():
            self._notify("free", slot=slot)
        if self._is_spilling and not outbox.spool.held:
            self._observer.say("The receiver has caught up.")
            self._is_spilling = False
        try:
            if time.monotonic() < self._next_spill_at or not outbox.spill_one():
                return False
        except OSError as error:
            if not self._has_spill_failed:
                self._observer.warn(
                    f"Cannot spill to {outbox.spool.path} ({error.strerror}). Once the buffer is "
                    "full, put() waits for the receiver or the disk."
                )
            self._has_spill_failed = True
            self._next_spill_at = time.monotonic() + _SPILL_RETRY_S
            return False
        if not self._is_spilling:
            self._observer.say(
                f"Waiting for a receiver to take chunks. They spill to {self._folder}."
            )
        self._is_spilling = True
        self._has_spill_failed = False
        return True

    def _warn_of_undelivered(self, spool: Spool) -> None:
        folder, address = shlex.quote(str(spool.path)), self._server.address.removeprefix(SCHEME)
        self._observer.warn(
            f"Shot {spool.announcement.shot_id} is not wholly delivered (chunks kept: "
            f"{spool.held or 'none'}). To finish: submit-workflow send {folder} --listen {address}"
        )

    def _notify(self, kind: str, **details: Any) -> None:
        # Even if the program has gone, the chunks that it put before must still be read.
        with suppress(ConnectionError):
            self._link.send(kind=kind, **details)


class _StderrObserver:
    """Prints messages to the standard error that this process shares with the program."""

    def __init__(self, is_verbose: bool) -> None:
        self._is_verbose = is_verbose

    def say(self, message: str) -> None:
        if self._is_verbose:
            self._print(message)

    def warn(self, message: str) -> None:
        self._print(f"Warning: {message}")

    def progress(self, progress: Progress) -> None:
        """Show nothing, since a running count would clutter the program's own output."""

    def _print(self, message: str) -> None:
        # The pipe may have gone with the program, which must not stop the buffer being saved.
        with suppress(OSError):
            print(
                time.strftime("%H:%M:%S"),
                "intershot:",
                printable(message),
                file=sys.stderr,
                flush=True,
            )


if __name__ == "__main__":
    _main()
