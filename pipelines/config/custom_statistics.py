"""Users' own statistics: declared, found by name, and packed for the journey to the workers."""

import importlib.metadata
import inspect
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from intershot.kernels.statistics import statistic_names
from intershot.pipelines.core.errors import InputError, describe, suggest

_ENTRY_POINTS = "intershot.statistics"
_DIMS = {("pair", "frequency"): True, ("pair",): False}
# It travels with every chunk's task.
_MAX_PICKLED_BYTES = 2**20


@dataclass(frozen=True)
class Declared:
    """What `intershot.statistic` makes of a function, which can still be called."""

    function: Callable[..., Any]
    units: str
    long_name: str | None
    has_frequency: bool

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))


@dataclass(frozen=True)
class CustomStatistic:
    """A declared statistic as it was when a run began, with the variables that it refers to."""

    name: str
    units: str
    long_name: str
    has_frequency: bool
    source: str
    pickled: bytes = field(repr=False)


def statistic(
    *, units: str, long_name: str | None = None, dims: Sequence[str] = ("pair", "frequency")
) -> Callable[[Callable[..., Any]], Declared]:
    """Declare a function as a statistic, to be listed in the setting `analysis.statistics`.

    The function is called as `function(x, y, frequency)`, for some pairs of one chunk at a time.
    `x` and `y` are the STFTs of the `ref` and the `cmp` channels, as complex (pair, segment,
    frequency), scaled so that `(x * y.conj()).mean(axis=1)` is the cross-spectral density.
    `frequency` is in Hz. It returns real values, which are stored under the function's name.

    Parameters
    ----------
    units
        Of the result. `{power}` stands for the units of the signal's spectral density.
    long_name
        For labels. By default, the name.
    dims
        Of the result: `("pair", "frequency")`, or `("pair",)` for one number a pair.
    """
    key = (dims,) if isinstance(dims, str) else tuple(dims)
    if key not in _DIMS:
        raise InputError(f"dims must be {' or '.join(map(str, _DIMS))}, not {dims!r}.")
    if not (isinstance(units, str) and isinstance(long_name, str | None)):
        raise InputError('units and long_name must be text. A plain number has the units "1".')
    return lambda function: Declared(function, units, long_name, _DIMS[key])


def resolve_statistics(
    items: Sequence[Any], stored: Collection[str]
) -> tuple[list[str], list[CustomStatistic]]:
    """The names, each once, and the code of those that are neither built in nor in `stored`."""
    built_in, names, custom = statistic_names(), [], []
    for item in dict.fromkeys(item if callable(item) else str(item) for item in items):
        if isinstance(item, str) and item.lower() == "auto_power":
            continue  # it is always stored
        if isinstance(item, str) and (item.lower() in built_in or item in stored):
            names.append(item if item in stored else item.lower())
            continue
        custom.append(_load_installed(item) if isinstance(item, str) else _pack(item))
        if custom[-1].name in names or custom[-1].name.lower() in built_in:
            raise ValueError(f"the name {custom[-1].name} is taken")
        names.append(custom[-1].name)
    return list(dict.fromkeys(names)), custom


def not_at_hand(names: Collection[str], listed: Any) -> list[str]:
    """Those that are neither installed nor among the functions in `analysis.statistics`."""
    items = listed if isinstance(listed, list) else [listed]
    given = {str(getattr(item, "__name__", item)) for item in items if callable(item)}
    installed = importlib.metadata.entry_points(group=_ENTRY_POINTS).names
    return [name for name in names if name not in given | installed]


def _load_installed(name: str) -> CustomStatistic:
    installed = importlib.metadata.entry_points(group=_ENTRY_POINTS)
    if name not in installed.names:
        known = [*statistic_names(), *sorted(installed.names)]
        hint = suggest(name, known) or " For one of your own, list the function, or install it."
        raise ValueError(f"'{name}' is not one of {', '.join(known)}.{hint}")
    entry_point = installed[name]
    try:
        declared = entry_point.load()
    except Exception as error:
        raise ValueError(f"{entry_point.value} cannot be loaded: {describe(error)}") from error
    return _pack(declared, name)


def _pack(declared: Any, name: str | None = None) -> CustomStatistic:
    import cloudpickle

    name = name or str(getattr(declared, "__name__", declared))
    if not isinstance(declared, Declared):
        raise ValueError(f"{name} must be declared with @intershot.statistic(units=...)")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise ValueError(f"'{name}' cannot name a variable: define the function with def")
    try:
        pickled = cloudpickle.dumps(declared.function)
    except Exception as error:
        raise ValueError(f"{name} cannot be sent to the workers: {describe(error)}") from error
    if len(pickled) > _MAX_PICKLED_BYTES:
        raise ValueError(f"{name} refers to over 1 MiB of data: have it load that from a file")
    long_name = declared.long_name or name.replace("_", " ")
    source = _source_of(declared.function)
    return CustomStatistic(name, declared.units, long_name, declared.has_frequency, source, pickled)


def _source_of(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):  # typed at a prompt
        return ""
