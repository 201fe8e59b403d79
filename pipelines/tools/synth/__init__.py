"""Synthetic shots of an ECEI camera and of a coil array, whose physics is known."""
