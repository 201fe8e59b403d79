"""The errors that users are meant to see, as one paragraph and with no traceback."""

import difflib
import re

# A terminal obeys these: the control characters but for tab and line feed, and those that reverse
# the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out the control characters that a name may bring along, in TOML's and JSON's way."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


class IntershotError(Exception):
    """The base class of every error that Intershot raises on purpose.

    Its message is written for the user, and names the cause and usually a remedy.
    """

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(IntershotError, ValueError):
    """The input, a setting or the output cannot be used. Existing files are untouched.

    The command line ends with the exit status 2 for it.
    """


class RunStoppedError(IntershotError):
    """The run cannot go on. What is in the store stays valid, and can be resumed."""


class PeerLostError(RunStoppedError):
    """The other end of a stream made no progress within the timeout."""


class RunCancelledError(Exception):
    """Ends a wait because the run or the watch is stopping. It never reaches the user."""


def describe(error: BaseException) -> str:
    """Put an error on one line, with its type unless the message is ours."""
    text = " ".join(str(error).split())
    if isinstance(error, IntershotError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def suggest(word: str, known: list[str]) -> str:
    """Return " Did you mean ...?" for the nearest known word, or "" if none is near."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


def newer_format_error(path: object, version: object, readable: int) -> InputError:
    """Make the error that refuses a store or a spool from a later release."""
    return InputError(
        f"{path} has format_version {version}, and this Intershot reads up to {readable}. "
        "Upgrade Intershot to open it."
    )
