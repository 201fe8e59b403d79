"""Write IDL's save files, since no library does. SciPy's reader checks that they are right."""

import struct
import zlib

import numpy as np

_TYPE_CODES = {"i2": 2, "i4": 3, "f4": 4, "f8": 5}
_STRING, _STRUCTURE = 7, 8
_VARIABLE, _END = 2, 6


def write_sav(path, variables, *, compress=False):
    """Save numbers, text and arrays of them. A dict is a structure, and a list an array of them."""
    with path.open("wb") as file:
        file.write(b"SR\0\x06" if compress else b"SR\0\x04")
        for name, value in variables.items():
            code, flags, array, structure = _describe(value)
            record = (
                _name(name) + _longs(code, flags) + array + structure + _longs(7) + _data(value)
            )
            record = zlib.compress(record) if compress else record
            file.write(_longs(_VARIABLE, file.tell() + 16 + len(record), 0, 0) + record)
        file.write(_longs(_END, 0, 0, 0))
    return path


def _longs(*numbers):
    return struct.pack(f">{len(numbers)}l", *numbers)


def _text(text):
    return _longs(len(text)) + text.encode() + b"\0" * (-len(text) % 4)


def _name(name):
    return _text(name.upper())


def _array(shape, itemsize):
    size = int(np.prod(shape))
    return _longs(
        8, itemsize, size * itemsize, size, len(shape), 0, 0, 8, *[*shape[::-1], *[1] * 8][:8]
    )


def _describe(value):
    """Return the type's code, the flags, and the descriptors of an array and of a structure."""
    if isinstance(value, dict | list):
        rows = [value] if isinstance(value, dict) else value
        tags = [_describe(item) for item in rows[0].values()]
        parts = [
            _longs(9) + _text("") + _longs(0, len(tags), 0),
            *(_longs(0, code, flags) for code, flags, _, _ in tags),
            *map(_name, rows[0]),
            *(array for _, _, array, _ in tags),
            *(structure for _, _, _, structure in tags),
        ]
        return _STRUCTURE, 4 | 32, _array((len(rows),), 0), b"".join(parts)
    values = np.asarray(value)
    code = _STRING if values.dtype.kind == "U" else _TYPE_CODES[values.dtype.str[1:]]
    if not values.ndim:
        return code, 0, b"", b""
    return code, 4, _array(values.shape, values.itemsize), b""


def _data(value):
    if isinstance(value, dict | list):
        return b"".join(map(_data, value.values() if isinstance(value, dict) else value))
    values = np.asarray(value)
    if values.dtype.kind == "U":
        return b"".join(_longs(len(text)) + (_text(text) if text else b"") for text in values.flat)
    # Short integers take four bytes each.
    return values.astype(">i4" if values.dtype.kind == "i" else f">f{values.itemsize}").tobytes()
