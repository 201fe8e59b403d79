"""Reads a store for analysis: its finished chunks, with bad channels masked.

A `shot.Shot` is a snapshot of the store, and a `view.View` is the part of it that a user asked for.
The other modules give a view's samples and spectra, and the lazy Dataset of `intershot.open`.
"""
