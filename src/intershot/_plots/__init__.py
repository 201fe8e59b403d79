"""Draws the labelled results of `_physics` into Matplotlib Axes, for `plot` and for the report."""
