"""Choose, sort and list the names of variables, columns, channels and files."""

import fnmatch
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from intershot.pipelines.core.errors import InputError, suggest

# The most variables or names that a message lists, and the letters that they may take.
MAX_LISTED = 8
_MAX_LIST_LETTERS = 70


def choose_by_name(
    names: Sequence[str], wanted: Sequence[str], path: Path, setting: str = "source.variable"
) -> list[int]:
    """Return the indices of the names that are wanted, in the order in which they are wanted.

    Each of `wanted` is a name, a group of names such as `group/name`, the last part of such a
    name, or a pattern with `*`. Letter case matters only between names that differ in no other way.
    """
    folded = [name.casefold() for name in names]
    chosen: list[int] = []
    for item in wanted:
        text = item.casefold()
        ways = (
            [name == item for name in names],
            [name == text for name in folded],
            [name.startswith(f"{text.strip('/')}/") for name in folded],
            [name.endswith(f"/{text}") for name in folded],
            [fnmatch.fnmatchcase(name, text) for name in folded],
            [fnmatch.fnmatchcase(name, f"*/{text}") for name in folded],
        )
        if (matches := next(filter(any, ways), None)) is None:
            raise InputError(
                f"{path} has no '{item}', which {setting} names. It holds: "
                f"{some_of(names)}.{suggest(item, list(names))}"
            )
        chosen += [index for index, is_match in enumerate(matches) if is_match]
    return list(dict.fromkeys(chosen))


@lru_cache(maxsize=2**16)
def squashed(name: str) -> str:
    """Spell `SampleRate`, `Sample Rate` and `sample_rate` alike."""
    return re.sub(r"[ _]", "", name.casefold())


def natural_key(name: str) -> list[tuple[str, int]]:
    """Sort names as people count: Channel2 comes before Channel10."""
    parts = re.findall(r"(\D*)(\d{0,18})", name.casefold())
    return [(text, int(digits or -1)) for text, digits in parts]


def some_of(names: Sequence[str]) -> str:
    """Join as many names as suit a message or a description, and count the rest."""
    n_shown = min(len(names), MAX_LISTED)
    while n_shown > 1 and len(", ".join(names[:n_shown])) > _MAX_LIST_LETTERS:
        n_shown -= 1
    shown = ", ".join(names[:n_shown])[: 2 * _MAX_LIST_LETTERS]
    return f"{shown} and {len(names) - n_shown} more" if len(names) > n_shown else shown
