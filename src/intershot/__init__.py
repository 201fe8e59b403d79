"""Between-shot spectral analysis for fusion experiments.

The names in `__all__` are the public interface. Every submodule is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from intershot.pipelines.errors import InputError, IntershotError

if TYPE_CHECKING:
    from intershot._api import fill, run, status
    from intershot._opening import follow, open
    from intershot._report import report
    from intershot._sender import Sender
    from intershot.pipelines.own_statistics import statistic
    from intershot.pipelines.summary import IncompleteRunError, Summary

__all__ = [
    "IncompleteRunError",
    "InputError",
    "IntershotError",
    "Sender",
    "Summary",
    "fill",
    "follow",
    "open",
    "report",
    "run",
    "statistic",
    "status",
]

# Imported on first use: Dask and Numba take a second, which `--help` should not wait for.
_HOMES = {
    "fill": "intershot._api",
    "follow": "intershot._opening",
    "open": "intershot._opening",
    "report": "intershot._report",
    "run": "intershot._api",
    "statistic": "intershot.pipelines.own_statistics",
    "status": "intershot._api",
    "IncompleteRunError": "intershot.pipelines.summary",
    "Sender": "intershot._sender",
    "Summary": "intershot.pipelines.summary",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("intershot")
    if name not in _HOMES:
        raise AttributeError(f"module 'intershot' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
