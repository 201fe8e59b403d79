"""What all groups of figures share: their source of results, and a few steps of drawing."""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from intershot._plots import canvas, text
from intershot._plots.canvas import Style, get_axes
from intershot._plots.maps import ColourScale, draw_variable, mark_reference, panel_size, places_of
from intershot._reader.dataset import main_diagnostic_of
from intershot.pipelines.core.errors import InputError

if TYPE_CHECKING:
    from intershot._api.accessor import Accessor

# Wherever `show` takes one word of a pair, it takes the other.
_SYNONYMS = (
    ("power", "cross_power"),
    ("phase", "cross_phase"),
    ("correlation", "cross_correlation"),
)


class Figures:
    """Holds the accessor that computes the results, and its Dataset."""

    def __init__(self, accessor: Accessor, dataset: xr.Dataset) -> None:
        self._all_results = accessor
        self._dataset = dataset

    @property
    def _results(self) -> Accessor:
        """The accessor whose default channels are of one diagnostic, and so share a scale."""
        return type(self._all_results)(main_diagnostic_of(self._dataset))


def draw_map(
    ax: Axes | None,
    result: xr.Dataset | xr.DataArray,
    shown: xr.DataArray,
    scale: ColourScale,
    style: Style,
) -> Axes:
    """Draw `shown`, with the title and the reference channel of the `result` that it is part of."""
    (ax,) = get_axes(ax, panel_size(places_of(shown)))
    draw_variable(ax, shown, scale, style)
    if "ref" in result.coords and "channel" in result.dims:
        mark_reference(ax, result, str(result["ref"].item()))
    canvas.set_title(ax, text.map_title(result))
    return ax


def check_show(chosen: list[str], choices: Sequence[str]) -> list[str]:
    """Return the `choices` that a user's words for `show` mean, or refuse them."""
    meant = [meaning_of(word, choices) for word in chosen]
    if not meant or not all(word in choices for word in meant):
        given = ", ".join(map(str, chosen)) or "nothing"
        raise InputError(f"show must be among {', '.join(choices)}, not {given}.")
    return meant


def meaning_of(word: str, choices: Sequence[str]) -> str:
    """Return a word for `show` as it is, unless only its synonym is among the choices."""
    for synonyms in _SYNONYMS:
        if word in synonyms and word not in choices:
            return next((other for other in synonyms if other in choices), word)
    return word


def one_or_all(axes: list[Axes]) -> Any:
    """Return one Axes as it is and several as an array, as `pyplot.subplots` does."""
    return axes[0] if len(axes) == 1 else np.array(axes)
