"""A shot of an MDSplus tree, `mdsplus://HOST/TREE/SHOT`, whose `source.signals` are its channels.

Opening it fetches every selected signal whole.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from intershot.pipelines.config.model import SourceConfig, select_rows
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.channel_tables import check_tables
from intershot.pipelines.readers.mdsplus.connection import is_mdsplus, shot_address
from intershot.pipelines.readers.mdsplus.fetching import Fetched, fetched_signals
from intershot.pipelines.readers.per_channel import Channel, combine_channels
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.readers.timing import Timing

NAME = "MDSplus"


def recognises(location: str) -> bool:
    return is_mdsplus(location)


@contextmanager
def open_recording(location: str, config: SourceConfig) -> Iterator[Recording]:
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
        choices = _choices([signal for signal in fetched if signal])
        recording = combine_channels(
            str(address), channels, config, description=description, choices=choices
        )
        yield replace(recording, revision=_revision(fetched), is_fetched=True)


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


def _choices(signals: Sequence[Fetched]) -> dict[str, str]:
    """Say where the first signal's times are from, and which signals came as raw integers."""
    choices = {"Time": f"from {signals[0].timing.origin}"}
    if gains := [signal.scale.gain for signal in signals if signal.scale]:
        spread = " to ".join(dict.fromkeys(f"{gain:.7g}" for gain in (min(gains), max(gains))))
        choices["Values"] = f"{len(gains)} of {len(signals)} from raw integers, with gain {spread}"
    return choices


def _revision(fetched: Sequence[Fetched | None]) -> str:
    facts = [signal and (signal.checksum, signal.scale) for signal in fetched]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
