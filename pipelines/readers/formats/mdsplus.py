"""A shot of an MDSplus tree, `mdsplus://HOST/TREE/SHOT`, whose `source.signals` are its channels.

Opening it fetches every selected signal whole.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from intershot.pipelines.config.model import SourceConfig, select_rows
from intershot.pipelines.core.diagnostic import Digitiser
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Samples
from intershot.pipelines.readers.channel_tables import check_tables
from intershot.pipelines.readers.mdsplus.connection import Address, is_mdsplus, shot_address
from intershot.pipelines.readers.mdsplus.fetching import Fetched, fetched_signals
from intershot.pipelines.readers.per_channel import Channel, combine_channels
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.readers.timing import Timing

NAME = "MDSplus"


def recognises(location: str) -> bool:
    return is_mdsplus(location)


def pin(location: str, config: SourceConfig) -> str:
    """Replace shot 0 by the current shot's number."""
    return str(shot_address(location, config.timeout))


@contextmanager
def open_recording(location: str, config: SourceConfig) -> Iterator[Recording]:
    Address.parse(location)  # a bad address is the first thing to put right
    selected = selected_signals(location, config)
    check_tables(config)
    address = shot_address(location, config.timeout)
    with fetched_signals(address, list(selected.values()), config) as fetched:
        if not any(fetched):
            first, *others = selected.values()
            names = f"{first} and the other signals are" if others else f"{first} is"
            raise InputError(f"{address} has no data: {names} empty (TreeNODATA).")
        by_row = dict(zip(selected, fetched, strict=True))
        channels = [
            _channel(_name(expression), by_row.get(row))
            for row, expression in enumerate(config.signals or ())
        ]
        description = {"tree": address.tree, "shot": address.shot}
        choices = {"Time": f"from {next(filter(None, fetched)).timing.origin}"}
        recording = combine_channels(
            str(address), channels, config, description=description, choices=choices
        )
        recording = replace(recording, revision=_revision(fetched), is_fetched=True)
        yield _with_counts(recording, by_row)


def selected_signals(location: str, config: SourceConfig) -> dict[int, str]:
    """Return those `source.signals` that are to be read, by their row. This needs no server."""
    if not config.signals:
        raise InputError(
            f"Set source.signals to the nodes or expressions of {location} that are its channels, "
            r"such as --set 'source.signals=\MP01,\MP02'."
        )
    if foreign := [expression for expression in config.signals if not expression.isascii()]:
        raise InputError(f"source.signals has {foreign[0]}, but MDSplus takes only ASCII.")
    # Channels of one sample show how the real ones will be named, or why they cannot be.
    drafts = [Channel(_name(it), n_samples=1, timing=Timing(0.0, 1.0)) for it in config.signals]
    names = combine_channels(location, drafts, config).diagnostic.channels
    return {row: config.signals[row] for row in select_rows(config, names)}


def _name(expression: str) -> str:
    """Name a channel as its signal is written, but without the backslash before a lone node."""
    return expression[1:] if re.fullmatch(r"\\[\w.:$]+", expression) else expression


def _channel(name: str, signal: Fetched | None) -> Channel:
    if signal is None:
        return Channel(name)
    return Channel(name, signal.read, signal.n_samples, signal.timing, signal.dtype, signal.units)


def _with_counts(recording: Recording, by_row: Mapping[int, Fetched | None]) -> Recording:
    """Offer the digitisers' integers to the store, if they can stand for all the samples."""
    diagnostic = recording.diagnostic
    signals = {row: signal for row, signal in by_row.items() if signal}
    if diagnostic.dtype.kind != "f":  # the samples are the integers themselves
        return recording
    for row, signal in signals.items():
        # Integers have no NaN with which to pad a channel.
        if signal.stored_dtype.kind == "f" or signal.n_samples < recording.spans[-1].stop:
            is_float = signal.stored_dtype.kind == "f"
            cause = "is not raw integers with a gain" if is_float else "has to be padded"
            values = f"kept as {diagnostic.dtype.name}, since {diagnostic.channels[row]} {cause}"
            choices = diagnostic.choices | {"Values": values}
            return replace(recording, diagnostic=replace(diagnostic, choices=choices))
    dtype = np.result_type(*{signal.stored_dtype for signal in signals.values()})
    gain, offset = np.full(len(diagnostic.channels), np.nan), np.zeros(len(diagnostic.channels))
    for row, signal in signals.items():
        gain[row], offset[row] = signal.scale[:2] if signal.scale else (1, 0)

    def read(rows: Sequence[int], start: int, stop: int) -> Samples:
        counts = np.empty((len(rows), stop - start), dtype)
        for target, row in zip(counts, rows, strict=True):
            if row in signals:
                signals[row].read_stored(start, target)
            else:
                target[:] = 0
        return counts

    gains = " to ".join(dict.fromkeys(f"{it:.7g}" for it in (np.nanmin(gain), np.nanmax(gain))))
    choices = diagnostic.choices | {"Values": f"kept as raw {dtype.name}, with gain {gains}"}
    return replace(
        recording,
        diagnostic=replace(diagnostic, digitiser=Digitiser(dtype, gain, offset), choices=choices),
        counts=replace(recording, diagnostic=replace(diagnostic, dtype=dtype), read=read),
    )


def _revision(fetched: Sequence[Fetched | None]) -> str:
    facts = [signal and (signal.checksum, signal.scale) for signal in fetched]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
