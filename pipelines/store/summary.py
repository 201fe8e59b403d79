"""What a store holds and how far it is."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import IntershotError, printable
from intershot.pipelines.core.status import ChannelFlag, ChunkStatus, is_dark
from intershot.pipelines.core.timeline import describe_times
from intershot.pipelines.store.content import StoreContent, name_chunks
from intershot.pipelines.store.lease import lease_holder
from intershot.pipelines.store.reading import Store
from intershot.pipelines.system.paths import format_size

_MAX_NAMES_SHOWN = 12


@dataclass(frozen=True, kw_only=True)
class Summary:
    """A store's state at one moment, as `run`, `fill` and `status` return it.

    `str()` gives the text that `submit-workflow status` prints.

    Attributes
    ----------
    store : pathlib.Path
        The store's absolute path, or its URL.
    input : str
        The path or address of the input.
    input_description : str
        The input's layout and, where they are known, its device and shot.
    n_channels, n_pairs : int
        The numbers of channels and of stored pairs.
    statistics : tuple of str
        The names of the stored pair statistics.
    sample_rate : float
        The sample rate, in Hz.
    time_range : (float, float)
        The start of the first chunk and the end of the last, in s.
    size_bytes : int
        The size of the store's files, or 0 on a server that does not list them.
    chunks : dict of str to tuple of int
        The indices of the chunks with each status: "pending", "done", "missing", "failed",
        "skipped", "received" and "too_short". A chunk that has lost results counts as received, and
        one that has lost its raw samples as pending, since a run would do that much again.
    flagged_channels : dict of str to tuple of str
        For each flag that occurs, the channels that have it in some chunk with plasma.
    writer : str or None
        The process that is writing to the store, or None if there is none.
    length_known : bool
        False for a stream whose end has not arrived, so that there may be more chunks.
    job : str or None
        The id, state and log of the batch job that was last submitted for the store. Only `status`
        sets it, and it is None if there was no such job.
    lost : dict of str to tuple of int
        The arrays whose files have been deleted or cut since their run, each with the chunks that
        it lacks. Only `verify` reads the large files, and so finds a changed byte in one.

    Examples
    --------
    >>> summary = intershot.status("shot.zarr")
    >>> summary.complete, summary.n_channels, summary.sample_rate
    (True, 16, 500000.0)
    """

    store: Path
    input: str
    input_description: str
    n_channels: int
    n_pairs: int
    statistics: tuple[str, ...]
    sample_rate: float
    time_range: tuple[float, float]
    size_bytes: int
    chunks: dict[str, tuple[int, ...]]
    flagged_channels: dict[str, tuple[str, ...]]
    writer: str | None
    length_known: bool = True
    job: str | None = None
    lost: dict[str, tuple[int, ...]] = field(default_factory=dict)

    @property
    def n_chunks(self) -> int:
        """The number of time chunks, whatever their status."""
        return sum(map(len, self.chunks.values()))

    @property
    def complete(self) -> bool:
        """Whether every chunk is accounted for, and none is missing, failed or has lost files."""
        return self.length_known and not unfinished_chunks(self) and not self.lost

    def __str__(self) -> str:
        state = "complete" if self.complete else "incomplete"
        counts = [
            f"{len(found)} {name}" for name, found in self.chunks.items() if found or name == "done"
        ]
        so_far = "" if self.length_known else " so far (the stream's end has not arrived)"
        times = describe_times(*self.time_range)
        pairs = f"; {', '.join(self.statistics)} for {self.n_pairs:,} pairs"
        size = f" ({format_size(self.size_bytes)})" if self.size_bytes else ""
        rows = [
            ("Store", f"{self.store}{size}"),
            ("Input", f"{self.input} ({self.input_description})"),
            ("Signal", f"{self.n_channels} channels at {self.sample_rate:g} Hz, {times}"),
            ("Results", f"auto_power{pairs if self.statistics else ''}"),
            ("State", f"running ({self.writer})" if self.writer else state),
            *([("Job", self.job)] if self.job else []),
            ("Chunks", f"{self.n_chunks}{so_far}: {', '.join(counts).replace('_', ' ')}"),
            *(
                (f"  {name}", str(ChunkSet.of(found)))
                for name, found in unfinished_chunks(self).items()
            ),
            *(
                [("Lost files", "`submit-workflow verify --repair` restores what it can")]
                if self.lost
                else []
            ),
            *((f"  {name}", name_chunks(found)) for name, found in self.lost.items()),
            ("Flags", "" if self.flagged_channels else "none"),
            *((f"  {flag}", some_names(names)) for flag, names in self.flagged_channels.items()),
        ]
        return "\n".join(table_row(*row) for row in rows)


class IncompleteRunError(IntershotError):
    """A run ended with unfinished chunks. The rest of the store is usable, and it resumes.

    Parameters
    ----------
    summary : Summary
        The state of the store. It is kept as the attribute `summary`, whose `chunks` list what is
        missing, failed or pending.
    cause : str
        What ended the run early, as a sentence. It is empty if the run went on to the end.
    """

    def __init__(self, summary: Summary, cause: str = "") -> None:
        super().__init__(summary, cause)
        self.summary, self._cause = summary, cause

    def __str__(self) -> str:
        advice = "The same command, without --overwrite, resumes."
        return f"{describe_unfinished(self)} {advice}".strip()


def describe_unfinished(error: IncompleteRunError) -> str:
    """Say why a run is incomplete and what it lacks, without advice on how to go on."""
    summary, sentences = error.summary, [error._cause] if error._cause else []
    unfinished = unfinished_chunks(summary)
    n_unfinished = sum(map(len, unfinished.values()))
    if unfinished:
        listed = "; ".join(f"{name}: {ChunkSet.of(found)}" for name, found in unfinished.items())
        sentences.append(f"{n_unfinished} of {summary.n_chunks} chunks are unfinished ({listed}).")
    if not summary.length_known:
        sentences.append(
            f"The stream's end is not known, so chunks from {summary.n_chunks} on may be missing."
        )
    if 0 < n_unfinished < summary.n_chunks:
        sentences.append("The others are usable.")
    return " ".join(sentences)


def unfinished_chunks(summary: Summary) -> dict[str, tuple[int, ...]]:
    """Pick from `summary.chunks` the statuses that occur and that leave something to do."""
    return {
        name: found
        for name, found in summary.chunks.items()
        if found and not ChunkStatus[name.upper()].is_settled
    }


def summarise(path: Path) -> Summary:
    return describe_store(Store(path))


def describe_store(store: StoreContent, statuses: Sequence[ChunkStatus] | None = None) -> Summary:
    """Summarise a store, with the chunks' `statuses` as they were earlier or else as they are."""
    store.check_small_arrays()
    losses = store.losses()
    statuses = statuses or store.statuses(losses)
    path, channels = store.path, store.read("channel").tolist()
    t_start, n_samples = store.read("t_start"), store.read("n_samples")
    sample_rate, source = store.attributes["sample_rate"], store.attributes["source"]
    return Summary(
        store=path,
        input=source["path"],
        input_description=describe_input(source["description"]),
        n_channels=len(channels),
        n_pairs=store.description("ref")["shape"][0],
        statistics=tuple(store.statistics),
        sample_rate=sample_rate,
        time_range=(float(t_start[0]), float(t_start[-1] + n_samples[-1] / sample_rate)),
        size_bytes=store.size_bytes(),
        chunks={
            state.name.lower(): tuple(i for i, status in enumerate(statuses) if status == state)
            for state in ChunkStatus
        },
        flagged_channels=_flagged_channels(store, channels),
        writer=lease_holder(path),
        length_known=not store.is_open,
        lost={name: tuple(np.flatnonzero(it).tolist()) for name, it in losses.items() if it.any()},
    )


def _flagged_channels(store: StoreContent, channels: list[str]) -> dict[str, tuple[str, ...]]:
    flags = store.read("channel_flags")
    evaluated = flags[flags[:, 0] != ChannelFlag.NOT_EVALUATED.value]
    with_plasma = evaluated[~is_dark(evaluated)]
    ever = np.bitwise_or.reduce(with_plasma if len(with_plasma) else evaluated, axis=0)
    found = {flag: np.flatnonzero(ever & flag.value) for flag in ChannelFlag}
    return {
        flag.name.lower(): tuple(channels[row] for row in rows)
        for flag, rows in found.items()
        if len(rows)
    }


def describe_input(facts: dict[str, Any]) -> str:
    """Put a diagnostic's `description` in a few words."""
    known = [f"{key} {facts[key]}" for key in ("device", "shot") if facts.get(key)]
    if facts.get("synthetic"):
        known.append("synthetic")
    return ", ".join([facts["layout"], *known])


def table_row(label: str, text: str) -> str:
    return printable(f"{label:<13} {text}".rstrip())


def some_names(names: Sequence[str]) -> str:
    """List the first few names, and count the rest."""
    n_more = len(names) - _MAX_NAMES_SHOWN
    return ", ".join(names[:_MAX_NAMES_SHOWN]) + (f" and {n_more} more" if n_more > 0 else "")
