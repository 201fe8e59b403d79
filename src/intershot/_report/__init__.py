"""A shot's report: one page for people, and the same findings as JSON.

`findings` examines the store, `wording` puts the result into words, and `page` draws the page.
`joint` and `joint_page` do so for several stores at once.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from json import dumps
from pathlib import Path
from typing import Any

from intershot._physics.compiling import compiling_search_on_all_cores
from intershot._physics.search import Searched
from intershot._reader.flux import EquilibriumSource, equilibrium_slips, load_equilibria
from intershot._reader.view import Channels
from intershot._report.changes import compare, find_shot_before
from intershot._report.files import check_targets, write_file
from intershot._report.findings import as_json, examine, open_for_report, state_as_json
from intershot._report.joint import examine_all
from intershot._report.wording import headline
from intershot.pipelines.catalogue import Outcome
from intershot.pipelines.catalogue.recording import enter_first_findings
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.store.summary import Summary


def report(
    store: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str] | None = None,
    *,
    json: str | os.PathLike[str] | None = None,
    bad_channels: Channels = (),
    equilibrium: EquilibriumSource = None,
    names: Sequence[str] | None = None,
    offsets: Sequence[float] | None = None,
) -> dict[str, Any]:
    """Report on a shot's modes and events, the health of its channels, and its completeness.

    This is what ``submit-workflow report`` does. The store may be unfinished, or still being
    written, and the report then says so.

    Parameters
    ----------
    store : path-like, or list of those
        The Zarr store that a run wrote, or its s3:// or https:// URL. A list has one for each
        diagnostic of a shot. Each is searched at its own rate, and a mode, an event or a line of
        pick-up that several see gets one entry.
    output : path-like, optional
        The HTML page to write. It is one file, with its pictures inside. None writes no page,
        which is quicker.
    json : path-like, optional
        The file to which the returned findings are written as JSON. None writes no file.
    bad_channels : str, int or sequence of those, optional
        Channels to leave out, besides those that the run has flagged.
    equilibrium : path, list or dict of paths, optional
        The equilibrium, as `open` takes it. A mode whose n and radius are known then gets its m
        from the safety factor.
    names, offsets : list, optional
        For each store, its name and the time in s to add to its clock, as `combine` takes them.

    Returns
    -------
    dict
        The findings, as plain values. These are the main keys, and docs/report.md lists all.

        ``complete``, ``running``
            Whether the run is complete, and whether a run is writing the store now.
        ``n_chunks``, ``n_analysed``, ``chunks``
            The number of chunks, the number that have results, and the chunks' indices by status.
        ``n_channels``, ``sample_rate``, ``time_range``
            The number of channels, the rate in Hz, and the shot's start and end in s.
        ``flagged_channels``
            A dict for each flagged channel, the worst first. It has the channel's ``name``, the
            fraction of the time with plasma for which it is ``masked``, that fraction for each
            of its ``flags``, and whether it counts as ``bad``.
        ``modes``
            A dict for each coherent mode, the strongest first. It has ``frequency_hz``,
            ``t_start`` and ``t_end`` in s, its ``behaviour``, the mode numbers ``n`` and ``m``, the
            amplitude ``rms`` in the report's ``units``, and the centre ``R`` and ``z`` in m. A
            value that could not be measured is None.
        ``events``, ``pickup``
            A dict for each burst and crash, with its ``time`` and ``kind``, and one for each line
            that is not the plasma's, with its ``frequency_hz``.
        ``searched``
            The band and the shortest time in which a mode could have been seen.
        ``changes``
            How the shot differs from the shot before in its folder, or None if there is none.
        ``notes``
            Sentences on anything that limited the search for modes.
        ``diagnostics``
            For a list of stores, each one's own findings. Each entry of ``modes`` then has its own
            ``units``, and says in ``seen_by`` which diagnostics see it.

    Raises
    ------
    InputError
        If the store cannot be read, a channel is unknown, or a file cannot be written. A file
        inside a store is refused, and so is an existing one that is not .html, .htm or .json.

    See Also
    --------
    combine : Pair the channels of several stores.
    status : Tell only how far a run has got.
    open : Open the results. Their ``intershot.modes()`` also takes a time and a band.

    Examples
    --------
    >>> findings = intershot.report("shot.zarr", "shot.report.html")
    >>> findings["complete"], findings["n_channels"]
    (True, 16)
    >>> strongest = findings["modes"][0]
    >>> print(f"{strongest['frequency_hz'] / 1e3:.0f} kHz from {strongest['t_start']:.2f} s")
    12 kHz from 0.04 s
    """
    is_list = isinstance(store, list | tuple)
    stores: Any = store if is_list else [store]
    with compiling_search_on_all_cores():
        if is_list or names is not None or offsets is not None:
            return _write_joint(stores, output, json, bad_channels, equilibrium, names, offsets)
        facts = write_report(stores[0], output, json, bad_channels, equilibrium=equilibrium)
    if output is not None or json is not None:
        enter_first_findings(Path(facts["store"]), facts)
    return facts


def write_report(
    store: str | os.PathLike[str],
    output: str | os.PathLike[str] | None,
    json: str | os.PathLike[str] | None,
    bad_channels: Channels = (),
    searched: Searched | None = None,
    equilibrium: EquilibriumSource = None,
    find_before: Callable[[Path], Outcome | None] = find_shot_before,
) -> dict[str, Any]:
    """Do what `report` does, but for the stretches that a run has already `searched`."""
    shot = open_for_report(store, mask=True, bad_channels=bad_channels)
    page_path, json_path = check_targets(shot.store.path, output, json)
    shot.equilibria = load_equilibria(equilibrium)
    findings = examine(shot, bad_channels, searched)
    findings = replace(findings, notes=findings.notes + equilibrium_slips(shot))
    facts = as_json(findings)
    changes = compare(facts, shot.channels.tolist(), find_before(shot.store.path))
    facts |= {"headline": headline(facts), "changes": changes}
    if json_path is not None:
        _write_json(json_path, facts)
    if page_path is not None:
        from intershot._report.page import render  # Only the page needs Matplotlib, which is slow.

        write_file(page_path, render(findings, facts))
    return facts


def _write_joint(
    stores: Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str] | None,
    json: str | os.PathLike[str] | None,
    bad_channels: Channels,
    equilibrium: EquilibriumSource,
    names: Sequence[str] | None,
    offsets: Sequence[float] | None,
) -> dict[str, Any]:
    if not stores:
        raise InputError("The list of stores is empty.")
    shots = [open_for_report(store, mask=True, bad_channels=()) for store in stores]
    equilibria = load_equilibria(equilibrium)
    for shot in shots:
        page_path, json_path = check_targets(shot.store.path, output, json)
        shot.equilibria = equilibria
    joint = examine_all(shots, names, offsets, bad_channels)
    if json_path is not None:
        _write_json(json_path, joint.facts)
    if page_path is not None:
        from intershot._report.joint_page import render

        write_file(page_path, render(joint))
    return joint.facts


def update_state(json_path: Path, facts: dict[str, Any], summary: Summary) -> None:
    """Bring the JSON of a report that went ahead of its pairs up to date, once those are stored."""
    _write_json(json_path, facts | state_as_json(summary, 0))


def _write_json(path: Path, facts: dict[str, Any]) -> None:
    write_file(path, dumps(facts, indent=1, allow_nan=False) + "\n")
