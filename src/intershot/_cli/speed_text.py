"""Turn the findings of `profile` and `bench` into the text that they print."""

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
    "unknown": "unknown: the run was too short to tell, or its pairs waited for the report.",
}
_TESTS = {"ingest": "ingest only", "compute": "compute only", "write": "write only", "all": "all"}


def profile_text(facts: dict[str, Any]) -> str:
    """Describe a store's runs, from `Profile.facts`."""
    verb = "analysed" if facts["chunks_analysed"] else "received"
    count = f"{facts['chunks']:,} {verb} in {facts['seconds']:.3g} s"
    if facts["runs"] > 1:
        count += f", over {facts['runs']} runs"
    pace = f"{facts['chunks_per_second']:.3g} chunks/s, {_real_time(facts)}"
    lines = [table_row("Chunks", f"{count}: {pace}")]
    if n_unfinished := facts["chunks_unfinished"]:
        lines.append(table_row("Unfinished", f"{n_unfinished:,} of the store's chunks"))
    busy = f"busy {facts['worker_use']:.0%} of the time"
    waiting = f"{facts['disk_wait']:.0%} of that waiting for the disk"
    ingest = f"busy {facts['ingest_use']:.0%} of the time"
    if facts["chunks_read_by_tasks"] and not facts["ingest_use"]:
        ingest = "done by the workers, as the stage receive"
    stages = [_stage_row(name, stage) for name, stage in facts["stages"].items() if stage["chunks"]]
    lines += [
        table_row("Workers", f"{_workers(facts)}, {busy}, and {waiting}"),
        table_row("Cores", f"computing {facts['core_use']:.0%} of the time"),
        table_row("Ingest", ingest),
        "",
        *_table(("Each chunk", "mean ms", "CPU ms", "longest ms", "bytes"), stages),
        "",
        table_row("Bottleneck", _BOTTLENECKS[facts["bottleneck"]]),
    ]
    return "\n".join(lines)


def trial_text(trial: dict[str, Any]) -> str:
    """Describe one trial of `bench`: its rates, its accuracy and its bottleneck."""
    lines = []
    if trial["settings"]:
        lines.append(table_row("Settings", _assignments(trial["settings"])))
    lines.append(table_row("Workers", f"{_workers(trial)}, on {trial['chunks']:,} chunks"))
    rates = [_rate_row(name, rate) for name, rate in trial["tests"].items()]
    lines += _table(("Test", "chunks/s", "MB/s", "x real time"), rates)
    if trial["accuracy"]:
        errors = [_error_row(name, errors) for name, errors in trial["accuracy"].items()]
        lines += _table(("Against a DFT", "RMS error", "largest", "limit"), errors)
    else:
        lines.append(table_row("Against a DFT", "not checked: no sampled chunk has a result"))
    if read_seconds := trial["pair_read_seconds"]:
        lines.append(table_row("One pair", f"is read in {read_seconds * 1e3:.2g} ms a chunk"))
    lines += [table_row("Bottleneck", _BOTTLENECKS[trial["bottleneck"]]), ""]
    return "\n".join(lines)


def verdict_text(facts: dict[str, Any]) -> str:
    """Sum up all the trials of `bench` in one sentence."""
    shot = "a synthetic KSTAR shot" if facts["input"] == "synthetic" else facts["input"]
    verdict = f"For {shot}, this cluster and disk sustain {_real_time(facts)}"
    if len(facts["trials"]) > 1:
        verdict += f", at best, with {_assignments(facts['best_settings'])}"
    return f"{verdict}."


def _stage_row(name: str, stage: dict[str, Any]) -> tuple[str, ...]:
    n_chunks = stage["chunks"]
    times = (stage["seconds"] / n_chunks, stage["cpu_seconds"] / n_chunks, stage["longest_seconds"])
    size = format_size(stage["bytes"] / n_chunks) if stage["bytes"] else ""
    return name, *(f"{1e3 * seconds:,.1f}" for seconds in times), size


def _rate_row(test: str, rate: dict[str, float]) -> tuple[str, ...]:
    return (
        _TESTS[test],
        f"{rate['chunks_per_second']:.3g}",
        _megabytes(rate["bytes_per_second"]),
        f"{rate['real_time_multiple']:.3g}",
    )


def _error_row(statistic: str, errors: dict[str, float]) -> tuple[str, ...]:
    return statistic, *(f"{errors[key]:.1e}" for key in ("rms_error", "largest_error", "limit"))


def _megabytes(n_bytes: float) -> str:
    if not n_bytes:
        return ""
    megabytes = n_bytes / 1e6
    return f"{megabytes:,.0f}" if megabytes >= 10 else f"{megabytes:.2g}"


def _real_time(facts: dict[str, Any]) -> str:
    return f"{facts['real_time_multiple']:.3g} times real time"


def _workers(facts: dict[str, Any]) -> str:
    return f"{facts['workers']:,} with {facts['threads']:,} threads"


def _assignments(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={json.dumps(value)}" for key, value in settings.items())


def _table(heading: tuple[str, ...], rows: list[tuple[str, ...]]) -> list[str]:
    """Lay out a heading and its indented rows. Each starts with a label, and the rest are cells."""

    def line(label: str, *cells: str) -> str:
        return (label.ljust(20) + "".join(cell.rjust(13) for cell in cells)).rstrip()

    return [line(*heading), *(line(f"  {label}", *cells) for label, *cells in rows)]
