"""The errors that users are meant to see: one paragraph, and no traceback."""

import difflib


class IntershotError(Exception):
    """The base of every error that Intershot raises on purpose."""


class InputError(IntershotError, ValueError):
    """The input, the configuration or the output cannot be used. Nothing was changed."""


class RunStoppedError(IntershotError):
    """The run cannot go on. What is in the store stays valid, and resumes."""


def describe(error: BaseException) -> str:
    """An error on one line, with its type unless the message is ours."""
    text = " ".join(str(error).split())
    if isinstance(error, IntershotError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def suggest(word: str, known: list[str]) -> str:
    """A sentence to append to an error about `word`, or nothing if no known word is near."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


class PeerLostError(RunStoppedError):
    pass


class RunCancelledError(Exception):
    """Whoever wanted the chunks has stopped."""
