"""The results that the accessor offers. Each takes a `View` and returns labelled xarray data.

The docstrings in `_api/accessor.py` describe each result's variables and units.
"""
