"""Read a shot's equilibria from G-EQDSK files or from an IMAS entry. Neither is written to.

docs/equilibrium.md has the rules.
"""

import io
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.equilibrium import Equilibria, Equilibrium
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.imas_storage import Entry, Ids, is_entry, path_in_uri
from intershot.pipelines.readers.names import some_of
from intershot.pipelines.system.paths import resolve_path

_MAX_HEADER = 1000
# EFIT names a file g, the shot, a dot, the time in ms, and perhaps an underscore and microseconds.
# Users add endings such as _kinetic.
_TIME_IN_NAME = re.compile(r"g\d+\.(\d{3,6})(?:_(\d{3}))?(?:[._]\D.*)?")
_TIME_IN_HEADER = re.compile(
    r"""
    (?<![\d.]) (?<!\d,) (?<!\d[ed][+-])  # no part of a longer number
    ( (?:(?<!\w)[+-])? (?:\d+\.?\d*|\.\d+) (?:e[+-]?\d+)? )  # a hyphen after a name is no sign
    \ * (m?)s(?:ec)?\b
    """,
    re.VERBOSE | re.IGNORECASE,
)
# In fields of a fixed width, no space need stand before a sign or after an exponent.
_SEAM = re.compile(r"(?<=\d)(?=[+-]\d*\.)|(?<=[EeDd][+-]\d\d)(?=\d\.)")
_N_SCALARS, _N_PROFILES = 20, 5
_RECTANGULAR = 1
_SLICE, _MAPS = "time_slice[]/", "time_slice[]/profiles_2d[]/"
# The dictionaries have had several names for these. The first that is filled is read.
_PSI_AXIS = ("global_quantities/psi_magnetic_axis", "global_quantities/psi_axis")
_PSI_BOUNDARY = ("global_quantities/psi_boundary", "boundary_separatrix/psi", "boundary/psi")


def read_equilibria(source: Any) -> Equilibria:
    """Read a user's `equilibrium`: a path or URI, or G-EQDSK files in a list or by time."""
    if isinstance(source, str) and source.startswith("imas:"):
        return _open_entry(resolve_path(path_in_uri(source)), source.partition("#")[2])
    if isinstance(source, str | os.PathLike):
        path = _existing(source)
        if path.is_dir() or is_entry(path):
            return _open_entry(path, "")
        return _open_files([path], [_stated_time(path)])
    if isinstance(source, Mapping) and source:
        if not all(isinstance(time, int | float | np.number) for time in source):
            raise InputError("The keys of equilibrium must be the files' times in s.")
        return _open_files([_existing(it) for it in source.values()], list(map(float, source)))
    if isinstance(source, Iterable) and (paths := [_existing(it) for it in source]):
        return _open_files(paths, [_stated_time(path) for path in paths])
    raise InputError(
        "equilibrium must be the path of a G-EQDSK file or of an IMAS entry, a list of G-EQDSK "
        f"files, or a dict of them by time: not {source!r:.80}."
    )


def _existing(name: Any) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"Each item of equilibrium must be a path, not {name!r:.80}.")
    if not (path := resolve_path(name)).exists():
        raise InputError(f"The equilibrium {path} does not exist.")
    return path


@contextmanager
def _naming(place: str) -> Iterator[None]:
    """Say which equilibrium an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use the equilibrium in {place}: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read the equilibrium in {place}: {error.strerror}.") from error


def _open_files(paths: list[Path], times: list[float]) -> Equilibria:
    if len(paths) > 1:
        for path, time in zip(paths, times, strict=True):
            if not np.isfinite(time) or times.count(time) > 1:
                raise InputError(
                    f"The equilibrium {path} has no time of its own. Give the files by their times "
                    "in s, as in equilibrium={2.1: 'first.geqdsk', 2.2: 'second.geqdsk'}."
                )
    name = str(paths[0]) if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more"
    return Equilibria(name, times, partial(_read_file, paths, times))


def _stated_time(path: Path) -> float:
    """Return the time in s that a G-EQDSK file's name or header gives, or NaN."""
    if match := _TIME_IN_NAME.fullmatch(path.name):
        return int(match[1]) / 1e3 + int(match[2] or 0) / 1e6
    with _naming(str(path)), path.open(encoding="latin-1") as file:
        match = _TIME_IN_HEADER.search(file.readline(_MAX_HEADER))
    # Codes that know no time write 0 ms.
    return (float(match[1]) / (1e3 if match[2] else 1) if match else 0) or np.nan


def _read_file(paths: list[Path], times: list[float], index: int) -> Equilibrium:
    from freeqdsk import geqdsk

    with _naming(str(paths[index])), paths[index].open(encoding="latin-1") as file:
        size = _grid_size(file.readline(_MAX_HEADER))
        try:
            with warnings.catch_warnings():
                # The header states some values twice. The grid decides between them below.
                warnings.filterwarnings("ignore", "The value of .* should be duplicated")
                found = geqdsk.read(_one_number_a_line(file.read(), *size), data_fmt="(e40.0)")
            psi, q = np.asarray(found.psi, float), np.asarray(found.qpsi, float)
            R = found.rleft + np.linspace(0, found.rdim, found.nx)
            z = found.zmid + np.linspace(-found.zdim / 2, found.zdim / 2, found.ny)
            at_axis = psi[np.abs(R - found.rmagx).argmin(), np.abs(z - found.zmagx).argmin()]
            # Fiesta swaps these two where it repeats them.
            inner, outer = sorted([found.simagx, found.sibdry], key=lambda it: abs(it - at_axis))
        except (TypeError, ValueError) as error:
            raise InputError(f"it is not a whole G-EQDSK file ({error!s:.80})") from error
        return Equilibrium(
            R,
            z,
            psi,
            psi_axis=inner,
            psi_boundary=outer,
            psi_norm=np.linspace(0, 1, len(q)),
            q=q,
            axis=(found.rmagx, found.zmagx),
            time=times[index],
        )


def _grid_size(header: str) -> tuple[int, int]:
    """Find the numbers of R and z at the first line's end, or else in EFIT's columns for them."""
    for fields in (header.split()[-2:], [header[52:56].lstrip(), header[56:60].lstrip()]):
        if len(fields) == 2 and all(re.fullmatch(r"[1-9]\d{0,3}", it) for it in fields):
            return int(fields[0]), int(fields[1])
    raise InputError("its first line does not end with a grid's size, as a G-EQDSK's does")


def _one_number_a_line(text: str, n_R: int, n_z: int) -> io.StringIO:
    """Rewrite a file up to its q for FreeQDSK, which takes only one layout at a time.

    Codes differ in the width of their numbers and in where they break lines. Some leave out the
    outlines of the boundary and the limiter, which are not needed.
    """
    numbers, count = _SEAM.sub(" ", text).split(), _N_SCALARS + _N_PROFILES * n_R + n_R * n_z
    if len(numbers) < count:
        raise ValueError(f"it has {len(numbers)} of the {count} numbers for its grid")
    # The outlines begin with their lengths. Anything else shows that the count has gone wrong.
    if numbers[count:] and (numbers[count - 1].isdigit() or not numbers[count].isdigit()):
        raise ValueError(f"its numbers do not fit a grid of {n_R} by {n_z}")
    return io.StringIO("\n".join([f"rewritten 0 {n_R} {n_z}", *numbers[:count], "    0    0"]))


@contextmanager
def _equilibrium_ids(path: Path, fragment: str) -> Iterator[Ids]:
    """Open the occurrence that a URI's fragment names, or else the lowest."""
    if not is_entry(path):
        raise InputError(
            f"There is no IMAS entry in HDF5 or netCDF at {path}. Give G-EQDSK files as a list."
        )
    if not (match := re.fullmatch(r"(?:equilibrium(?::(\d+))?)?", fragment)):
        raise InputError(f"The URI's fragment must be like #equilibrium:1, not #{fragment}.")
    with ExitStack() as stack:
        entry = Entry(path, stack)
        held = sorted(number for name, number in entry.contents if name == "equilibrium")
        occurrence = int(match[1]) if match[1] else min(held, default=0)
        if occurrence not in held:
            names = [f"{name}:{number}" if number else name for name, number in entry.contents]
            raise InputError(
                f"{path} has no {fragment or 'equilibrium'}. It holds: "
                f"{some_of(names) or 'nothing'}."
            )
        yield entry.ids("equilibrium", occurrence)
        entry.check_unchanged()


def _open_entry(path: Path, fragment: str) -> Equilibria:
    with _equilibrium_ids(path, fragment) as ids:
        times, maps = _usable_slices(ids)
    if not maps:
        raise InputError(
            f"The equilibrium in {path} has no time slice that succeeded and has a time, psi at "
            "the boundary, and psi on a rectangular grid in profiles_2d."
        )
    return Equilibria(str(path), times, partial(_read_slice, path, fragment, times, maps))


def _slice_times(ids: Ids) -> Float64:
    own = ids.values(f"{_SLICE}time")
    return own if own.size and not ids.is_homogeneous else ids.values("time")


def _usable_slices(ids: Ids) -> tuple[Float64, list[tuple[int, int]]]:
    """Return the times of the slices that hold an equilibrium, and each one's (slice, map)."""
    times, is_filled = _slice_times(ids), ids.is_filled(f"{_MAPS}psi", 2)
    kinds = ids.values(f"{_MAPS}grid_type/index")
    if kinds.shape == is_filled.shape:
        is_filled &= (kinds == _RECTANGULAR) | np.isnan(kinds)
    has_boundary = set(np.flatnonzero(ids.is_filled(f"{_SLICE}profiles_1d/psi", 1)))
    for name in _PSI_BOUNDARY:
        has_boundary |= set(np.flatnonzero(np.isfinite(ids.values(_SLICE + name))))
    failed = set(np.flatnonzero(ids.values("code/output_flag") < 0))
    usable = (has_boundary - failed) & set(np.flatnonzero(np.isfinite(times)))
    maps = [
        (at, int(row.argmax())) for at, row in enumerate(is_filled) if at in usable and any(row)
    ]
    return times[[at for at, _ in maps]], maps


def _read_slice(
    path: Path, fragment: str, times: Float64, maps: list[tuple[int, int]], index: int
) -> Equilibrium:
    (at, _), time = maps[index], float(times[index])
    with _equilibrium_ids(path, fragment) as ids, _naming(f"{path} at {time:g} s"):
        if _slice_times(ids)[at : at + 1].tolist() != [time]:
            raise InputError("the entry has changed since it was opened")

        def number(*names: str, otherwise: Float64 | None = None) -> float:
            stated = [ids.values(_SLICE + name, at).ravel() for name in names]
            found = np.concatenate([*stated, [] if otherwise is None else otherwise])
            return float(next(iter(found[np.isfinite(found)]), np.nan))

        R, z, psi = (
            ids.values(_MAPS + it, *maps[index]) for it in ("grid/dim1", "grid/dim2", "psi")
        )
        flux, flux_norm, q = (
            ids.values(f"{_SLICE}profiles_1d/{name}", at) for name in ("psi", "psi_norm", "q")
        )
        inner = number(*_PSI_AXIS, otherwise=flux[:1])
        outer = number(*_PSI_BOUNDARY, otherwise=flux[-1:])
        if flux.size and inner != outer:
            flux_norm = (flux - inner) / (outer - inner)
        return Equilibrium(
            R,
            z,
            psi,
            psi_axis=inner,
            psi_boundary=outer,
            psi_norm=flux_norm,
            q=q if q.shape == flux_norm.shape else np.full(flux_norm.shape, np.nan),
            axis=(
                number("global_quantities/magnetic_axis/r"),
                number("global_quantities/magnetic_axis/z"),
            ),
            time=time,
        )
