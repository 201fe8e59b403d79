"""What a store holds and how far it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import IntershotError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.status import ChannelFlag, ChunkStatus, is_dark
from intershot.pipelines.store.lease import lease_holder
from intershot.pipelines.store.reading import Store
from intershot.pipelines.system.paths import folder_size, format_size

RESUMES = "The same command, without --overwrite, resumes."

_MAX_NAMES_SHOWN = 12


@dataclass(frozen=True, kw_only=True)
class Summary:
    """A store's state at one moment. `str()` gives the text of `submit-workflow status`."""

    store: Path
    input: str
    """The input's path or address."""
    input_description: str
    n_channels: int
    n_pairs: int
    statistics: tuple[str, ...]
    sample_rate: float
    time_range: tuple[float, float]
    size_bytes: int
    chunks: dict[str, tuple[int, ...]]
    """The chunks' indices for each `chunk_status`, by its name: "done", "too_short" and so on."""
    flagged_channels: dict[str, tuple[str, ...]]
    """For each flag that occurs, the channels that have it in some chunk with plasma."""
    writer: str | None
    """The process that is writing to the store, if any."""
    length_known: bool = True
    """False for a stream whose end has not arrived: there may be more chunks."""
    job: str | None = None
    """The id, state and log of the batch job that was last submitted for it. Set by `status`."""

    @property
    def n_chunks(self) -> int:
        return sum(map(len, self.chunks.values()))

    @property
    def complete(self) -> bool:
        """Every chunk is accounted for, and none is missing or failed."""
        return self.length_known and not self._unfinished()

    def __str__(self) -> str:
        state = "complete" if self.complete else "incomplete"
        counts = [
            f"{len(found)} {name}" for name, found in self.chunks.items() if found or name == "done"
        ]
        so_far = "" if self.length_known else " so far (the stream's end has not arrived)"
        times = "{:g} to {:g} s".format(*self.time_range)
        pairs = f"; {', '.join(self.statistics)} for {self.n_pairs:,} pairs"
        rows = [
            ("Store", f"{self.store} ({format_size(self.size_bytes)})"),
            ("Input", f"{self.input} ({self.input_description})"),
            ("Signal", f"{self.n_channels} channels at {self.sample_rate:g} Hz, {times}"),
            ("Results", f"auto_power{pairs if self.statistics else ''}"),
            ("State", f"running ({self.writer})" if self.writer else state),
            *([("Job", self.job)] if self.job else []),
            ("Chunks", f"{self.n_chunks}{so_far}: {', '.join(counts).replace('_', ' ')}"),
            *((f"  {name}", str(ChunkSet.of(found))) for name, found in self._unfinished().items()),
            ("Flags", "" if self.flagged_channels else "none"),
            *((f"  {flag}", some_names(names)) for flag, names in self.flagged_channels.items()),
        ]
        return "\n".join(table_row(*row) for row in rows)

    def _unfinished(self) -> dict[str, tuple[int, ...]]:
        return {
            name: found
            for name, found in self.chunks.items()
            if found and not ChunkStatus[name.upper()].is_settled
        }


class IncompleteRunError(IntershotError):
    """A run ended with unfinished chunks. The rest of the store is usable, and it resumes."""

    def __init__(self, summary: Summary, cause: str = "") -> None:
        super().__init__(summary, cause)
        self.summary = summary

    def __str__(self) -> str:
        summary, unfinished = self.summary, self.summary._unfinished()
        listed = "; ".join(f"{name}: {ChunkSet.of(found)}" for name, found in unfinished.items())
        n_unfinished = sum(map(len, unfinished.values()))
        sentences = [
            self.args[1],
            f"{n_unfinished} of {summary.n_chunks} chunks are unfinished ({listed})."
            * bool(listed),
            f"The stream's end is not known, so chunks from {summary.n_chunks} on may be missing."
            * (not summary.length_known),
            "The others are usable." * (0 < n_unfinished < summary.n_chunks),
            RESUMES,
        ]
        return " ".join(filter(None, sentences))


def summarise(path: Path) -> Summary:
    store = Store(path)
    return describe_store(store, store.statuses())


def describe_store(store: Store, statuses: Sequence[ChunkStatus]) -> Summary:
    path, channels = store.path, store.read("channel").tolist()
    t_start, n_samples = store.read("t_start"), store.read("n_samples")
    sample_rate, source = store.attributes["sample_rate"], store.attributes["source"]
    return Summary(
        store=path,
        input=source["path"],
        input_description=describe_input(source["description"]),
        n_channels=len(channels),
        n_pairs=store.array("ref").shape[0],
        statistics=tuple(store.attributes["configuration"]["analysis"]["statistics"]),
        sample_rate=sample_rate,
        time_range=(float(t_start[0]), float(t_start[-1] + n_samples[-1] / sample_rate)),
        size_bytes=folder_size(path),
        chunks={
            state.name.lower(): tuple(i for i, status in enumerate(statuses) if status == state)
            for state in ChunkStatus
        },
        flagged_channels=_flagged_channels(store, channels),
        writer=lease_holder(path),
        length_known=not store.is_open,
    )


def conclude(path: Path, config: Config, cause: str, listener: Listener) -> Summary:
    """How a run ends. `cause` is what stopped it early, if anything did."""
    summary = summarise(path)
    expected = set() if config.analysis.enabled else {"received"}
    if summary._unfinished().keys() - expected or not summary.length_known:
        raise IncompleteRunError(summary, cause)
    if cause:
        listener.warn(cause)
    return summary


def _flagged_channels(store: Store, channels: list[str]) -> dict[str, tuple[str, ...]]:
    flags = store.read("channel_flags")
    evaluated = flags[flags[:, 0] != ChannelFlag.NOT_EVALUATED.value]
    lit = evaluated[~is_dark(evaluated)]
    ever = np.bitwise_or.reduce(lit if len(lit) else evaluated, axis=0)
    found = {flag: np.flatnonzero(ever & flag.value) for flag in ChannelFlag}
    return {
        flag.name.lower(): tuple(channels[row] for row in rows)
        for flag, rows in found.items()
        if len(rows)
    }


def describe_input(facts: dict[str, Any]) -> str:
    known = [f"{key} {facts[key]}" for key in ("device", "shot") if facts.get(key)]
    return ", ".join([facts["layout"], *known, *["synthetic"] * bool(facts.get("synthetic"))])


def table_row(label: str, text: str) -> str:
    return f"{label:<13} {text}".rstrip()


def some_names(names: Sequence[str]) -> str:
    n_more = len(names) - _MAX_NAMES_SHOWN
    return ", ".join(names[:_MAX_NAMES_SHOWN]) + (f" and {n_more} more" if n_more > 0 else "")
