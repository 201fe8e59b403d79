"""The feed from an unchanged Delta generator, at `NAME.sst` or `dataman://HOST:PORT/NAME`.

Delta waits for no acknowledgement and announces no length. Only the steps' numbers show a gap,
and only `stream.expected_chunks`, the number of steps, shows that the shot is whole.
"""

import dataclasses
import logging
import math
import secrets

import numpy as np

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import InputError, RunStoppedError
from intershot.pipelines.core.timeline import MAX_CHUNKS
from intershot.pipelines.readers.delta_layout import choose_variable, describe_variable
from intershot.pipelines.readers.ecei import DELTA_LAYOUT, ecei_diagnostic, trigger_spans
from intershot.pipelines.streams.announcement import (
    MAX_CHUNK_BYTES,
    MAX_WINDOWS,
    Announcement,
    Length,
    announce,
)
from intershot.pipelines.streams.delta.reader import DATAMAN, DeltaReader, Step
from intershot.pipelines.streams.feed import ChunkCutter, Feed, Handshake, Sink
from intershot.pipelines.streams.security import StreamKey
from intershot.pipelines.streams.timeout import PeerTimeout

_LOG = logging.getLogger(__name__)

HAS_SHOT_ID = False
# After the last expected step, the feed waits this long to see whether more steps come.
_EXTRA_STEP_WAIT_S = 5.0
_LAYOUT = dataclasses.replace(DELTA_LAYOUT, name="Delta stream")


def recognises(location: str) -> bool:
    is_contact_file = location.endswith(".sst") and "://" not in location
    return is_contact_file or location.lower().startswith(DATAMAN)


def open_feed(config: Config, key: StreamKey, peer_timeout: PeerTimeout) -> Feed:
    return DeltaFeed(config, peer_timeout)


class DeltaFeed:
    """A `Feed` that announces the shot from its first step, and cuts the steps into chunks."""

    def __init__(self, config: Config, peer_timeout: PeerTimeout) -> None:
        self._config, self._peer_timeout = config, peer_timeout
        self._reader = DeltaReader(str(config.source.path), config.stream, peer_timeout)
        self.close = self._reader.close

    def await_handshake(self, at_most_s: float = math.inf) -> Handshake:
        step = self._first_step(at_most_s)
        if step.stream_attrs is None and step.number > 0:
            raise InputError(
                f"{self._config.source.path} is already at step {step.number}, and a reader that "
                "joins late is not given its attributes. Start the run before the generator."
            )
        return Handshake(self._announce(step, self._config.stream.shot_id), ChunkSet())

    def deliver(self, sink: Sink) -> None:
        self._peer_timeout.renew()
        source, shot = self._config.source, sink.announcement
        step = self._first_step()
        if step.stream_attrs and self._announce(step, shot.shot_id).identity != shot.identity:
            raise InputError(f"{source.path} is not the shot {shot.shot_id}.")
        variable = choose_variable(list(step.variables), source)
        step_samples = int(shot.description["step_samples"] or 0)
        cutter = ChunkCutter(sink)
        try:
            self._take_steps(variable, step_samples, shot, cutter)
        except RunStoppedError as error:
            cause = str(error)
        else:
            cause = f"{source.path} has ended."
        _LOG.debug("No more steps come, after %d samples: %s", cutter.position, cause)
        self._finish(sink, cutter, step_samples, cause)

    def _take_steps(
        self, variable: str, step_samples: int, shot: Announcement, cutter: ChunkCutter
    ) -> None:
        """Pass each step's samples to the cutter, and skip any step that is unlike the first."""
        largest = (len(shot.channels), step_samples)
        at_most_s = math.inf
        while (step := self._reader.peek(at_most_s)) is not None:
            self._peer_timeout.renew()
            found = step.variables.get(variable)
            if found and found["dtype"] == shot.dtype and _fits(found["shape"], largest):
                cutter.add(step.number * step_samples, self._reader.take(variable, largest))
            else:
                self._peer_timeout.listener.warn(
                    f"Step {step.number} is left out: its '{variable}' is {found or 'absent'}, "
                    f"and the first was {shot.dtype} of shape {largest}."
                )
                self._reader.skip()
            if step.number + 1 == self._config.stream.expected_chunks:
                at_most_s = _EXTRA_STEP_WAIT_S

    def _finish(self, sink: Sink, cutter: ChunkCutter, step_samples: int, cause: str) -> None:
        """Give the sink the shot's length, and raise if that is unknown or chunks are missing.

        `cause` is a sentence that says why no more steps come.
        """
        n_expected = self._config.stream.expected_chunks
        n_steps = -(-cutter.position // step_samples)
        if n_expected is None or n_steps > n_expected:
            cutter.flush()
            if n_expected is None:
                hint = "Set stream.expected_chunks"
            else:
                hint = f"{n_steps} is more than stream.expected_chunks"
            raise RunStoppedError(
                f"{cause} Delta announces no length, and a generator that dies can look like one "
                f"that has finished. {hint}, which is its num_chunks."
            )
        if n_steps == n_expected:
            n_samples = cutter.position  # the last step may be short
            cutter.flush()
        else:
            n_samples = n_expected * step_samples
        sink.extend_to(Length(n_samples, is_final=True))
        if missing := sink.announcement.timeline.chunks(n_samples) - cutter.taken:
            raise RunStoppedError(f"{cause} It skipped or never sent chunks {missing}.")

    def _first_step(self, at_most_s: float = math.inf) -> Step:
        if (step := self._reader.peek(at_most_s)) is None:
            raise RunStoppedError(f"{self._config.source.path} ended before its first step.")
        return step

    def _announce(self, step: Step, shot_id: str | None) -> Announcement:
        """Describe the shot from one step, as a sender of our own would have announced it."""
        source = self._config.source
        name = choose_variable(list(step.variables), source)
        shape, dtype = step.variables[name]["shape"], np.dtype(step.variables[name]["dtype"])
        attributes, device, cells = describe_variable(name, [shape], step.stream_attrs, source)
        if not 0 < shape[0] * shape[1] * dtype.itemsize <= MAX_CHUNK_BYTES:
            raise InputError(
                f"A step of {source.path} has shape {shape}. It must hold samples, and at most "
                f"{MAX_CHUNK_BYTES:,} bytes."
            )
        diagnostic = ecei_diagnostic(
            source, _LAYOUT, attributes, device=device, cells=cells, dtype=dtype
        )
        # The length is unknown, so the times are worked out for the longest shot that a store can
        # hold. Each window of time may end with a short chunk.
        max_samples = (MAX_CHUNKS - MAX_WINDOWS) * source.chunk_size
        rate = diagnostic.sample_rate
        return announce(
            diagnostic,
            trigger_spans(attributes, rate, max_samples, str(source.path), MAX_WINDOWS),
            shot_id=shot_id or f"delta-{secrets.token_hex(6)}",
            chunk_size=source.chunk_size,
            is_open_ended=True,
            volts_per_count=[_LAYOUT.volts_per_count] * len(cells),
            description=diagnostic.description | {"step_samples": shape[1]},
        )


def _fits(shape: list[int], largest: tuple[int, int]) -> bool:
    """Check that a step has every channel, and some samples but no more than the first step."""
    return shape[0] == largest[0] and 0 < shape[1] <= largest[1]
