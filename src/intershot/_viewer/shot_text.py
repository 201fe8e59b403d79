"""The words on a shot's page: its heading, the list of its findings, and the picture's caption."""

import xarray as xr

from intershot._report import quantities, wording
from intershot._report.groups import Facts, find_groups
from intershot._viewer import picture
from intershot._viewer.array_map import describe_health
from intershot._viewer.choice import Choice
from intershot._viewer.served import Snapshot
from intershot.cluster.dashboard.widgets import as_html
from intershot.pipelines.core.timeline import describe_times


def heading(key: str, snapshot: Snapshot) -> str:
    """Return the HTML of the shot's name, state and size."""
    view = snapshot.view
    facts = [key, quantities.counted(len(view.rows), "channel")]
    facts.append(quantities.frequency(view.shot.sample_rate, 4))
    if len(view.available):
        facts.append(describe_times(*picture.extent(view)))
    return (
        f"<h1>{as_html(snapshot.name)}</h1>"
        f'<span class="state {snapshot.state}">{snapshot.state}</span> &nbsp;'
        f'<span class="aside">{as_html(" · ".join(filter(None, facts)))}</span>'
    )


def findings(facts: Facts, snapshot: Snapshot) -> str:
    """Return an HTML list of the report's sentences, with the letters of their modes."""
    items = []
    for subject, sentence in wording.anchored_findings(facts, find_groups(facts["modes"])):
        groups = [] if isinstance(subject, str) else subject
        letters = "".join(f'<span class="letter">{it.label}</span> ' for it in groups)
        items.append(f"<li>{letters}{as_html(sentence)}</li>")
    items += [f'<li class="aside">{as_html(note)}</li>' for note in facts["notes"]]
    if snapshot.state == "running":
        # The time range of an unfinished shot's report includes the missing chunks.
        end = min(facts["time_range"][1], picture.extent(snapshot.view)[1])
        reach = f"Searched up to {quantities.time_digits(facts, end)} s so far."
        items.insert(0, f"<li><b>{reach}</b></li>")
    return f"<ul>{''.join(items)}</ul>"


def caption(
    snapshot: Snapshot, health: xr.Dataset, choice: Choice, found: xr.DataArray, trace: xr.Dataset
) -> str:
    """Say how the picture was made, and why any of it is blank."""
    about, rate = found.attrs, snapshot.view.shot.sample_rate
    count = about["n_segments"]
    sentences = [
        f"Each column {'is one segment' if count == 1 else f'averages {count:,} segments'} of "
        f"{about['nfft']:,} samples ({quantities.seconds(about['nfft'] / rate)}, in bins of "
        f"{quantities.frequency(rate / about['nfft'])})."
    ]
    if about["coverage"] < 0.99:
        sentences.append(f"They cover {about['coverage']:.1%} of this time: zoom in for all of it.")
    if (step := trace.attrs["chunk_step"]) > 1:
        sentences.append(f"The trace has one chunk in {step}.")
    if choice.show in ("coherence", "phase") and choice.ref == choice.cmp:
        sentences.append(f"{choice.ref} is compared with itself, so even noise is coherent.")
    elif choice.show == "phase":
        sentences.append(
            f"It is positive where {choice.cmp} lags, and grey where noise could be as coherent."
        )
    elif choice.show == "n":
        sentences.append(
            "It is pale grey where the array cannot tell n, and black where n is beyond the scale."
        )
    used = {"power": [choice.ref], "n": []}.get(choice.show, [choice.ref, choice.cmp])
    states = zip(health["channel"].to_numpy(), describe_health(health), strict=True)
    sentences += [
        f"{name} is {state}." for name, state in states if name in used and state != "good"
    ]
    return " ".join(sentences)
