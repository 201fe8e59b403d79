"""Between-shot spectral analysis for fusion experiments.

`analyse` takes data in memory to an xarray Dataset of spectra, with methods and figures:

>>> import numpy as np, intershot
>>> signal = np.random.default_rng(0).standard_normal((4, 100_000))  # (channel, sample)
>>> shot = intershot.analyse(signal, sample_rate=500e3)
>>> shot.intershot.average("0", "1").coherence.sizes
Frozen({'frequency': 257})

`run` analyses a file, a stream or such data into a store, and `open` gives that store's Dataset.

The names in `__all__` are the public interface. Every submodule is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from intershot.pipelines.core.errors import InputError, IntershotError

if TYPE_CHECKING:
    from intershot._api.analysing import analyse
    from intershot._api.campaigns import Campaign, campaign
    from intershot._api.combining import combine
    from intershot._api.opening import follow, open
    from intershot._api.running import fill, run, status
    from intershot._api.running_many import run_many
    from intershot._api.sender import Sender
    from intershot._api.verifying import verify
    from intershot._report import report
    from intershot.pipelines.config.custom_statistics import statistic
    from intershot.pipelines.store.summary import IncompleteRunError, Summary
    from intershot.pipelines.workflows.verify import Verification

__all__ = [
    "Campaign",
    "IncompleteRunError",
    "InputError",
    "IntershotError",
    "Sender",
    "Summary",
    "Verification",
    "analyse",
    "campaign",
    "combine",
    "fill",
    "follow",
    "open",
    "report",
    "run",
    "run_many",
    "statistic",
    "status",
    "verify",
]

# Imported on first use: Dask and Numba take a second, which `--help` should not wait for.
_HOMES = {
    "analyse": "intershot._api.analysing",
    "campaign": "intershot._api.campaigns",
    "combine": "intershot._api.combining",
    "fill": "intershot._api.running",
    "follow": "intershot._api.opening",
    "open": "intershot._api.opening",
    "report": "intershot._report",
    "run": "intershot._api.running",
    "run_many": "intershot._api.running_many",
    "statistic": "intershot.pipelines.config.custom_statistics",
    "status": "intershot._api.running",
    "verify": "intershot._api.verifying",
    "Campaign": "intershot._api.campaigns",
    "IncompleteRunError": "intershot.pipelines.store.summary",
    "Sender": "intershot._api.sender",
    "Summary": "intershot.pipelines.store.summary",
    "Verification": "intershot.pipelines.workflows.verify",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("intershot")
    if name not in _HOMES:
        raise AttributeError(f"module 'intershot' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
