"""Kernels for one channel's samples or spectrum, which any back end or reader may call."""
