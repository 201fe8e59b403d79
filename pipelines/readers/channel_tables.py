"""Apply the tables that `source.geometry` and `source.transfer_functions` name to a diagnostic."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.channels import match_channels
from intershot.pipelines.core.diagnostic import Diagnostic, TransferFunctions
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.contents import (
    MAX_PLAUSIBLE_M,
    MAX_PLAUSIBLE_RAD,
    UNITS_PER_METRE,
    UNITS_PER_RADIAN,
)
from intershot.pipelines.readers.names import MAX_LISTED
from intershot.pipelines.readers.text.csv_table import Table, read_table

_GEOMETRY = {
    "R": UNITS_PER_METRE,
    "z": UNITS_PER_METRE,
    "phi": UNITS_PER_RADIAN,
    "theta": UNITS_PER_RADIAN,
    "gain": {"": 1.0},
}
_TRANSFER = {
    "frequency": {"": 1.0, "hz": 1.0, "khz": 1e-3, "mhz": 1e-6},
    "phase": UNITS_PER_RADIAN,
}
# A larger value under a heading without units is probably in these other units.
_PLAUSIBLE = {
    **dict.fromkeys(("R", "z"), (MAX_PLAUSIBLE_M, "m", "mm")),
    **dict.fromkeys(("phi", "theta", "phase"), (MAX_PLAUSIBLE_RAD, "rad", "deg")),
}
# The channels share one list of frequencies, which is thinned to this length.
_MAX_FREQUENCIES = 512


def with_tables(diagnostic: Diagnostic, config: SourceConfig) -> Diagnostic:
    """Return the diagnostic with what the tables say, and with notes on what they leave out."""
    if config.geometry is not None:
        diagnostic = _with_geometry(diagnostic, _read_geometry(config.geometry))
    if config.transfer_functions is not None:
        diagnostic = _with_transfer(diagnostic, _read_transfer(config.transfer_functions))
    return diagnostic


def check_tables(config: SourceConfig) -> None:
    """Refuse a faulty table before the channels are known, and so before a stream is waited for."""
    if config.geometry is not None:
        _read_geometry(config.geometry)
    if config.transfer_functions is not None:
        _read_transfer(config.transfer_functions)


def _read_geometry(path: str) -> Table:
    table = read_table(Path(path), "source.geometry", _GEOMETRY)
    if not table.columns:
        raise InputError(
            f"{table.subject} has none of the columns R, z, phi, theta, phi_deg, theta_deg and "
            f"gain, but only {_listed(['channel', *table.ignored])}."
        )
    if "gain" in table.columns and (is_zero := table.columns["gain"] == 0).any():
        raise table.error(
            int(is_zero.argmax()), "the gain is 0. List a dead channel in source.bad_channels."
        )
    _check_plausible(table)
    return table


def _read_transfer(path: str) -> Table:
    table = read_table(Path(path), "source.transfer_functions", _TRANSFER)
    for name in _TRANSFER:
        if name not in table.columns:
            raise InputError(
                f"{table.subject} has no column {name}. It needs channel, frequency (or "
                "frequency_khz) and phase (or phase_deg)."
            )
        if (is_missing := np.isnan(table.columns[name])).any():
            raise table.error(int(is_missing.argmax()), f"the {name} is missing.")
    if (is_negative := table.columns["frequency"] < 0).any():
        raise table.error(int(is_negative.argmax()), "the frequency is negative.")
    _check_plausible(table)
    return table


def _check_plausible(table: Table) -> None:
    for name, (most, units, other) in _PLAUSIBLE.items():
        if name in table.without_units and (is_large := np.abs(table.columns[name]) > most).any():
            index = int(is_large.argmax())
            raise table.error(
                index,
                f"{name} is {table.columns[name][index]:g}, which is large for {units}. Give its "
                f"units in the heading, as in {name}_{other} or {name}_{units}.",
            )


def _with_geometry(diagnostic: Diagnostic, table: Table) -> Diagnostic:
    entries, notes = _match(table, diagnostic.channels)
    for row, indices in entries.items():
        if len(indices) > 1:
            name, first = diagnostic.channels[row], table.lines[indices[0]]
            raise table.error(indices[1], f"{name} is already on line {first}.")
    n_channels = len(diagnostic.channels)

    def overruled(name: str, known: Float64 | None, default: float = np.nan) -> Float64 | None:
        if name not in table.columns:
            return known
        values = np.full(n_channels, default) if known is None else known.copy()
        for row, (index,) in entries.items():
            if not np.isnan(value := table.columns[name][index]):
                values[row] = value
        return None if np.isnan(values).all() else values

    known = (None, None) if diagnostic.positions is None else diagnostic.positions
    lengths = [overruled("R", known[0]), overruled("z", known[1])]
    positions = None
    if any(values is not None for values in lengths):
        unknown = np.full(n_channels, np.nan)
        positions = np.array([unknown if values is None else values for values in lengths])
    return replace(
        diagnostic,
        positions=positions,
        phi=overruled("phi", diagnostic.phi),
        theta=overruled("theta", diagnostic.theta),
        gain=overruled("gain", diagnostic.gain, default=1.0),
    ).with_notes(*notes)


def _with_transfer(diagnostic: Diagnostic, table: Table) -> Diagnostic:
    entries, notes = _match(table, diagnostic.channels)
    frequencies, phases = table.columns["frequency"], table.columns["phase"]
    shared = np.unique(frequencies[np.concatenate(list(entries.values()))])
    if len(shared) > _MAX_FREQUENCIES:
        shared = shared[np.linspace(0, len(shared) - 1, _MAX_FREQUENCIES).round().astype(int)]
    curves = np.zeros((len(diagnostic.channels), len(shared)))
    for row, indices in entries.items():
        order = np.array(indices)[np.argsort(frequencies[indices], kind="stable")]
        if (is_repeat := np.diff(frequencies[order]) == 0).any():
            index = int(order[1:][is_repeat][0])
            name = diagnostic.channels[row]
            raise table.error(index, f"{name} already has a phase at {frequencies[index]:g} Hz.")
        curves[row] = np.interp(shared, frequencies[order], np.unwrap(phases[order]))
    return replace(diagnostic, transfer=TransferFunctions(shared, curves)).with_notes(*notes)


def _match(table: Table, channels: Sequence[str]) -> tuple[dict[int, list[int]], list[str]]:
    """List the table's entries for each channel that has any, and return notes for the user."""
    rows_of = {name: match_channels(name, channels) for name in dict.fromkeys(table.channels)}
    entries: dict[int, list[int]] = {}
    for index, name in enumerate(table.channels):
        for row in rows_of[name]:
            entries.setdefault(row, []).append(index)
    # One table may serve a whole machine, so only one that is of no use at all is refused.
    unknown = [name for name, rows in rows_of.items() if not rows]
    if not entries:
        raise InputError(
            f"{table.subject} names {_listed(unknown)}, and none of the input's channels, which "
            f"are {_listed(channels)}."
        )
    left_out = [name for row, name in enumerate(channels) if row not in entries]
    return entries, list(_notes(table, unknown, left_out))


def _notes(table: Table, unknown: Sequence[str], left_out: Sequence[str]) -> Iterator[str]:
    if table.ignored:
        yield f"{table.subject} has columns that are not used: {_listed(table.ignored)}."
    if unknown:
        yield f"{table.subject} names channels that the input lacks: {_listed(unknown)}."
    if left_out:
        yield f"{table.subject} has no row for {_listed(left_out)}."


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(name[:40] for name in names[:MAX_LISTED])
    return f"{shown} and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else shown
