"""The report's pictures, as data URLs."""

import base64
import io
import math
import warnings
from dataclasses import replace

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from intershot._physics.pairs import spectrogram
from intershot._plots.health import draw_health
from intershot._plots.maps import places_of, size_for
from intershot._plots.modes import draw_structure, number_modes
from intershot._plots.planes import draw_against_time
from intershot._reader.view import View

_DPI = 110
_FEW_CHUNKS, _RECUT_COLUMNS, _MAX_RECUT_VALUES = 8, 50, 2 * 10**7
# A picture takes a third of a second, so in a long list a mode that returns is drawn once.
_ALWAYS_DRAWN = 12
_SAME_STRUCTURE, _SAME_FREQUENCY = 0.95, 0.1


def health_picture(health: xr.Dataset) -> str:
    width, height = size_for(places_of(health))
    figure = Figure((width + 0.8, height), layout="compressed")
    draw_health(figure.subplots(), health)
    return _as_url(figure)


def spectrogram_picture(view: View, modes: xr.Dataset) -> str:
    """With a closer look at the low frequencies if that is where the modes are."""
    power = _spectrogram(replace(view, available=view.plasma_chunks))
    panels = {"mean of the channels": power}
    highest = 1.5 * np.nan_to_num(modes["path"]).max(initial=0)
    close = power.sel(frequency=slice(highest))
    if highest and 8 <= close.sizes["frequency"] < 0.4 * power.sizes["frequency"]:
        panels["the same, where the modes are"] = close
    figure = Figure((9, 3.2 * len(panels)), layout="compressed")
    axes = figure.subplots(len(panels), squeeze=False).flat
    for ax, (title, part) in zip(axes, panels.items(), strict=True):
        draw_against_time(ax, part, title, {})
    number_modes(figure.axes[len(panels) - 1], modes)
    return _as_url(figure)


def structure_pictures(modes: xr.Dataset) -> tuple[dict[int, str], list[int]]:
    """The pictures by mode, and for each mode the one whose picture shows it."""
    shapes = np.nan_to_num(modes["amplitude"] * np.exp(1j * modes["cross_phase"]))
    shapes /= np.maximum(np.linalg.norm(shapes, axis=1, keepdims=True), np.finfo(float).tiny)
    frequencies = modes["frequency"].to_numpy()
    is_same = np.abs(shapes @ shapes.conj().T) > _SAME_STRUCTURE
    is_same &= np.abs(frequencies[:, None] / frequencies - 1) < _SAME_FREQUENCY
    is_same &= len(frequencies) > _ALWAYS_DRAWN
    pictures: dict[int, str] = {}
    shown_by = []
    width, height = size_for(places_of(modes))
    for index in range(len(frequencies)):
        shown_by.append(next((other for other in pictures if is_same[index, other]), index))
        if shown_by[-1] == index:
            figure = Figure((1.7 * width, 0.8 * height), layout="compressed")
            draw_structure(figure.subplots(1, 2), modes.isel(mode=index), {})
            pictures[index] = _as_url(figure)
    return pictures, shown_by


def _spectrogram(view: View) -> xr.DataArray:
    """A shot of very few chunks is cut finer, from its raw signal."""
    lengths, stft = view.shot.n_samples[view.available], view.shot.store.config.stft
    if len(lengths) >= _FEW_CHUNKS or lengths.sum() * len(view.rows) > _MAX_RECUT_VALUES:
        return spectrogram(view, None, None, None)
    nfft = min(stft.nfft, 2 ** round(math.log2(2 * math.sqrt(lengths.max()))))
    n_samples = min(lengths.max(), max(2 * nfft, lengths.sum() // _RECUT_COLUMNS))
    band = view.frequencies[0], view.frequencies[-1]
    finer = view.narrowed(band=band, nfft=nfft)
    return spectrogram(finer, None, None, n_samples / view.shot.sample_rate)


def _as_url(figure: Figure) -> str:
    content = io.BytesIO()
    with warnings.catch_warnings():
        # A name in a script that the font lacks is still in the page's tables.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(content, format="png", dpi=_DPI, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
