"""The files of compiled kernels, made safe for many processes that start at once.

Numba numbers its files through a shared index. Two processes that compile different signatures
together take the same number, and a third then loads the wrong code without an error. Here a
file's name follows from what it holds, so there is nothing to share.
"""

import functools
import hashlib
import logging
import pickle
import secrets
from pathlib import Path
from typing import Any

import numba

from intershot.kernels.jit.numba_internals import serialise

_LOG = logging.getLogger(__name__)

_KERNELS_FOLDER = Path(__file__).parents[1]


class KernelFiles:
    """Loads and saves one function's machine code for Numba, in a file for each signature."""

    def __init__(self, folder: Path, name: str, source: Path) -> None:
        self._folder, self._name = folder, name
        self._stamp = numba.__version__, _digest_of_kernels(), source.read_bytes()

    def load(self, key: Any) -> Any:
        """Give what was saved under the key, or None if that is missing or damaged."""
        try:
            saved_key, data = pickle.loads(self._path(key).read_bytes())
        except FileNotFoundError:
            _LOG.debug("Compiling %s, which is not in %s", self._name, self._folder)
            return None
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            _LOG.info("Compiling %s again: %s", self._name, error)
            return None
        return data if saved_key == key else None

    def save(self, key: Any, data: Any) -> None:
        """Write the file under a random name and rename it, so that it appears whole."""
        path = self._path(key)
        draft = path.with_suffix(f".{secrets.token_hex(8)}")
        try:
            draft.write_bytes(serialise((key, data)))
            draft.replace(path)
        except OSError as error:  # a full home folder costs time, and should not cost the shot
            _LOG.warning("The compiled %s cannot be kept: %s", self._name, error)
            draft.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        signature, *rest = key
        digest = hashlib.sha256(repr((self._stamp, [*map(str, signature)], rest)).encode())
        return self._folder / f"{self._name}.{digest.hexdigest()[:24]}.nbc"


@functools.cache
def _digest_of_kernels() -> str:
    """Hash all the kernels' sources. They inline each other, so any edit makes all stale."""
    sources = sorted(_KERNELS_FOLDER.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
