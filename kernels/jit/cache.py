"""Where Numba keeps a kernel's machine code, made safe for many processes that start at once.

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
from numba.core.serialize import dumps

_LOG = logging.getLogger(__name__)


class KernelFiles:
    """Stands in for `numba.core.caching.IndexDataCacheFile`."""

    def __init__(self, folder: Path, name: str, source: Path) -> None:
        self._folder, self._name = folder, name
        self._stamp = numba.__version__, _digest_of_kernels(), source.read_bytes()

    def load(self, key: Any) -> Any:
        try:
            saved_key, data = pickle.loads(self._path(key).read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            _LOG.info("Compiling %s again: %s", self._name, error)
            return None
        return data if saved_key == key else None

    def save(self, key: Any, data: Any) -> None:
        path = self._path(key)
        draft = path.with_suffix(f".{secrets.token_hex(8)}")
        try:
            draft.write_bytes(dumps((key, data)))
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
    """Kernels inline each other, so an edit to any file makes all of them stale."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
