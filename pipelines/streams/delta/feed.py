"""An unchanged Delta generator: `NAME.sst` or `dataman://HOST:PORT/NAME`.

Nothing is acknowledged and no length is announced, so a step's number is all that shows a gap.
"""

import dataclasses
import math
import secrets

import numpy as np

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import InputError, RunStoppedError
from intershot.pipelines.core.timeline import MAX_CHUNKS
from intershot.pipelines.readers.ecei import (
    LAYOUT,
    choose_variable,
    describe_variable,
    ecei_diagnostic,
    trigger_spans,
)
from intershot.pipelines.streams.announcement import (
    MAX_CHUNK_BYTES,
    MAX_WINDOWS,
    Announcement,
    Length,
    announce,
)
from intershot.pipelines.streams.delta.reader import DATAMAN, DeltaReader, Step
from intershot.pipelines.streams.feed import Cutter, Feed, Handshake, Sink
from intershot.pipelines.streams.security import StreamKey
from intershot.pipelines.streams.timeout import PeerTimeout

HAS_SHOT_ID = False

_LAST_WAIT_S = 5.0
_LAYOUT = dataclasses.replace(LAYOUT, name="Delta stream")


def recognises(location: str) -> bool:
    is_contact_file = location.endswith(".sst") and "://" not in location
    return is_contact_file or location.lower().startswith(DATAMAN)


def open_feed(config: Config, key: StreamKey, peer_timeout: PeerTimeout) -> Feed:
    return DeltaFeed(config, peer_timeout)


class DeltaFeed:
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
        step, held = self._first_step(), sink.announcement
        if step.stream_attrs and self._announce(step, held.shot_id).identity != held.identity:
            raise InputError(f"{self._config.source.path} is not the shot {held.shot_id}.")
        expected, cutter = self._config.stream.expected_chunks, Cutter(sink)
        name = choose_variable(list(step.variables), self._config.source)
        width = int(held.description["step_samples"] or 0)
        try:
            self._take_steps(name, width, held, cutter)
        except RunStoppedError as error:
            cause = str(error)
        else:
            cause = f"{self._config.source.path} has ended."
        n_steps = -(-cutter.position // width)
        if expected is None or n_steps > expected:
            cutter.flush()
            hint = "Set" if expected is None else f"{n_steps} is more than"
            raise RunStoppedError(
                f"{cause} Delta announces no length, and a generator that dies can look like one "
                f"that has finished. {hint} stream.expected_chunks, which is its num_chunks."
            )
        end = cutter.position if n_steps == expected else expected * width
        if n_steps == expected:
            cutter.flush()
        sink.reach(Length(end, is_final=True))
        if lacking := ChunkSet.below(held.timeline.count(end)) - cutter.taken:
            raise RunStoppedError(f"{cause} It skipped or never sent chunks {lacking}.")

    def _take_steps(self, name: str, width: int, held: Announcement, cutter: Cutter) -> None:
        largest, limit = (len(held.channels), width), math.inf
        while (step := self._reader.peek(limit)) is not None:
            self._peer_timeout.renew()
            about = step.variables.get(name)
            rows, columns = about["shape"] if about else (0, 0)
            if (
                about
                and (rows, about["dtype"]) == (largest[0], held.dtype)
                and 0 < columns <= width
            ):
                cutter.add(step.number * width, self._reader.take(name, largest))
            else:
                self._peer_timeout.listener.warn(
                    f"Step {step.number} is left out: its '{name}' is {about or 'absent'}, and the "
                    f"first was {held.dtype} of shape {largest}."
                )
                self._reader.skip()
            if step.number + 1 == self._config.stream.expected_chunks:
                limit = _LAST_WAIT_S  # only to see whether more comes than was expected

    def _first_step(self, at_most_s: float = math.inf) -> Step:
        if (step := self._reader.peek(at_most_s)) is None:
            raise RunStoppedError(f"{self._config.source.path} ended before its first step.")
        return step

    def _announce(self, step: Step, shot_id: str | None) -> Announcement:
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
        # Each window may end with a short chunk.
        most = (MAX_CHUNKS - MAX_WINDOWS) * source.chunk_size
        return announce(
            diagnostic,
            trigger_spans(attributes, diagnostic.sample_rate, most, str(source.path), MAX_WINDOWS),
            shot_id=shot_id or f"delta-{secrets.token_hex(6)}",
            chunk_size=source.chunk_size,
            is_open_ended=True,
            volts_per_count=[_LAYOUT.volts_per_count] * len(cells),
            description=diagnostic.description | {"step_samples": shape[1]},
        )
