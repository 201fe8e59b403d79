"""The pair statistics. Each module here defines one, as `STATISTIC`, and is named after it."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from intershot.kernels.pairs.statistic import Statistic

DEFAULT_STATISTICS = ("cross_power", "coherence", "cross_phase", "cross_correlation")


def statistic_names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def load_statistic(name: str) -> "Statistic":
    statistic: Statistic = importlib.import_module(f"{__name__}.{name}").STATISTIC
    return statistic
