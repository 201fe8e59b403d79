"""Words the figures' labels and titles, and chooses their units."""

from typing import Any

import numpy as np
import xarray as xr

from intershot._reader.shot import MIXED_UNITS
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError

# Each unit's multiples are listed from the largest down.
_PREFIXES = {
    "Hz": {"GHz": 1e9, "MHz": 1e6, "kHz": 1e3, "Hz": 1},
    "s": {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9},
    "m/s": {"km/s": 1e3, "m/s": 1},
}
_MAX_NAME = 28


def escape(text: Any) -> str:
    """Keep Matplotlib from taking a name that comes from a file for mathematics."""
    return str(text).replace("$", r"\$")


def short(name: Any) -> str:
    """Return a name that is escaped, and cut short if it would not fit in a title."""
    text = str(np.asarray(name))
    return escape(text if len(text) <= _MAX_NAME else f"{text[: _MAX_NAME - 1]}…")


def scale_for(largest: float, units: str) -> tuple[float, str]:
    """Return the size and the name of the largest multiple in which `largest` is at least 2."""
    prefixes = _PREFIXES[units]
    smallest = list(prefixes)[-1]
    name = next((name for name, size in prefixes.items() if largest >= 2 * size), smallest)
    return prefixes[name], name


def in_handy_units(array: xr.DataArray, separator: str = " ") -> tuple[Float64, str]:
    """Return the values in units that suit their size, and a label with those units.

    An absolute time stays in seconds, and dT/T is given in per cent. `separator` stands between the
    label's name and its units.
    """
    values, units, name = array.to_numpy(), array.attrs["units"], array.attrs["long_name"]
    if units == MIXED_UNITS:
        raise InputError(
            "These channels are not known to have the same units, so they cannot share a scale. "
            "Give channels of one diagnostic, or its name."
        )
    if units in _PREFIXES and array.name != "time":
        size, units = scale_for(np.abs(values[np.isfinite(values)]).max(initial=0), units)
        values = values / size
    elif units == "1" and name.endswith("δT/T"):
        values, units = 100 * values, "%"
    label = name if units == "1" else f"{name}{separator}({units.replace('^2', '²')})"
    return values, escape(label)


def frequency_text(hertz: float) -> str:
    size, units = scale_for(hertz, "Hz")
    return f"{hertz / size:.4g} {units}"


def time_text(result: xr.Dataset | xr.DataArray) -> str:
    start, end = (round(result.attrs[name], 9) for name in ("t_start", "t_end"))
    if (n_spans := result.attrs.get("n_spans", 1)) > 1:
        start, end = np.round([start, end], 2 - int(np.floor(np.log10(end - start))))
        return f"{n_spans:,} spans, {start:z.7g} to {end:z.7g} s"
    return f"{start:.7g} to {end:.7g} s"


def band_text(result: xr.Dataset | xr.DataArray) -> str:
    if "band" not in result.attrs:
        return ""
    low, high = result.attrs["band"]
    size, units = scale_for(high, "Hz")
    start = "" if low == high else f"{low / size:.4g} to "
    return f"{start}{high / size:.4g} {units}"


def subject(result: xr.Dataset | xr.DataArray) -> str:
    """Return the shot's name, and the channel or the pair if the result is of a single one."""
    sides = [side for side in ("ref", "cmp") if side in result.coords and not result[side].ndim]
    names = dict.fromkeys(short(result[side]) for side in sides)  # a channel with itself is one
    return joined(short(result.attrs["shot"]), " \N{MULTIPLICATION SIGN} ".join(names))


def joined(*parts: str) -> str:
    """Join the parts that are not empty with commas."""
    return ", ".join(filter(None, parts))


def map_title(result: xr.Dataset | xr.DataArray) -> str:
    """Return a title on several lines, since a map is narrow."""
    parts = [short(result.attrs["shot"]), time_text(result), band_text(result)]
    if "ref" in result.coords and not result["ref"].ndim:
        parts.append(f"against {short(result['ref'])}")
    return "\n".join(filter(None, parts))


def size_in_label(label: str, array: xr.DataArray) -> float | None:
    """Return the size of the unit in an axis's label, or None if it is another quantity's label.

    The label is all that the user's axes remember of the units that `in_handy_units` chose.
    """
    sizes = _PREFIXES.get(array.attrs["units"], {})
    return {f"{array.attrs['long_name']} ({name})": size for name, size in sizes.items()}.get(label)
