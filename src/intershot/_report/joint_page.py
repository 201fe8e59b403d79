"""Assembles the page of several diagnostics: one story, and the pictures of each of them."""

from dataclasses import replace
from typing import Any

from intershot._report import page, quantities
from intershot._report.groups import Facts, Group, find_groups
from intershot._report.joint import JointFindings


def render(joint: JointFindings) -> str:
    """Return the page's HTML. A mode has the same letter in every diagnostic's pictures."""
    facts, reports = joint.facts, joint.facts["diagnostics"]
    groups = find_groups(facts["modes"])
    own = {
        report["name"]: page.diagnostic_values(findings, report, _as_seen_by(groups, report))
        for findings, report in zip(joint.findings, reports, strict=True)
    }

    def each(key: str) -> list[tuple[str, Any]]:
        return [(name, item) for name, values in own.items() for item in values[key]]

    def first(key: str) -> Any:
        return next((values[key] for values in own.values() if values[key]), None)

    def listed(key: str) -> str:
        return ", ".join(dict.fromkeys(str(report[key]) for report in reports))

    structures = [it | {"caption": f"{name}: {it['caption']}"} for name, it in each("structures")]
    rates = [f"{quantities.frequency(it['sample_rate'], 4)} ({it['name']})" for it in reports]
    values = page.story_values(facts, groups) | {
        "facts": facts | {key: listed(key) for key in ("store", "input", "input_description")},
        "rate": quantities.listed(rates, len(rates)),
        "has_angles": bool(first("has_angles")),
        "limits": [f"{name}: {sentence}" for name, sentence in each("limits")],
        "lost_rows": [{"Diagnostic": name} | row for name, row in each("lost_rows")],
        "stripes": [stripe for _, stripe in each("stripes")],
        "spectrograms": [
            replace(panel, title=f"{name}: {panel.title}" if panel.title else name)
            for name, panel in each("spectrograms")
        ],
        "structures": sorted(structures, key=lambda structure: structure["label"]),
        "trace": first("trace"),
        "health_picture": first("health_picture"),
    }
    return page.fill_template(values)


def _as_seen_by(groups: list[Group], report: Facts) -> list[Group]:
    """Put one diagnostic's own modes in the place of the joint ones, with the same letters."""

    def own(modes: list[Facts]) -> list[Facts]:
        # A picture needs the mode's own index, and its caption names the joint entry.
        return [
            report["modes"][index]
            | {"index": index, "entry": mode["index"], "harmonic_of": mode["harmonic_of"]}
            for mode in modes
            for index in mode["seen_by"].get(report["name"], ())
        ]

    seen = [replace(it, members=own(it.members), harmonics=own(it.harmonics)) for it in groups]
    return [group for group in seen if group.members]
