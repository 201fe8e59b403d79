"""Kernels for single channels, which both back ends and the physics modules call."""
