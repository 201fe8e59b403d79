"""The command `find`, which searches a campaign for modes."""

import csv
import io
import json
import math
import sys
from dataclasses import replace
from functools import cache
from typing import Any

import click

from intershot._cli.terminal import echo
from intershot.pipelines.core.errors import InputError, printable

# A spreadsheet takes a cell that begins with one of these for a formula.
_FORMULA = ("=", "+", "-", "@")
_MOST_WARNINGS = 10


@click.command()
@click.argument("folder")
@click.option(
    "--frequency",
    metavar="LOW:HIGH",
    help="Keep the modes whose mean frequency is in this band, in Hz. Either end may be left out.",
)
@click.option(
    "--min-duration", type=float, default=0, metavar="S", help="Keep those that last S s or longer."
)
@click.option("--n", type=int, multiple=True, metavar="N", help="Keep those with this signed n.")
@click.option("--m", type=int, multiple=True, metavar="M", help="Keep those with this signed m.")
@click.option(
    "--behaviour",
    multiple=True,
    metavar="B",
    help="Keep those that are steady, chirping, slowing, locking or broad.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, in place of CSV.")
def find(
    folder: str,
    frequency: str | None,
    min_duration: float,
    n: tuple[int, ...],
    m: tuple[int, ...],
    behaviour: tuple[str, ...],
    as_json: bool,
) -> None:
    """List the modes of a campaign that match, with a row for each.

    FOLDER holds stores and their reports, in any subfolders. Repeat --n, --m or --behaviour to
    allow several values.
    """
    from intershot.pipelines.catalogue import query
    from intershot.pipelines.system.paths import resolve_path

    if unknown := [it for it in behaviour if it not in query.BEHAVIOURS]:
        raise InputError(f"--behaviour is one of {', '.join(query.BEHAVIOURS)}, not {unknown[0]}.")
    if not 0 <= min_duration < math.inf:
        raise InputError(f"--min-duration must be 0 or more, in s, and not {min_duration:g}.")
    wanted = query.ModeFilter(_parse_band(frequency or ":"), min_duration, n, m, behaviour)
    shots, warnings = query.list_campaign(resolve_path(folder))
    rows, n_undecided = query.find_modes(shots, wanted)
    try:
        if as_json:
            click.echo(json.dumps(rows))
        else:
            usual = [*query.SHOT_KEYS, *query.MODE_KEYS]
            _write_csv(rows, [*usual, *sorted(set[str]().union(*rows).difference(usual))])
    except BrokenPipeError:  # as after `head`, which Click ends quietly
        raise
    except OSError as error:
        raise InputError(f"Cannot write the modes: {error.strerror}.") from error

    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [f"{len(warnings) - _MOST_WARNINGS:,} more cannot be read."]
    if not shots:
        warnings.append(f"There is no shot in {folder}.")
    warnings += query.describe_gaps(shots)
    if n_undecided:
        unknown_keys = " or ".join(wanted.asked_keys)
        warnings.append(f"Modes that are left out for lack of {unknown_keys}: {n_undecided:,}.")
    if frequency and not rows:
        in_khz = replace(wanted, frequency=(1e3 * wanted.frequency[0], 1e3 * wanted.frequency[1]))
        if wanted.frequency[1] < 1e3 and query.find_modes(shots, in_khz)[0]:
            warnings.append("--frequency is in Hz. Was it meant in kHz?")
    for warning in warnings:
        echo(f"Warning: {warning}", err=True)


def _parse_band(text: str) -> tuple[float, float]:
    try:
        first, last = text.split(":")
        low, high = float(first or 0), float(last or math.inf)
    except ValueError:
        low = high = math.nan
    if not 0 <= low <= high:
        raise InputError(f"--frequency must be LOW:HIGH in Hz, such as 5e3:20e3, and not {text}.")
    return low, high


def _write_csv(rows: list[dict[str, Any]], columns: list[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the locale's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    # With all text in quotes, a semicolon in a name cannot start a cell of its own.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_as_text, columns))
    writer.writerows(
        [_as_text(it) if type(it) is str else it for it in map(row.get, columns)] for row in rows
    )
    sys.stdout.flush()


@cache
def _as_text(text: str) -> str:
    """Make a cell that neither a spreadsheet nor a terminal obeys."""
    text = printable(text).encode(errors="backslashreplace").decode()
    return f"'{text}" if text.lstrip().startswith(_FORMULA) or text[:1] in ("\t", "\n") else text
