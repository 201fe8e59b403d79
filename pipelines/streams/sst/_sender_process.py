"""The process behind an `intershot.Sender`.

It takes no time from the program's interpreter, and outlives a crash to save the buffer.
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
)
from intershot.pipelines.core.observer import Progress
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.streams.address import SCHEME
from intershot.pipelines.streams.announcement import Announcement, Length
from intershot.pipelines.streams.security import load_key
from intershot.pipelines.streams.sst.buffered_outbox import BufferedOutbox
from intershot.pipelines.streams.sst.server import Server
from intershot.pipelines.streams.sst.spool import open_spool, spool_for
from intershot.pipelines.streams.timeout import TICK_S, PeerTimeout
from intershot.pipelines.system.child import Link, Slots, attach
from intershot.pipelines.system.durable import check_writable, refusing_unwritable

_SPILL_RETRY_S = 1.0
_LEAST_FREE_BYTES = 2**20
# Short, since a program that was killed may start again, and will need the port.
_AFTER_DEATH_S = 2.0


class _Log:
    def __init__(self, is_talkative: bool) -> None:
        self._is_talkative = is_talkative

    def say(self, message: str) -> None:
        if self._is_talkative:
            self._print(message)

    def warn(self, message: str) -> None:
        self._print(f"Warning: {message}")

    def progress(self, progress: Progress) -> None:
        """The program's output is no place for a count."""

    def _print(self, message: str) -> None:
        with suppress(OSError):  # the pipe may have gone with the program, and the data comes first
            print(time.strftime("%H:%M:%S"), "intershot:", message, file=sys.stderr, flush=True)


class _Helper:
    def __init__(self, link: Link, job: dict[str, Any], stack: ExitStack) -> None:
        self._link, self._stack, self._log = link, stack, _Log(job["verbose"])
        self._folder, self._close_timeout = Path(job["spill"]), job["close_timeout"]
        config = StreamConfig.model_validate(job["stream"])
        server = Server(job["listen"], config, load_key(config), self._log)
        self.server = stack.enter_context(server)
        self.server.note = "its program has not put a chunk yet"
        with refusing_unwritable(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            check_writable(self._folder)
            if shutil.disk_usage(self._folder).free < _LEAST_FREE_BYTES:
                raise InputError(f"Cannot spill to {self._folder}: its disk is full.")
        self._outbox: BufferedOutbox | None = None
        self._next_spill = 0.0
        self._is_spilling = self._has_disk_trouble = False

    def run(self) -> None:
        """Until the program has closed the sender and the wait for a receiver is over."""
        peer_timeout: PeerTimeout | None = None
        next_sign = 0.0
        while not self.server.is_delivered:
            self.server.check()
            is_busy = self._tend_buffer()
            while message := self._link.receive(0 if is_busy or peer_timeout else TICK_S):
                is_busy = True
                if "announcement" in message:
                    self._prepare(message["announcement"], message["n_slots"])
                elif "unfinished" in message:
                    self._keep_unfinished(message["unfinished"], message["n_samples"])
                elif "slot" in message:
                    self._add(message["index"], message["slot"], message["n_samples"])
                elif self._outbox is None:
                    return
                else:
                    peer_timeout = self._end(self._outbox, message["n_samples"], message["fault"])
            if peer_timeout is not None:
                if time.monotonic() > next_sign:
                    self.tell(is_alive=True)
                    next_sign = time.monotonic() + 1
                with suppress(PeerLostError):
                    self.server.wait(peer_timeout, 0 if is_busy else TICK_S)
                    continue
                return

    def tell(self, **message: Any) -> None:
        with suppress(ConnectionError):  # what the program put before it went is still to be read
            self._link.send(**message)

    def save(self) -> dict[str, Any]:
        """Spill what is left, and tell what that is."""
        if (outbox := self._outbox) is None:
            return {"is_delivered": False}
        spool = outbox.spool
        try:
            outbox.release()
            while outbox.spill_one(is_urgent=True):
                outbox.release()
        except OSError as error:
            raise RunStoppedError(
                f"Chunks {ChunkSet.of(outbox.buffered)} are lost: no receiver took them, and "
                f"writing to {spool.path} failed ({error.strerror})."
            ) from error
        deadline = time.monotonic() + _AFTER_DEATH_S
        while not spool.is_closed and spool.held and self.server.has_receiver:
            if time.monotonic() > deadline:
                break
            time.sleep(TICK_S)
        if self.server.is_delivered:
            spool.acknowledge(self.server.stored)
        else:
            spool.reach(outbox.length)
        # Even without chunks, it may hold an end that the receiver has yet to hear of.
        spool.is_spent = self.server.is_delivered or not outbox.length.is_final
        if spool.held or not spool.is_spent:
            folder, address = shlex.quote(str(spool.path)), self.server.address.removeprefix(SCHEME)
            self._log.warn(
                f"Shot {spool.announcement.shot_id} is not wholly delivered (chunks kept: "
                f"{spool.held or 'none'}). To finish: "
                f"submit-workflow send {folder} --listen {address}"
            )
        return {"is_delivered": self.server.is_delivered and not spool.held}

    def _prepare(self, draft: dict[str, Any], n_slots: int) -> None:
        self._draft, self._n_slots = Announcement.model_validate(draft), n_slots
        self._slots: Slots = self._link.slots(n_slots, self._draft.chunk_shape, self._draft.dtype)

    def _add(self, index: int, slot: int, n_samples: int) -> None:
        samples, draft = self._slots.chunk(slot, n_samples), self._draft
        if self._outbox is None:
            decades = [] if draft.volts_per_count else spectral_decades(samples, draft.sample_rate)
            facts = {"fingerprint": checksum(samples), "power_scale": choose_power_scale(decades)}
            announcement = Announcement.model_validate(draft.model_dump() | facts)
            path = spool_for(self._folder, announcement)
            with refusing_unwritable(path):
                spool = self._stack.enter_context(open_spool(path, self._log, announcement))
            self._outbox = BufferedOutbox(spool, self._n_slots)
        self._outbox.add(index, slot, samples)
        self.server.outbox = self._outbox

    def _keep_unfinished(self, slot: int, n_samples: int) -> None:
        """As a chunk it would end the stream, which could then not be resumed."""
        file = self._folder / f"unfinished-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.npy"
        try:
            np.save(file, self._slots.chunk(slot, n_samples))
            fate = f"are kept in {file}"
        except OSError as error:
            fate = f"are lost ({describe(error)})"
        self._log.warn(f"The last {n_samples} samples did not fill a chunk, and {fate}.")

    def _end(self, outbox: BufferedOutbox, n_samples: int, fault: str) -> PeerTimeout:
        """A program that failed has not reached its shot's end, and may start again."""
        outbox.reach(Length(n_samples, is_final=not fault))
        outbox.spool.note, outbox.spool.is_closed = fault, True
        return PeerTimeout(self._close_timeout, self._log)

    def _tend_buffer(self) -> bool:
        """Whether there may be more to do at once."""
        if (outbox := self._outbox) is None:
            return False
        for slot in outbox.release():
            self.tell(free=slot)
        if self._is_spilling and not outbox.spool.held:
            self._log.say("The receiver has caught up.")
            self._is_spilling = False
        try:
            if time.monotonic() < self._next_spill or not outbox.spill_one():
                return False
        except OSError as error:
            if not self._has_disk_trouble:
                self._log.warn(
                    f"Cannot spill to {outbox.spool.path} ({error.strerror}). Once the buffer is "
                    "full, put() waits for the receiver or the disk."
                )
            self._has_disk_trouble, self._next_spill = True, time.monotonic() + _SPILL_RETRY_S
            return False
        if not self._is_spilling:
            self._log.say(f"Waiting for a receiver to take chunks. They spill to {self._folder}.")
        self._is_spilling, self._has_disk_trouble = True, False
        return True


def _serve(link: Link) -> dict[str, Any]:
    with ExitStack() as stack:
        helper = _Helper(link, link.await_parent(), stack)
        try:
            helper.tell(address=helper.server.address)
            with suppress(ConnectionError):  # the program has gone without ending its stream
                helper.run()
        finally:
            outcome = helper.save()
        return outcome


if __name__ == "__main__":
    # A batch system signals every process. The program decides when the stream ends.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    parent = attach()
    try:
        last_words = _serve(parent)
    except (IntershotError, OSError) as error:
        last_words = {"error": describe(error), "is_refusal": isinstance(error, InputError)}
    try:
        parent.send(**last_words)
    except ConnectionError:
        if "error" in last_words:
            _Log(is_talkative=True).warn(last_words["error"])
