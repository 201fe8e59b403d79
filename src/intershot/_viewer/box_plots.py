"""The plots of what a box holds: amplitude and phase across the array, and the fit of n and m."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from bokeh.models import BasicTicker, HoverTool, LinearColorMapper, Range1d
from bokeh.models.annotations import ColorBar
from bokeh.palettes import Viridis256

from intershot._physics.labels import about_rms
from intershot._reader.view import View
from intershot._report.wording import possible_numbers
from intershot._viewer import style
from intershot._viewer.array_map import Arrangement, arrange, frame
from intershot._viewer.box import Contents, is_coherent
from intershot.cluster.dashboard import widgets
from intershot.cluster.dashboard.widgets import as_text

# Each mode number's angle and the variable with its residuals.
_NUMBERS = {"n": ("phi", "residual"), "m": ("theta", "m_residual")}


def describe_fit(found: Contents) -> str:
    if (fit := found.fit) is None:
        return found.why_no_fit
    parts = []
    for name, (_, variable) in _NUMBERS.items():
        best = None if np.isnan(fit[name]) else int(fit[name])
        others = sorted(fit["candidate"][fit[f"{name}_alternative"]].to_numpy().tolist(), key=abs)
        if best is not None:
            residual = float(fit[variable].sel(candidate=best))
            parts.append(f"{name} = {possible_numbers(best, others)}, residual {residual:.2g} rad")
        elif others:
            parts.append(f"{name} may be {possible_numbers(None, others)}")
    if not parts:
        is_seen = fit["coherence"].any()
        return (
            "No integer fits the phases." if is_seen else "Nothing here is coherent enough to fit."
        )
    names = fit["channel"][fit["reversed"]].to_numpy().tolist()
    wiring = f" Wired in reverse: {', '.join(names)}." if names else ""
    return f"{'; '.join(parts)}.{wiring}"


def draw(found: Contents, view: View, shot_name: str, suffix: str) -> list[Any]:
    """Return the plots that this box and this array allow. Each diagnostic has its own maps."""
    structure, plots = found.structure, {}
    phase = structure["cross_phase"].where(is_coherent(structure))
    for group in view.shot.by_diagnostic(view.rows):
        rows, rms = view.rows[group], found.rms[group]
        arrangement, about = arrange(replace(view, rows=rows)), about_rms(view.shot, rows)
        label = about["long_name"] + ("" if about["units"] == "1" else f" ({about['units']})")
        across = _map if arrangement.cell else _profile
        whose = f" in {rms['diagnostic'][0].item()}" if "diagnostic" in rms.coords else ""
        plots[f"amplitude{whose}"] = across(rms, arrangement, label)
        title = f"phase{whose} behind {structure['ref'].item()}"
        plots[title] = across(phase[group], arrangement, "rad")
    fit = found.fit
    for name, (angle, variable) in _NUMBERS.items():
        if fit is not None and fit[variable].notnull().any():
            plots[f"residual of each {name}"] = _residuals(fit, name, variable)
            if np.isfinite(fit[name]):
                plots[f"fit of {name} = {int(fit[name])}"] = _fit(fit, name, angle)
    for index, (title, plot) in enumerate(plots.items()):
        plot.update(name=f"box{suffix}_{index}")
        style.set_title(plot, f"{shot_name}:", title)
    return list(plots.values())


def _points(plot: Any, channels: xr.DataArray, columns: dict[str, Any], **options: Any) -> None:
    """Draw a point or a cell for each channel, which tells its name and value when pointed at."""
    names = [as_text(name) for name in channels.to_numpy()]
    source = {key: np.asarray(it, float) for key, it in columns.items()} | {"name": names}
    points = (plot.rect if "width" in options else plot.scatter)("x", "y", source=source, **options)
    plot.add_tools(HoverTool(renderers=[points], tooltips="@name: @value"))


def _map(values: xr.DataArray, where: Arrangement, label: str) -> Any:
    plot = style.plot("", x_range=Range1d(), y_range=Range1d())
    top = float(values.fillna(0).max()) or 1
    colours = LinearColorMapper(palette=Viridis256, low=0, high=top, nan_color=style.BLANK)
    if label == "rad":
        colours.update(palette=style.phase_palette(), low=-np.pi, high=np.pi)
    colour = {"field": "value", "transform": colours}
    columns = {"x": where.x, "y": where.y, "value": values}
    assert where.cell is not None
    _points(
        plot, values["channel"], columns, width=where.cell[0], height=where.cell[1], color=colour
    )
    bar = ColorBar(color_mapper=colours, title=widgets.label(label), width=10, padding=2)
    bar.update(title_text_font_style="normal", formatter=style.short_numbers())
    plot.add_layout(bar, "right")
    plot.xaxis.axis_label, plot.yaxis.axis_label = where.labels
    plot.xaxis.ticker.desired_num_ticks, plot.grid.visible = 4, False
    frame(plot, where.x, where.y, where.cell)
    return plot


def _profile(values: xr.DataArray, where: Arrangement, label: str) -> Any:
    plot, (x, x_label) = style.plot(""), where.line
    columns = {"x": x, "y": values.where(where.is_placed), "value": values}
    _points(plot, values["channel"], columns, size=8, color=style.BLUE)
    plot.xaxis.axis_label, plot.yaxis.axis_label = x_label, widgets.label(label)
    top = 1.1 * float(values.fillna(0).max()) or 1
    plot.y_range = Range1d(start=-3.4, end=3.4) if label == "rad" else Range1d(start=0, end=top)
    return plot


def _residuals(fit: xr.Dataset, name: str, variable: str) -> Any:
    plot, candidates = style.plot(""), fit["candidate"].to_numpy()
    kinds = [candidates == fit[name].item(), fit[f"{name}_alternative"].to_numpy()]
    source = {
        "x": candidates,
        "value": fit[variable].to_numpy(),
        "colour": np.select(kinds, [style.RED, style.ORANGE], "#7f98ad").tolist(),
    }
    plot.segment("x", 0, "x", "value", source=source, color="colour")
    points = plot.scatter("x", "value", source=source, color="colour", size=7)
    plot.add_tools(HoverTool(renderers=[points], tooltips=f"{name} = @x: @value rad"))
    plot.xaxis[0].update(axis_label=name, ticker=BasicTicker(min_interval=1))
    plot.yaxis.axis_label = "RMS residual (rad)"
    return plot


def _fit(fit: xr.Dataset, name: str, angle: str) -> Any:
    """Draw each channel's lag, unwrapped about the fit and without the other number's part."""
    plot, degrees = style.plot(""), np.degrees(fit[angle].to_numpy())
    model = fit[name].item() * (fit[angle] - fit[angle].min()).to_numpy()
    lags, errors = model + fit["deviation"].to_numpy(), fit["phase_error"].to_numpy()
    order = np.argsort(degrees)
    plot.line(degrees[order], model[order], color=style.RED, line_width=1.5)
    plot.segment(degrees, lags - errors, degrees, lags + errors, color=style.BLUE)
    columns = {"x": degrees, "y": lags, "value": lags}
    _points(plot, fit["channel"], columns, size=8, color=style.BLUE)
    plot.xaxis.axis_label, plot.yaxis.axis_label = f"{angle} (°)", "lag (rad)"
    return plot
