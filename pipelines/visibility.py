"""A path that the client sees may be missing on a worker's node."""

import socket
from pathlib import Path

from intershot.pipelines.errors import RunStoppedError


class UnseenError(RunStoppedError):
    pass


def check_visible(path: Path, shown: Path | None = None) -> None:
    if not path.exists():
        raise UnseenError(
            f"The workers cannot see {shown or path} (on {socket.gethostname()}): put it on a file "
            "system that all nodes share."
        )
