"""Turn the findings of `profile`, `bench` and `bench-imaging` into the text that they print."""

import json
from collections.abc import Sequence
from typing import Any

from intershot.pipelines.store.summary import table_row
from intershot.pipelines.system.paths import format_size

_BOTTLENECKS = {
    "processors": "the processors. More workers would help.",
    "disk": "the disk. A faster file system would help, or fewer statistics or pairs.",
    "ingest": (
        "the ingest, which reads the input and stores its samples. Try a faster disk, or an input "
        "that is not compressed."
    ),
    "scheduling": "Dask's scheduling. A larger source.chunk_size would help.",
    "sender": "the sender or its link. The cluster kept up.",
    "unknown": "unknown: the run was too short to tell, or its pairs waited for the report.",
}
# A chunk with fewer bytes of samples than this gets the advice to make chunks larger.
_SMALL_CHUNK_BYTES = 100_000
_IMAGING_LIMITS = {
    "processors": _BOTTLENECKS["processors"],
    "disk": "the disk. A faster file system would help, or a larger --frequency-chunk.",
    "network": "the network. A faster cluster.interface would help, or a longer --queue.",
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
    raw = facts["stages"]["receive"]
    are_chunks_small = raw["bytes"] < _SMALL_CHUNK_BYTES * raw["chunks"]
    if are_chunks_small and facts["bottleneck"] in ("disk", "ingest"):
        lines.append(table_row("", "These chunks are small. Try a larger source.chunk_size first."))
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


def imaging_text(facts: dict[str, Any]) -> str:
    """Describe a run of `bench-imaging`, from `Findings.facts`."""

    def traffic(kind: str, way: str) -> str:
        rate = format_size(facts[f"{kind}_bytes_per_second"])
        return f"{format_size(facts[f'{kind}_bytes'])} {way}, {rate}/s"

    def counts(separator: str, **words: str) -> str:
        return separator.join(f"{facts[key]:,} {word}" for key, word in words.items())

    image = counts(", ", facets="facets", sources="sources")
    shape = counts(" x ", baselines="baselines", times="times", channels="channels")
    workers = _workers(facts)
    if facts["worker_losses"]:
        workers += f", losses: {facts['worker_losses']}"
    speed = f"{facts['visibilities_per_second']:,.0f} visibilities/s"
    disk = traffic("disk", f"in {facts['shards']:,} shards")
    error = "some visibilities are not finite"
    if facts["rms_error"] is not None:
        error = f"RMS {facts['rms_error']:.1e}, largest {facts['largest_error']:.1e}"
    shares = facts["shares"]
    stages = [
        (name, f"{stage['tasks']:,}", f"{stage['seconds']:,.2f}", f"{stage['cpu_seconds']:,.2f}")
        for name, stage in facts["stages"].items()
        if stage["tasks"]
    ]
    lines = [
        table_row("Image", f"{facts['size']}, {facts['field_deg']:.3g} degrees wide: {image}"),
        table_row("Subgrids", f"{facts['subgrids']:,}, w stacks: {facts['w_stacks']:,}"),
        table_row("Visibilities", f"{facts['visibilities']:,}: {shape}"),
        table_row("Workers", workers),
        table_row("Speed", f"{speed}, for {facts['seconds']:.3g} s"),
        table_row("Network", traffic("network", "between workers")),
        table_row("Disk", disk if facts["store"] else "nothing written: a dry run, without -o"),
        table_row("Peak memory", f"{format_size(facts['peak_memory_bytes'])} on one worker"),
        table_row(
            "Error",
            f"{error}, in {facts['samples']:,} samples against the direct sum "
            f"(target {facts['target_error']:g})",
        ),
        "",
        *_table(("Stage", "tasks", "seconds", "CPU seconds"), stages),
        "",
        table_row(
            "Cores",
            f"computing {shares['processors']:.0%}, waiting for the network "
            f"{shares['network']:.0%} and the disk {shares['disk']:.0%}, idle {shares['idle']:.0%}",
        ),
        table_row("Bottleneck", _IMAGING_LIMITS[facts["bottleneck"]]),
    ]
    if shares["idle"] > shares[facts["bottleneck"]]:
        lines.append(table_row("", "But the cores idled for longer. Try a larger size or --queue."))
    return "\n".join(lines)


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


def _table(heading: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> list[str]:
    """Lay out a heading and its indented rows. Each starts with a label, and the rest are cells."""

    def line(label: str, *cells: str) -> str:
        return (label.ljust(20) + "".join(cell.rjust(13) for cell in cells)).rstrip()

    return [line(*heading), *(line(f"  {label}", *cells) for label, *cells in rows)]
