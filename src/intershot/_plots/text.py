"""Labels, titles and units."""

from typing import Any

import numpy as np
import xarray as xr

from intershot.kernels.spec.arrays import Float64

_PREFIXES = {
    "Hz": {"GHz": 1e9, "MHz": 1e6, "kHz": 1e3, "Hz": 1},
    "s": {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9},
    "m/s": {"km/s": 1e3, "m/s": 1},
}
_MAX_NAME = 28


def plain(text: Any) -> str:
    """A name from a file, which Matplotlib must not take for mathematics."""
    return str(text).replace("$", r"\$")


def short(name: Any) -> str:
    text = str(np.asarray(name))
    return plain(text if len(text) <= _MAX_NAME else f"{text[: _MAX_NAME - 1]}…")


def scale_for(largest: float, units: str) -> tuple[float, str]:
    prefixes = _PREFIXES[units]
    name = next((name for name, size in prefixes.items() if largest >= 2 * size), [*prefixes][-1])
    return prefixes[name], name


def in_handy_units(array: xr.DataArray) -> tuple[Float64, str]:
    """The values, and a label with their units. An absolute time stays in seconds."""
    values, units, name = array.to_numpy(), array.attrs["units"], array.attrs["long_name"]
    if units in _PREFIXES and array.name != "time":
        size, units = scale_for(np.abs(values[np.isfinite(values)]).max(initial=0), units)
        values = values / size
    elif units == "1" and name.endswith("δT/T"):
        values, units = 100 * values, "%"
    return values, plain(name if units == "1" else f"{name} ({units.replace('^2', '²')})")


def frequency_text(hertz: float) -> str:
    size, units = scale_for(hertz, "Hz")
    return f"{hertz / size:.4g} {units}"


def time_text(result: xr.Dataset | xr.DataArray) -> str:
    start, end = (round(result.attrs[name], 9) for name in ("t_start", "t_end"))
    return f"{start:.7g} to {end:.7g} s"


def band_text(result: xr.Dataset | xr.DataArray) -> str:
    if "band" not in result.attrs:
        return ""
    low, high = result.attrs["band"]
    size, units = scale_for(high, "Hz")
    start = "" if low == high else f"{low / size:.4g} to "
    return f"{start}{high / size:.4g} {units}"


def subject(result: xr.Dataset | xr.DataArray) -> str:
    """The shot, and the channel or the pair if it is of one."""
    names = [
        short(result[it]) for it in ("ref", "cmp") if it in result.coords and not result[it].ndim
    ]
    return joined(
        short(result.attrs["shot"]), " \N{MULTIPLICATION SIGN} ".join(dict.fromkeys(names))
    )


def joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def map_title(result: xr.Dataset | xr.DataArray) -> str:
    """On several lines, since a map is narrow."""
    parts = [short(result.attrs["shot"]), time_text(result), band_text(result)]
    if "ref" in result.coords and not result["ref"].ndim:
        parts.append(f"against {short(result['ref'])}")
    return "\n".join(filter(None, parts))


def size_in_label(label: str, array: xr.DataArray) -> float | None:
    """The unit that `in_handy_units` chose when it made `label`, if it was for such an array."""
    sizes = _PREFIXES.get(array.attrs["units"], {})
    return {f"{array.attrs['long_name']} ({name})": size for name, size in sizes.items()}.get(label)
