"""The former place of three names."""

from intershot.kernels.pairs.workspace import Workspace
from intershot.kernels.spec.statistic import Extent, Statistic

__all__ = ["Extent", "Statistic", "Workspace"]
