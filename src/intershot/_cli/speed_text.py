"""What `profile` and `bench` print."""

import json
from typing import Any

from intershot.pipelines.store.summary import table_row
from intershot.pipelines.system.paths import format_size

_BOTTLENECKS = {
    "processors": "the processors. More workers would help.",
    "disk": "the disk. A faster file system would help, or fewer statistics or pairs.",
    "ingest": "the ingest, which reads the input and stores its samples. Try a faster disk.",
    "scheduling": "Dask's scheduling. A larger source.chunk_size would help.",
    "sender": "the sender or its link. The cluster kept up.",
    "unknown": "unknown: the run was too short to tell.",
}
_TESTS = {"ingest": "ingest only", "compute": "compute only", "write": "write only", "all": "all"}


def profile_text(facts: dict[str, Any]) -> str:
    runs = f", over {facts['runs']} runs" * (facts["runs"] > 1)
    pace = f"{facts['chunks_per_second']:.3g} chunks/s, {_real_time(facts)}"
    use = f"busy {facts['worker_use']:.0%} of the time, and {facts['disk_wait']:.0%} of that"
    count = f"{facts['chunks']:,} {'analysed' if facts['chunks_analysed'] else 'received'}"
    unfinished = table_row("Unfinished", f"{facts['chunks_unfinished']:,} of the store's chunks")
    stages = [_stage_row(name, it) for name, it in facts["stages"].items() if it["chunks"]]
    return "\n".join(
        [
            table_row("Chunks", f"{count} in {facts['seconds']:.3g} s{runs}: {pace}"),
            *[unfinished] * bool(facts["chunks_unfinished"]),
            table_row("Workers", f"{_workers(facts)}, {use} waiting for the disk"),
            table_row("Ingest", f"busy {facts['ingest_use']:.0%} of the time"),
            "",
            *_table([("Each chunk", "mean ms", "CPU ms", "longest ms", "bytes"), *stages]),
            "",
            table_row("Bottleneck", _BOTTLENECKS[facts["bottleneck"]]),
        ]
    )


def trial_text(trial: dict[str, Any]) -> str:
    tests = [
        (
            _TESTS[name],
            f"{it['chunks_per_second']:.3g}",
            _megabytes(it["bytes_per_second"]),
            f"{it['real_time_multiple']:.3g}",
        )
        for name, it in trial["tests"].items()
    ]
    errors = [
        (name, *(f"{it[key]:.1e}" for key in ("rms_error", "largest_error", "limit")))
        for name, it in trial["accuracy"].items()
    ]
    read = trial["pair_read_seconds"]
    return "\n".join(
        [
            *[table_row("Settings", _assignments(trial["settings"]))] * bool(trial["settings"]),
            table_row("Workers", f"{_workers(trial)}, on {trial['chunks']:,} chunks"),
            *_table([("Test", "chunks/s", "MB/s", "x real time"), *tests]),
            *(
                _table([("Against a DFT", "RMS error", "largest", "limit"), *errors])
                if errors
                else [table_row("Against a DFT", "not checked: no sampled chunk has a result")]
            ),
            *([table_row("One pair", f"is read in {read * 1e3:.2g} ms a chunk")] if read else []),
            table_row("Bottleneck", _BOTTLENECKS[trial["bottleneck"]]),
            "",
        ]
    )


def verdict_text(facts: dict[str, Any]) -> str:
    best = f", at best, with {_assignments(facts['best_settings'])}" * (len(facts["trials"]) > 1)
    shot = "a synthetic KSTAR shot" if facts["input"] == "synthetic" else facts["input"]
    return f"For {shot}, this cluster and disk sustain {_real_time(facts)}{best}."


def _stage_row(name: str, facts: dict[str, Any]) -> tuple[str, ...]:
    seconds, cpu, size = (facts[it] / facts["chunks"] for it in ("seconds", "cpu_seconds", "bytes"))
    times = (f"{1e3 * it:,.1f}" for it in (seconds, cpu, facts["longest_seconds"]))
    return name, *times, format_size(size) if size else ""


def _megabytes(n_bytes: float) -> str:
    return format(n_bytes / 1e6, ",.0f" if n_bytes >= 1e7 else ".2g") if n_bytes else ""


def _real_time(facts: dict[str, Any]) -> str:
    return f"{facts['real_time_multiple']:.3g} times real time"


def _workers(facts: dict[str, Any]) -> str:
    return f"{facts['workers']:,} with {facts['threads']:,} threads"


def _assignments(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={json.dumps(value)}" for key, value in settings.items())


def _table(rows: list[tuple[str, ...]]) -> list[str]:
    return [
        (f"{'  ' * bool(at) + label:<20}" + "".join(f"{cell:>13}" for cell in cells)).rstrip()
        for at, (label, *cells) in enumerate(rows)
    ]
