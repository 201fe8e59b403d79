"""A shot's report: one page for people, and the same findings as JSON."""

import os
from json import dumps
from typing import Any

from intershot._reader.view import Channels, open_shot
from intershot._report.facts import as_json
from intershot._report.files import check_targets, write_file
from intershot._report.findings import investigate


def report(
    store: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    json: str | os.PathLike[str] | None = None,
    bad_channels: Channels = (),
) -> dict[str, Any]:
    """Report on a store, finished or not, as `submit-workflow report` does.

    `output` is the page to write, and `json` the file for the findings, which are also returned.
    """
    shot = open_shot(store, mask=True, bad_channels=bad_channels)
    page_path, json_path = check_targets(shot.store.path, output, json)
    findings = investigate(shot, bad_channels)
    facts = as_json(findings)
    if json_path is not None:
        write_file(json_path, dumps(facts, indent=1, allow_nan=False) + "\n")
    if page_path is not None:
        from intershot._report.page import render

        write_file(page_path, render(findings, facts))
    return facts
