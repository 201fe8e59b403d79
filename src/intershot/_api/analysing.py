"""Defines `intershot.analyse`, which takes data in memory to the Dataset that a run would give."""

# With this, help() shows short type names such as Data, and not the unions behind them.
from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import xarray as xr

import intershot._api.accessor  # noqa: F401  (importing it registers `Dataset.intershot`)
from intershot._reader.dataset import make_dataset
from intershot._reader.flux import EquilibriumSource, equilibrium_slips, load_equilibria
from intershot._reader.shot import Shot
from intershot.pipelines.config.loading import Purpose, load_config, merge_settings
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import InputError, printable
from intershot.pipelines.readers.arrays import DATA_NAME, LAYOUT, Data, recording_of
from intershot.pipelines.readers.recording import RecordedSource
from intershot.pipelines.system.compiling import before_compiling, compiling_notice
from intershot.pipelines.workflows.analyse import analyse_source
from intershot.pipelines.workflows.plan import plan_shot

_SECTIONS = ("source", "preprocess", "stft", "analysis")
_ONLY_FOR_RUNS = ("source.path", "analysis.enabled", "analysis.backend")


def analyse(
    data: Data,
    sample_rate: float | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    equilibrium: EquilibriumSource = None,
) -> xr.Dataset:
    """Analyse data in memory, and return the Dataset that `open` gives for a run on it.

    It uses the kernels of a run, but no file, process or port. The samples are copied, so later
    changes to `data` have no effect.

    Parameters
    ----------
    data : array, dict, xarray.DataArray or xarray.Dataset
        An array is (channel, sample) or (sample, channel), whichever has fewer channels, and its
        channels are called "0", "1" and so on. A dict has a 1-D array for each channel, and may
        have a "time" in s. Coordinates and attributes give the time, the channels' names, their
        positions and the units, as in a NetCDF file. NaN and masked samples are missing.
    sample_rate : float or None
        The sample rate, in Hz. It overrules the data's own. If None, the data must have a time or
        state its rate.
    settings : mapping or None
        Settings of the sections `source`, `preprocess`, `stft` and `analysis`, with dotted or
        nested keys: `{"stft.nfft": 1024, "source.chunk_size": 20_000}`.
    equilibrium : path, list or dict of paths, or None
        A G-EQDSK file, an IMAS entry with an equilibrium, or several G-EQDSK files: a list, or a
        dict by time in s. Channels then have the coordinates `rho_pol`, `rho_tor` and `q`, maps
        show the flux surfaces, and m is fitted to straight-field-line angles. Each result takes
        the equilibrium nearest to the middle of its time.

    Returns
    -------
    xarray.Dataset
        The variables that `open` describes, such as `auto_power` and `coherence`, with one time
        for each chunk of 10,000 samples. The accessor `intershot` gives further results, and
        `intershot.plot` draws them. Pair statistics that would take over 268 MB are computed only
        when they are used.

    Raises
    ------
    InputError
        If the data or a setting cannot be used, or if a copy of the data does not fit the memory.

    Warns
    -----
    UserWarning
        If something about the data had to be assumed, such as the units of its time.

    See Also
    --------
    run : Analyse the same data, or a file, into a store.

    Examples
    --------
    Two probes see a wave of 25 kHz in noise, and the second lags by 0.5 rad:

    >>> phase = 2 * np.pi * 25e3 * np.arange(100_000) / 400e3
    >>> noise = np.random.default_rng(0).standard_normal((2, phase.size))
    >>> data = {"A": np.cos(phase) + noise[0], "B": np.cos(phase - 0.5) + noise[1]}
    >>> shot = intershot.analyse(data, sample_rate=400e3)
    >>> shot.coherence.sizes
    Frozen({'time': 10, 'pair': 3, 'frequency': 257})
    >>> wave = shot.intershot.average("A", "B").sel(frequency=25e3)
    >>> print(f"{wave.coherence.item():.2f}, {wave.cross_phase.item():+.1f} rad")
    0.99, +0.5 rad
    >>> ax = shot.intershot.plot.spectrogram("A")
    """
    config = _load_config(sample_rate, {} if settings is None else settings)
    equilibria = load_equilibria(equilibrium)
    source = RecordedSource(recording_of(data, config.source), config.source, LAYOUT, lambda: None)
    with _announcing_compilation():
        plan = plan_shot(config, source)
        for note in plan.notes:
            warnings.warn(printable(note), stacklevel=2)
        store = analyse_source(config, source, plan)
    shot = Shot(store)
    shot.equilibria = equilibria
    for message in equilibrium_slips(shot):
        warnings.warn(message, stacklevel=2)
    return make_dataset(shot)


def _load_config(sample_rate: float | None, settings: Mapping[str, Any]) -> Config:
    """Check the settings, and refuse those that would have no effect without a store."""
    if isinstance(sample_rate, Mapping):
        raise InputError("The second argument is the sample rate. Give the settings as settings=.")
    config = load_config(None, settings, purpose=Purpose.READ_FILE)
    for section, values in config.model_dump(exclude_defaults=True).items():
        for key in (f"{section}.{name}" for name in values):
            if section not in _SECTIONS or key in _ONLY_FOR_RUNS:
                raise InputError(
                    f"{key} has no meaning for intershot.analyse, which computes in this process "
                    "on the CPU and writes nothing. Leave it out, or use intershot.run."
                )
    if sample_rate is not None:
        stated = config.source.sample_rate
        merged = merge_settings(settings, {"source.sample_rate": sample_rate})
        config = load_config(None, merged, purpose=Purpose.READ_FILE)
        if stated not in (None, config.source.sample_rate):
            raise InputError(
                f"sample_rate is {config.source.sample_rate:g} Hz, and source.sample_rate is "
                f"{stated:g} Hz. Give only one."
            )
    return config.changed("source", path=DATA_NAME)


@contextmanager
def _announcing_compilation() -> Iterator[None]:
    """Explain the wait, once, if a kernel has to be compiled."""
    first = threading.Lock()

    def announce(module: str) -> None:
        if first.acquire(blocking=False):
            print(compiling_notice("the kernels of the analysis"), file=sys.stderr, flush=True)

    with before_compiling(announce):
        yield
