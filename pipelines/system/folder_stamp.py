"""Tell from one `stat` whether a folder needs to be listed again."""

import os
import time

# A file system's clock may tick this seldom, so a change can follow a listing within one tick.
_TICK_S = 2.0


class FolderStamp:
    """Notices when a file in one folder is added, removed or replaced, but not one written to."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = os.fspath(folder)
        self._stamp: tuple[int, ...] | None = None
        self._doubtful_until = 0.0
        self._is_settled = False

    def may_have_changed(self) -> bool:
        """Tell whether the listing that followed the last call may be out of date."""
        try:
            status = os.stat(self._folder)  # noqa: PTH116  (Path is slow here)
        except OSError:  # the listing says what is wrong
            self._stamp = None
            return True
        stamp, now = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns), time.monotonic()
        if stamp != self._stamp:
            self._stamp, self._doubtful_until, self._is_settled = stamp, now + _TICK_S, False
        was_settled, self._is_settled = self._is_settled, now > self._doubtful_until
        return not was_settled
