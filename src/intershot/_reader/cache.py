"""The reader's cache of what it has computed, which all open shots and all threads share."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

# An entry's key and its arrays' headers take about this much, which counts for tiny arrays.
_ENTRY_BYTES = 600


class Cache:
    """Keeps values up to a number of bytes, and drops the least recently used ones first."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._n_bytes = max_bytes, 0
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def has_room_for(self, n_bytes: int) -> bool:
        """Tell whether a request is worth keeping. A larger one would push out all the others."""
        return n_bytes <= self._max_bytes // 2

    def get(self, key: Hashable) -> Any:
        """Give the value that was put under the key, which must not be changed, or else None."""
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: Any, n_bytes: int) -> None:
        with self._lock:
            if key not in self._entries:
                self._entries[key] = value, n_bytes + _ENTRY_BYTES
                self._n_bytes += n_bytes + _ENTRY_BYTES
            while self._n_bytes > self._max_bytes:
                self._n_bytes -= self._entries.popitem(last=False)[1][1]


# For a reference chunk, the spectra of one pair take 9 kB, and the STFT of all channels 17 MB.
CACHE = Cache(max_bytes=2**28)
