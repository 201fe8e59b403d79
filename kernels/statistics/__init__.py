"""The built-in pair statistics: one file each, which defines `STATISTIC` and is named after it.

Adding a statistic
------------------
Write one file in this folder, with a name in lower case, and edit no other. This would be the
whole of `quadrature.py`::

    from intershot.kernels.spec.statistic import Statistic

    STATISTIC = Statistic(
        name="quadrature",
        long_name="quadrature spectrum",
        definition="imag(S)",
        units="{power}",
        from_spectra=lambda spectra, axes: spectra.cross.imag,
    )

`analysis.statistics` then accepts the name. The statistic is computed, stored, opened and exported
like the others, and `plot.pair` draws it. For a pair, a band or a chunk that the store lacks, the
reader evaluates the same formula. tests/unit/test_reference.py checks that workers and readers
agree on it. Add a comparison with SciPy yourself.

A store keeps only the statistic's name, and does not notice a changed formula. After a change, run
again with `--overwrite`. Once a statistic is released, a new formula needs a new name. An Intershot
without your file cannot open the store, so for private use prefer `intershot.statistic`.

The formula is plain NumPy, in one of two forms:

`from_spectra(spectra, axes)`
    It gets the mean spectra as a `reference.CrossSpectra`, whose `cross`, `ref_power`, `cmp_power`,
    `coherence` and `phase` are each (time, pair, frequency). Prefer this form: it is the cheaper
    one, and a statistic of frequency then also appears in the accessor's `average`, and in `pair`
    with `nfft` or `step`.
`from_segments(x, y, axes)`
    It gets both channels' STFTs, for what the mean spectra cannot tell, as in `phase_locking.py`.
    Such a statistic exists only for whole chunks, so `average` leaves it out.

A statistic of frequency must treat each frequency by itself, since it may be given any band.
`Statistic` describes the optional fields: another axis, a smaller type in the store, and what
happens when a pair's channels are swapped.

Making it fast
--------------
A NumPy formula is many times slower than a compiled one. To keep up with a shot, add a `kernel`,
which the workers then run instead. `coherence.py` is the one to copy. The CUDA back end computes a
new statistic on the host in either case.

Readers import these files, and must not wait for Numba. So import `jit` or `pairs` only inside a
kernel, or under `TYPE_CHECKING`.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from intershot.kernels.spec.statistic import Statistic

DEFAULT_STATISTICS = ("cross_power", "coherence", "cross_phase", "cross_correlation")


def statistic_names() -> list[str]:
    """List the built-in statistics, without importing them."""
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def load_statistic(name: str) -> "Statistic":
    """Import the declaration of a built-in statistic."""
    statistic: Statistic = importlib.import_module(f"{__name__}.{name}").STATISTIC
    if statistic.name != name:
        raise ValueError(f"The statistic in {name}.py must be named {name}, not {statistic.name}.")
    return statistic
