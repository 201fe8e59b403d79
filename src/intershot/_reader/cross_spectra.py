"""The former place of three names."""

from intershot.kernels.reference import CrossSpectra, average, concatenate

__all__ = ["CrossSpectra", "average", "concatenate"]
