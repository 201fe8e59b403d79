"""The report's page: one HTML file that has its pictures inside, and runs no script."""

import base64
import importlib.resources
import io
import itertools
import math
import warnings
from dataclasses import replace
from typing import Any

import jinja2
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from intershot._physics.pairs import spectrogram
from intershot._plots.health import draw_health
from intershot._plots.maps import panel_size, places_of
from intershot._plots.modes import draw_structure, number_modes
from intershot._plots.planes import draw_against_time
from intershot._plots.text import frequency_text
from intershot._reader.view import View
from intershot._report.findings import Findings
from intershot._report.wording import headlines, mode_cells
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.status import ChunkStatus

_DPI = 110
# The strip that shows the chunks' states is left empty if it would have more stripes than this.
_MAX_STRIPES = 2000

# A shot with fewer chunks than this gets its spectrogram from the raw signal, in finer columns.
_FEW_CHUNKS = 8
_FINE_COLUMNS = 50
_MAX_RAW_VALUES = 2 * 10**7

# A picture takes a third of a second, so in a longer list a mode that returns is drawn once.
_MAX_MODES_ALL_DRAWN = 12
# Two modes are alike if their normalised complex structures overlap by this much, and their
# frequencies differ by less than this share.
_MIN_OVERLAP = 0.95
_MAX_FREQUENCY_CHANGE = 0.1


def render(findings: Findings, facts: dict[str, Any]) -> str:
    """Return the page's HTML, from the findings and their JSON form `facts`."""
    rows = [mode_cells(mode, facts) for mode in facts["modes"]]
    titles = rows[0].keys() if rows else ()
    stripes = [
        (ChunkStatus(status).name.lower(), len(list(chunks)))
        for status, chunks in itertools.groupby(findings.view.shot.statuses.tolist())
    ]
    values: dict[str, Any] = {
        "facts": facts,
        "headlines": headlines(facts),
        "rate": frequency_text(facts["sample_rate"]),
        "stripes": stripes if len(stripes) <= _MAX_STRIPES else [],
        "chunk_lists": {
            status: str(ChunkSet.of(indices))
            for status, indices in facts["chunks"].items()
            if indices
        },
        "mode_rows": rows,
        "mode_columns": [title for title in titles if any(row[title] for row in rows)],
    }
    if findings.health is not None and findings.modes is not None:
        values["health_picture"] = _health_picture(findings.health)
        values["spectrogram_picture"] = _spectrogram_picture(findings.view, findings.modes)
        groups = _group_alike_modes(findings.modes)
        values["structures"] = [
            (first, _structure_picture(findings.modes, first), others) for first, *others in groups
        ]
        values["shown_by"] = {index: group[0] for group in groups for index in group}
    template = (importlib.resources.files(__package__) / "page.html").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    return environment.from_string(template).render(values)


def _health_picture(health: xr.Dataset) -> str:
    width, height = panel_size(places_of(health))
    figure = Figure((width + 0.8, height), layout="compressed")
    draw_health(figure.subplots(), health)
    return _as_data_url(figure)


def _spectrogram_picture(view: View, modes: xr.Dataset) -> str:
    """Draw the spectrogram, with a second panel for the low frequencies if all modes lie there."""
    power = _mean_spectrogram(replace(view, available=view.plasma_chunks))
    panels = {"mean of the channels": power}
    highest = 1.5 * np.nan_to_num(modes["path"]).max(initial=0)
    low_band = power.sel(frequency=slice(highest))
    if highest and 8 <= low_band.sizes["frequency"] < 0.4 * power.sizes["frequency"]:
        panels["close-up of the modes' frequencies"] = low_band
    figure = Figure((9, 3.2 * len(panels)), layout="compressed")
    axes = figure.subplots(len(panels), squeeze=False).flat
    for ax, (title, panel) in zip(axes, panels.items(), strict=True):
        draw_against_time(ax, panel, title, {})
    number_modes(figure.axes[len(panels) - 1], modes)
    return _as_data_url(figure)


def _mean_spectrogram(view: View) -> xr.DataArray:
    """Return the channels' mean power. A shot of very few chunks is cut finer, from its signal."""
    lengths, stft = view.shot.n_samples[view.available], view.shot.store.config.stft
    if len(lengths) >= _FEW_CHUNKS or lengths.sum() * len(view.rows) > _MAX_RAW_VALUES:
        return spectrogram(view, None, None, None)
    # An nfft near twice the root of a chunk's length balances the resolution in time and frequency.
    nfft = min(stft.nfft, 2 ** round(math.log2(2 * math.sqrt(lengths.max()))))
    samples_per_column = min(lengths.max(), max(2 * nfft, lengths.sum() // _FINE_COLUMNS))
    band = view.frequencies[0], view.frequencies[-1]
    finer = view.narrowed(band=band, nfft=nfft)
    return spectrogram(finer, None, None, samples_per_column / view.shot.sample_rate)


def _group_alike_modes(modes: xr.Dataset) -> list[list[int]]:
    """Return the modes' indices in groups, each of which shares the picture of its first."""
    frequencies = modes["frequency"].to_numpy()
    if len(frequencies) <= _MAX_MODES_ALL_DRAWN:
        return [[index] for index in range(len(frequencies))]
    shapes = np.nan_to_num(modes["amplitude"] * np.exp(1j * modes["cross_phase"]))
    shapes /= np.maximum(np.linalg.norm(shapes, axis=1, keepdims=True), np.finfo(float).tiny)
    is_alike = np.abs(shapes @ shapes.conj().T) > _MIN_OVERLAP
    is_alike &= np.abs(frequencies[:, None] / frequencies - 1) < _MAX_FREQUENCY_CHANGE
    groups: list[list[int]] = []
    for index in range(len(frequencies)):
        for group in groups:
            if is_alike[index, group[0]]:
                group.append(index)
                break
        else:
            groups.append([index])
    return groups


def _structure_picture(modes: xr.Dataset, index: int) -> str:
    width, height = panel_size(places_of(modes))
    figure = Figure((1.7 * width, 0.8 * height), layout="compressed")
    draw_structure(figure.subplots(1, 2), modes.isel(mode=index), {})
    return _as_data_url(figure)


def _as_data_url(figure: Figure) -> str:
    content = io.BytesIO()
    with warnings.catch_warnings():
        # If the font lacks the letters of a channel's name, the page's tables still show it.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(content, format="png", dpi=_DPI, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
