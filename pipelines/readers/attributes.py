"""Decode a file's attributes, which may be saved as scalars, one-element arrays or padded bytes."""

import math
from typing import Any

import numpy as np

SYNTHETIC_ATTRIBUTE = "Synthetic"
"""A file with this attribute holds a synthetic shot, whose truth is the value."""


def as_text(value: Any) -> str:
    """Return the attribute as a string, without padding. Bytes are UTF-8, or else Latin-1."""
    if isinstance(value, np.ndarray | list | tuple) and np.size(value) == 1:
        value = np.ravel(value)[0]
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            value = value.decode("latin-1")
    return str(value).strip("\0 \t\r\n")


def as_number(value: Any) -> float:
    """Return the first number in the attribute, or NaN if there is none."""
    return next(iter(as_numbers(value)), math.nan)


def as_numbers(value: Any) -> list[float]:
    """Return every number in the attribute, or none if it is None or holds anything else."""
    if value is None:
        return []
    try:
        # Going through text makes a float32 that was written as -0.1 mean exactly -0.1.
        return [float(as_text(item)) for item in np.ravel(value)]
    except ValueError:
        return []
