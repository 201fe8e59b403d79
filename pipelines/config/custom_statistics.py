"""Custom statistics: how a user declares one, and how it is found and pickled for the workers."""

import importlib.metadata
import inspect
import logging
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from intershot.kernels.statistics import statistic_names
from intershot.pipelines.core.errors import InputError, describe, suggest

_LOG = logging.getLogger(__name__)
_ENTRY_POINT_GROUP = "intershot.statistics"
_ALLOWED_DIMS = (("pair", "frequency"), ("pair",))
# The pickled function travels with every chunk's task, so it must stay small.
_MAX_PICKLED_BYTES = 2**20


@dataclass(frozen=True)
class DeclaredStatistic:
    """A function that `intershot.statistic` has decorated. It can still be called as before."""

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
    """The function's source code, which is empty if it was typed at a prompt."""
    pickled: bytes = field(repr=False)


def statistic(
    *, units: str, long_name: str | None = None, dims: Sequence[str] = ("pair", "frequency")
) -> Callable[[Callable[..., Any]], DeclaredStatistic]:
    """Declare a function as a custom statistic, to be listed in the setting `analysis.statistics`.

    The workers call it as ``function(x, y, frequency)``, for some pairs of one chunk at a time:

    - ``x`` and ``y`` are the STFTs of the pairs' `ref` and `cmp` channels. They are complex, have
      the shape (pair, segment, frequency), and are in the signal's units per sqrt(Hz), so that
      ``(x * y.conj()).mean(axis=1)`` is the cross-spectral density.
    - ``frequency`` has the shape (frequency,), and is in Hz.

    It returns real values with the dimensions `dims`. They are stored as float64, under the
    function's name.

    Parameters
    ----------
    units : str
        The units of the result, which are ``"1"`` for a plain number. ``{power}`` stands for the
        units of the signal's spectral density, such as V^2/Hz.
    long_name : str, optional
        The label of the result in figures. By default it is the function's name, with spaces for
        its underscores.
    dims : sequence of str, default ("pair", "frequency")
        The dimensions of the result: ``("pair", "frequency")`` for a spectrum of each pair, or
        ``("pair",)`` for one number for each pair.

    Returns
    -------
    callable
        A decorator. The decorated function can still be called directly, for example to test it.

    Raises
    ------
    InputError
        `dims` is neither of those two, or `units` or `long_name` is not text.

    See Also
    --------
    run : Compute it, with ``settings={"analysis.statistics": ["coherence", function]}``.

    Notes
    -----
    The function is sent to the workers with the variables that it refers to, which may take up to
    1 MiB. Modules that it imports must be installed there. A store records the function's source
    but never runs it, so resuming and `fill` need the function again.

    Examples
    --------
    The quadrature spectrum is the imaginary part of the cross-spectral density.

    >>> @intershot.statistic(units="{power}", long_name="quadrature spectrum")
    ... def quadrature(x, y, frequency):
    ...     return (x * y.conj()).mean(axis=1).imag

    Try it on one pair with four segments and three frequencies, where y lags by a quarter period.

    >>> x = np.ones((1, 4, 3), complex)
    >>> quadrature(x, -1j * x, np.array([0.0, 1e3, 2e3]))
    array([[1., 1., 1.]])

    These settings would have `run` store it beside the coherence.

    >>> settings = {"analysis.statistics": ["coherence", quadrature]}
    """
    dimensions = (dims,) if isinstance(dims, str) else tuple(dims)
    if dimensions not in _ALLOWED_DIMS:
        raise InputError(f"dims must be {' or '.join(map(str, _ALLOWED_DIMS))}, not {dims!r}.")
    if not (isinstance(units, str) and isinstance(long_name, str | None)):
        raise InputError('units and long_name must be text. A plain number has the units "1".')
    has_frequency = "frequency" in dimensions
    return lambda function: DeclaredStatistic(function, units, long_name, has_frequency)


def resolve_statistics(
    items: Sequence[Any], stored: Collection[str]
) -> tuple[list[str], list[CustomStatistic]]:
    """Return the names of the listed statistics, each once, and the code of the custom ones.

    An item is a declared function, or the name of a built-in or an installed statistic. The names
    in `stored` are those of a store's custom statistics, for which no code is looked up.
    """
    built_in = statistic_names()
    names: list[str] = []
    custom: list[CustomStatistic] = []
    for item in dict.fromkeys(item if callable(item) else str(item) for item in items):
        if isinstance(item, str):
            if item.lower() == "auto_power":  # it is always stored
                continue
            if item in stored or item.lower() in built_in:
                names.append(item if item in stored else item.lower())
                continue
        pickled = _load_installed(item) if isinstance(item, str) else _pickle(item)
        if pickled.name in names or pickled.name.lower() in built_in:
            raise ValueError(f"the name {pickled.name} is taken")
        names.append(pickled.name)
        custom.append(pickled)
    return list(dict.fromkeys(names)), custom


def missing_functions(names: Collection[str], listed: Any) -> list[str]:
    """Return those of `names` for which there is no function, either installed or in `listed`.

    `listed` is the unchecked value of the setting `analysis.statistics`.
    """
    items = listed if isinstance(listed, list) else [listed]
    given = {_name_of(item) for item in items if callable(item)}
    installed = importlib.metadata.entry_points(group=_ENTRY_POINT_GROUP).names
    return [name for name in names if name not in given | installed]


def _load_installed(name: str) -> CustomStatistic:
    installed = importlib.metadata.entry_points(group=_ENTRY_POINT_GROUP)
    if name not in installed.names:
        known = [*statistic_names(), *sorted(installed.names)]
        hint = suggest(name, known) or " For one of your own, list the function, or install it."
        raise ValueError(f"'{name}' is not one of {', '.join(known)}.{hint}")
    entry_point = installed[name]
    _LOG.debug("Loading the statistic %s from %s.", name, entry_point.value)
    try:
        declared = entry_point.load()
    except Exception as error:
        raise ValueError(f"{entry_point.value} cannot be loaded: {describe(error)}") from error
    return _pickle(declared, name)


def _pickle(declared: Any, name: str | None = None) -> CustomStatistic:
    """Freeze a declared function as it is now, under `name` or else under its own name."""
    import cloudpickle

    name = name or _name_of(declared)
    if not isinstance(declared, DeclaredStatistic):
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


def _name_of(function: Any) -> str:
    # A DeclaredStatistic has no `__name__`, but prints as the name of its function.
    return str(getattr(function, "__name__", function))


def _source_of(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):  # it was typed at a prompt
        return ""
