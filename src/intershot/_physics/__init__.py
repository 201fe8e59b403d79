"""The results that the accessor offers. Each takes a `View` and returns labelled xarray data.

The docstrings in `_api/accessor/` describe each result's variables and units.
"""
