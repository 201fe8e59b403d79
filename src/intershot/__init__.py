"""Between-shot spectral analysis for fusion experiments.

The names in `__all__` are the public interface. Every submodule is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from intershot.pipelines.errors import InputError, IntershotError

if TYPE_CHECKING:
    from intershot._api import run, status
    from intershot._sender import Sender
    from intershot.pipelines.summary import IncompleteRunError, Summary

__all__ = [
    "IncompleteRunError",
    "InputError",
    "IntershotError",
    "Sender",
    "Summary",
    "run",
    "status",
]

# Imported on first use: Dask and Numba take a second, which `--help` should not wait for.
_HOMES = {
    "run": "intershot._api",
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
