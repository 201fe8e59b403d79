"""What a job's log says of its end."""

import os
from pathlib import Path

_TAIL_BYTES = 2000
_N_LINES = 2


def last_words(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            lines = [line.strip() for line in file.read().decode(errors="replace").splitlines()]
    except FileNotFoundError:
        return (
            f"It left no log: if it started, its node cannot see {log.parent}. That folder and "
            "the store must be on a file system that the workers share."
        )
    except OSError as error:
        return f"Its log {log} cannot be read: {error.strerror}."
    tail = " / ".join(list(filter(None, lines))[-_N_LINES:])
    return f'Its log {log} ends: "{tail}"' if tail else f"Its log {log} is empty."
