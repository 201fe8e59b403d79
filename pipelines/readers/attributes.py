"""File attributes as they are really saved: scalars, one-element arrays or padded bytes."""

import math
from typing import Any

import numpy as np


def as_text(value: Any) -> str:
    if isinstance(value, np.ndarray | list | tuple) and np.size(value) == 1:
        value = np.ravel(value)[0]
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            value = value.decode("latin-1")
    return str(value).strip("\0 \t\r\n")


def as_number(value: Any) -> float:
    """The first number in the attribute, or NaN."""
    return next(iter(as_numbers(value)), math.nan)


def as_numbers(value: Any) -> list[float]:
    """Every number in the attribute; none if it is absent or holds something else."""
    try:
        # Through text, so that a float32 written as -0.1 means -0.1.
        return [] if value is None else [float(as_text(item)) for item in np.ravel(value)]
    except ValueError:
        return []
