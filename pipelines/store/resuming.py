"""Resume a store: check that it is of this input and these settings, and plan what is left."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from intershot.pipelines.analysis.chunk import threshold
from intershot.pipelines.analysis.custom import same_results, trial_results
from intershot.pipelines.analysis.plan import Analysis, plan_analysis
from intershot.pipelines.config.custom_statistics import CustomStatistic
from intershot.pipelines.config.model import TABLE_SETTINGS, Config, defining_settings
from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Gap, Source
from intershot.pipelines.core.timeline import Span
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.schema import COIL_ARRAYS, ArraySpec
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.system.locations import UNVERIFIED

# The rules by which generic files are read. Stores of the first release record no such number.
_READING = 2


class StoreConflictError(InputError):
    """The output is already a store, which this run cannot resume."""

    def __init__(self, problem: str, alternative: str = "") -> None:
        self.problem, self.alternative = problem, alternative
        super().__init__(
            self.with_remedy("Choose another output, or replace this one with --overwrite.")
        )

    def with_remedy(self, remedy: str) -> str:
        """Word the message with this advice. A command without --overwrite needs its own."""
        return " ".join(filter(None, [self.problem, remedy, self.alternative]))

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.problem, self.alternative)


class OtherInputError(StoreConflictError):
    """The store was made from other samples."""


def source_record(source: Source, location: str) -> dict[str, Any]:
    """Build the store's `source` attribute for a recorded input."""
    return {
        "path": location,
        "identity": _identity(source.diagnostic, source.spans),
        "revision": source.revision,
        "reading": _READING,
        "description": source.diagnostic.description,
    }


def has_earlier_reading(store: Store) -> bool:
    """Tell whether a store's input was a generic file, which its release read by other rules."""
    recorded = store.attributes["source"]
    is_generic = "variable" in recorded["description"] and not store.is_from_stream
    return is_generic and "reading" not in recorded


def detected_settings(store: Store) -> dict[str, Any]:
    """Return the `source` settings that spell out what an earlier release found in its input."""
    description, source = store.attributes["source"]["description"], store.config.source
    if not has_earlier_reading(store):
        # The units beside a file's signal, such as mV, were once overlooked and taken for volts.
        is_scaled = "variable" in description and source.dark_window and not source.volts_per_unit
        return {"volts_per_unit": 1.0} if is_scaled and store.diagnostic().units == "1" else {}
    found: dict[str, Any] = {"variable": description["variable"], "gain_variable": "none"}
    found["sample_rate"] = store.attributes["sample_rate"]
    # With a range, the store has not kept the record's start. Without times, that was 0.
    found["t_start"] = 0.0 if store.config.source.time_range else float(store.read("t_start")[0])
    if time := re.match(r"(.+) in ", description.get("time", "")):
        found["time_variable"] = time[1]
    if all(map(str.isdigit, store.read("channel").tolist())):
        found["channel_names"] = ("numbered",)
    return {name: it for name, it in found.items() if getattr(store.config.source, name) is None}


def is_same_input(store: Store, source: Source) -> bool:
    """Compare all but the samples. An earlier release may have overlooked the input's positions."""
    identities = [_identity(source.diagnostic, source.spans)]
    if has_earlier_reading(store):
        identities.append(_identity(replace(source.diagnostic, positions=None), source.spans))
    return store.attributes["source"]["identity"] in identities


def settings_changes(store: Store, config: Config) -> str:
    """Say how the settings differ from the store's, or return "" if they give the same numbers."""
    store.check_settings_are_known()
    detected = detected_settings(store).items()
    spelt_out = {name: it for name, it in detected if getattr(config.source, name) == it}
    before = defining_settings(store.config.changed("source", **spelt_out))
    now = defining_settings(config)
    changes = [
        f"{key} was {json.dumps(before[key])} and is now {json.dumps(now[key])}"
        for key in now
        if before[key] != now[key]
    ]
    if changes or not config.analysis.custom:
        return "; ".join(changes)
    changed = changed_functions(store, config.analysis.custom)
    return "; ".join(f"the function {name} has changed" for name in changed)


def changed_functions(store: Store, functions: Sequence[CustomStatistic]) -> list[str]:
    """Name those of a store's custom statistics whose functions are not as they were in its run."""
    results = trial_results(functions, store.read("frequency"))
    return [
        custom.name
        for custom in functions
        if not same_results(store.custom_statistics[custom.name], results[custom.name])
        or _differ(custom.source, store.attributes["conventions"][custom.name])
    ]


def check_same_settings(store: Store, config: Config) -> None:
    if changes := settings_changes(store, config):
        alternative = ""
        if config.analysis.statistics and not store.config.analysis.statistics:
            alternative = (
                "To resume a quick run, add --quick. To store its pairs, run it as the input."
            )
        raise StoreConflictError(
            f"{store.path} was made with other settings: {changes}.", alternative
        )


def check_same_run(
    store: Store, config: Config, source: Source, say: Callable[[str], None]
) -> None:
    """Raise an InputError unless resuming would give what a fresh run gives.

    An input that was moved, copied or touched is the same input if its samples are.
    """
    recorded = store.attributes["source"]
    if store.is_from_stream:
        raise OtherInputError(f"{store.path} was made from the stream {recorded['path']}.")
    check_same_settings(store, config)
    origin = f"{store.path} was made from another input ({recorded['path']}, as it was then)"
    is_same_revision = recorded["revision"] == source.revision
    is_read_anew = has_earlier_reading(store)
    if is_read_anew and is_same_revision:
        origin = f"{store.path} was made by an earlier release, which read the input differently"
    elif is_read_anew:
        origin += ", or by an earlier release that read it differently"
    if not is_same_input(store, source):
        raise OtherInputError(
            f"{origin}: the channels, times, calibration or positions differ (for a renamed ECEI "
            "file, set source.shot; source.geometry must give the same R and z as then)."
        )
    if not is_same_revision:
        doubt = "was moved or modified"
    elif source.revision.startswith(UNVERIFIED):
        doubt = "may have changed"
    elif is_read_anew:
        doubt = "was read by an earlier release"
    else:
        return
    # A chunk whose samples were deleted still has their checksum, and results to be kept.
    checksums, statuses = store.read("signal_crc32c"), enumerate(store.recorded_statuses())
    stored = [index for index, status in statuses if status.has_signal and checksums[index]]
    say(f"The input {doubt}: comparing it with the {len(stored)} chunks in the store.")
    for item in source.as_stored.chunks(stored):
        if isinstance(item, Gap):
            raise StoreConflictError(f"{origin}: chunk {item.index} {item.reason}.")
        if checksum(item.samples) != checksums[item.index]:
            raise OtherInputError(f"{origin}: the samples of chunk {item.index} differ.")


def check_same_geometry(store: Store, config: Config, specs: Sequence[ArraySpec]) -> None:
    """Refuse to resume with other positions, angles, gains or transfer functions than the store's.

    They are not in the input's identity, since the first release stored only R and z. Its stores
    resume without the input's angles.
    """
    planned = {spec.name: spec.values for spec in specs}
    has_table = any(getattr(config.source, name) for name in TABLE_SETTINGS)
    for name in ("R", "z", *COIL_ARRAYS):
        values = planned.get(name)
        if name not in store.array_names or name in store.custom_statistics:
            is_same = values is None or not has_table
        else:
            stored = store.read(name)
            is_same = (
                values is not None
                and values.shape == stored.shape
                and np.allclose(values, stored, rtol=1e-7, atol=1e-12, equal_nan=True)
            )
        if not is_same:
            raise StoreConflictError(
                f"{store.path} was made with another {name}, from the input, source.geometry or "
                "source.transfer_functions.",
                "To change only that, give the store to `run` as the input.",
            )


def check_unchanged(store: Store, source: Source) -> None:
    """Check that the input which a worker has opened is the one that the client checked."""
    if not is_same_input(store, source):
        raise InputError("The input changed while the run was using it.")


def _differ(source: str, other: str) -> bool:
    """Compare two functions' source code. One that was typed at a prompt has none to compare."""
    return bool(source and other) and source.split() != other.split()


def _identity(diagnostic: Diagnostic, spans: Sequence[Span]) -> str:
    """Make a digest of everything but the samples, which the chunks' checksums cover."""
    # Derived values are rounded, since their last digits may differ between machines.
    derived = [] if diagnostic.positions is None else [diagnostic.positions]
    if diagnostic.calibration is not None:
        derived += [diagnostic.calibration.volts_per_count, diagnostic.calibration.dark_level]
    if diagnostic.digitiser is not None:
        derived += [diagnostic.digitiser.gain, diagnostic.digitiser.offset]
    facts = [
        diagnostic.channels,
        diagnostic.dtype.name,
        diagnostic.sample_rate,
        [(span.t_start, span.n_samples) for span in spans],
        [[f"{value:.7g}" for value in np.ravel(values)] for values in derived],
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def analysis_of(store: Store, custom: Sequence[CustomStatistic] = ()) -> Analysis:
    """Plan the analysis that a store was made for.

    A store holds no code, so its custom statistics are left out unless they are in `custom`.
    """
    store.check_settings_are_known()
    config = store.config
    config = config.model_copy(update={"analysis": config.analysis.with_custom(custom)})
    window = store.read("stft_window")
    analysis = plan_analysis(config, store.diagnostic(), window, store.power_scale)
    if config.analysis.pairs != "neighbours":
        return analysis
    # The stored pairs hold, since an earlier release may have chosen other neighbours.
    ref, cmp = store.pairs()
    return replace(analysis, ref=ref, cmp=cmp)


def chunks_to_fill(store: Store, config: Config) -> list[int]:
    """List the chunks that an earlier run skipped as quiet, and that this one would not skip."""
    is_quiet = store.quiet_chunks()
    if not (config.analysis.enabled and is_quiet.any()):
        return []
    least = threshold(config.analysis.adaptive, analysis_of(store), store.read("n_segments"))
    return np.flatnonzero(is_quiet & ~(store.read("activity") < least)).tolist()
