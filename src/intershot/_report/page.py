"""Assembles the report's page: one HTML file that has its pictures inside, and runs no script.

`groups` ranks the modes, `wording` and `tables` give the text, `framing` chooses the spectrograms,
`overview` computes them, and `charts` and `pictures` draw.
"""

import functools
import itertools
import re
from typing import Any

import jinja2
import xarray as xr

from intershot._physics.phase_fit import layouts
from intershot._plots.maps import places_of
from intershot._reader.flux import equilibrium_during
from intershot._reader.view import View
from intershot._report import changes, charts, pictures, quantities, tables, wording
from intershot._report.findings import Findings
from intershot._report.framing import choose_frames
from intershot._report.groups import Facts, Group, find_groups, main_families
from intershot.pipelines.core.status import ChunkStatus

# The strip that shows the chunks' states is left empty if it would have more stripes than this.
_MAX_STRIPES = 2000
# A pair of maps takes a third of a second to draw, and a plot against position or angle half that.
_MOST_MAPS, _MOST_PLOTS = 2, 6

_SPACE_IN_QUANTITY = re.compile(r"(?<=\d) (?=(?:[kM]?Hz|[mµ]?s|m|rad)\b|%)| (?==)|(?<==) ")
_MINUS = re.compile(r"(?:^|(?<=[\s(/])|(?<=\de))-(?=\d)")


def render(findings: Findings, facts: Facts) -> str:
    """Return the page's HTML, from the findings and their JSON form `facts`."""
    groups = find_groups(facts["modes"])
    return fill_template(story_values(facts, groups) | diagnostic_values(findings, facts, groups))


def story_values(facts: Facts, groups: list[Group]) -> dict[str, Any]:
    """Return the template's values that follow from the JSON alone."""
    in_time_order = sorted(groups, key=lambda group: group.start)
    return {
        "facts": facts,
        "rate": quantities.frequency(facts["sample_rate"], 4),
        "record": quantities.time_span(facts, *facts["time_range"]),
        "warnings": wording.warnings(facts),
        "findings": wording.anchored_findings(facts, groups),
        "reassurances": wording.reassurances(facts),
        "changes": changes.section(facts),
        "mode_rows": [tables.group_row(facts, it) for it in in_time_order if it.label],
        "lesser_rows": [tables.group_row(facts, it) for it in in_time_order if not it.label],
        "event_rows": [tables.event_row(facts, event) for event in facts["events"]],
        "pickup": tables.pickup_lines(facts),
        "flag_rows": tables.flag_rows(facts),
        "colours": charts.colour_scale(),
    }


def diagnostic_values(findings: Findings, facts: Facts, groups: list[Group]) -> dict[str, Any]:
    """Return the template's values that need one diagnostic's store, such as its pictures."""
    view = findings.view
    has_angles = bool(layouts(view.shot.diagnostic, view.rows, equilibrium_during(view.shot)))
    stripes = [
        (ChunkStatus(status).name.lower(), len(list(chunks)))
        for status, chunks in itertools.groupby(view.shot.statuses.tolist())
    ]
    values: dict[str, Any] = {
        "limits": tables.limits(facts, has_angles=has_angles),
        "lost_rows": tables.lost_rows(facts, view.shot),
        "stripes": stripes if len(stripes) <= _MAX_STRIPES else [],
        "has_angles": has_angles,
        "spectrograms": [],
        "structures": [],
        "trace": None,
        "health_picture": None,
    }
    if findings.modes is not None and findings.modes["is_searched"].any():
        values |= _draw_modes(view, facts, findings.modes, groups, has_angles=has_angles)
    # A map of the channels adds to the table only if it shows where the flagged ones are.
    if findings.health is not None and tables.flag_rows(facts) and facts["has_plasma"] is not False:
        values["health_picture"] = pictures.health_picture(findings.health)
    return values


def fill_template(values: dict[str, Any]) -> str:
    return _templates().get_template("page.html").render(values)


@functools.cache
def prepare() -> None:
    """Load what a process's first page would otherwise wait for."""
    for name in _templates().list_templates(["html"]):
        _templates().get_template(name)
    pictures.load_fonts()
    xr.Variable((), 0)  # xarray imports Dask's arrays when it makes its first variable.


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"unbroken": _unbroken, "filled_columns": tables.filled_columns}
    return environment


def _draw_modes(
    view: View, facts: Facts, modes: xr.Dataset, groups: list[Group], *, has_angles: bool
) -> dict[str, Any]:
    """Return the spectrograms, the trace, and the structure of each of the first main groups."""
    frames = choose_frames(facts, modes, groups)
    most = _MOST_MAPS if places_of(modes).is_plane and not has_angles else _MOST_PLOTS
    # Each sentence gets a picture before any gets a second.
    turns = itertools.zip_longest(*main_families(groups))
    drawn = [group for turn in turns for group in turn if group and group.label][:most]
    drawn.sort(key=lambda group: group.label)
    return {
        "spectrograms": [charts.spectrogram(view, facts, modes, groups, it) for it in frames],
        "trace": charts.trace(view, facts, modes, frames[0]),
        "structures": [
            {
                "label": group.label,
                "picture": pictures.structure_picture(view, modes, group.lead["index"]),
                "caption": tables.structure_caption(facts, group.lead),
            }
            for group in drawn
        ],
    }


def _unbroken(text: str) -> str:
    """Keep a line from breaking between a number and its sign, its name or its unit."""
    return _SPACE_IN_QUANTITY.sub("\N{NO-BREAK SPACE}", _MINUS.sub("\N{MINUS SIGN}", text))
