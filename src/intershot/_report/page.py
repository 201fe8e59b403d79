"""The report as one HTML file that needs no other, and runs no script."""

import importlib.resources
import itertools
from typing import Any

import jinja2

from intershot._plots.text import frequency_text
from intershot._report import pictures
from intershot._report.findings import Findings
from intershot._report.wording import mode_cells, verdicts
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.status import ChunkStatus

_MAX_RUNS_DRAWN = 2000


def render(findings: Findings, facts: dict[str, Any]) -> str:
    shot, cells = findings.view.shot, [mode_cells(mode, facts) for mode in facts["modes"]]
    runs = [
        (ChunkStatus(status).name.lower(), len(list(run)))
        for status, run in itertools.groupby(shot.statuses.tolist())
    ]
    values: dict[str, Any] = {
        "facts": facts,
        "verdicts": verdicts(facts),
        "rate": frequency_text(facts["sample_rate"]),
        "runs": runs if len(runs) <= _MAX_RUNS_DRAWN else [],
        "chunk_lists": {name: str(ChunkSet.of(it)) for name, it in facts["chunks"].items() if it},
        "mode_cells": cells,
        "columns": [name for name in (cells or [{}])[0] if any(row[name] for row in cells)],
    }
    if findings.health is not None and findings.modes is not None:
        values["health_picture"] = pictures.health_picture(findings.health)
        values["spectrogram_picture"] = pictures.spectrogram_picture(findings.view, findings.modes)
        values["structures"], values["shown_by"] = pictures.structure_pictures(findings.modes)
    source = (importlib.resources.files(__package__) / "page.html").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    return environment.from_string(source).render(values)
