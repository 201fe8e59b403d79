"""Draws the page's small figures, each narrow enough for a phone, as data URLs."""

import base64
import io
import warnings

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from intershot._physics.mode_numbers import best_fit
from intershot._physics.phase_fit import Phases, layouts
from intershot._plots.health import draw_health
from intershot._plots.maps import places_of
from intershot._plots.modes import draw_lags, draw_structure
from intershot._reader.flux import equilibrium_during
from intershot._reader.view import View

# The page shows a figure at 80 pixels to the inch, so it stays sharp on a dense screen.
_DPI, _WIDTH = 130, 4.5


def health_picture(health: xr.Dataset) -> str:
    figure = Figure((_WIDTH, 4.4 if places_of(health).is_plane else 2.4), layout="compressed")
    ax = figure.subplots()
    draw_health(ax, health)
    ax.set_title("")
    return _as_data_url(figure)


def structure_picture(view: View, modes: xr.Dataset, index: int) -> str:
    """Draw a mode's phase against angle if that was fitted, or else its amplitude and phase."""
    mode = modes.isel(mode=index)
    if np.isfinite(mode["residual"]):
        return _fit_picture(view, mode)
    places = places_of(mode)
    x, y = places.x[places.is_known], places.y[places.is_known]
    is_tall = places.is_plane and np.ptp(y) > np.ptp(x)
    figure = Figure((_WIDTH, 4.4 if places.is_plane and not is_tall else 3.4), layout="constrained")
    if is_tall:
        axes = figure.subplots(1, 2, sharey=True, gridspec_kw={"wspace": 0.15})
    else:
        axes = figure.subplots(2, sharex=True)
    draw_structure(axes, mode, {})
    for ax in axes:
        ax.set_title("")
        ax.label_outer()
    return _as_data_url(figure)


def _fit_picture(view: View, mode: xr.Dataset) -> str:
    """Draw the phases as the fit saw them: corrected for gains, transfer functions and wiring."""
    diagnostic, is_reversed = view.shot.diagnostic, mode["is_reversed"].to_numpy()
    phasors = np.exp(1j * mode["cross_phase"].to_numpy())[np.newaxis]
    frequency = mode["frequency"].to_numpy()[np.newaxis]
    phases = Phases.of(diagnostic, view.rows, frequency, phasors, np.zeros(phasors.shape))[0]
    equilibrium = equilibrium_during(view.shot, np.array([mode["t_start"], mode["t_end"]]))
    fit = best_fit(layouts(diagnostic, view.rows, equilibrium), phases, is_reversed)
    told = float(mode["n"]), float(mode["m"])
    # Where a number is not told, the likeliest still has to be taken out of the other's picture.
    n, m = np.where(np.isnan(told), fit.best, told).astype(int).tolist()
    both = [("phi", fit.layout.phi, n, told[0]), ("theta", fit.layout.theta, m, told[1])]
    varying = [angle for angle in both if angle[1].varies]
    figure, count = Figure((_WIDTH, 2.6 * len(varying))), len(varying)
    # Fixed margins take half the time of a layout engine.
    margins = {"left": 0.17, "right": 0.96, "bottom": 0.2 / count, "top": 1 - 0.05 / count}
    axes = figure.subplots(count, squeeze=False, gridspec_kw=margins | {"hspace": 0.35}).flat
    for ax, (name, axis, number, drawn) in zip(axes, varying, strict=True):
        angles = axis.angles if name == "phi" else fit.layout.poloidal_angles(n, m)
        draw_lags(ax, name, angles, number * angles + fit.deviations(n, m), drawn, is_reversed)
    return _as_data_url(figure)


def load_fonts() -> None:
    """Draw an empty picture, which loads the fonts and the writer of PNG files."""
    figure = Figure((1, 1))
    figure.subplots()
    _as_data_url(figure)


def data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _as_data_url(figure: Figure) -> str:
    content = io.BytesIO()
    with warnings.catch_warnings():
        # If the font lacks the letters of a channel's name, the page's tables still show it.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(content, format="png", dpi=_DPI, metadata={"Software": None})
    return data_url(content.getvalue())
