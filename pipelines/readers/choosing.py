"""Choose among a table's columns or a TDMS file's channels, as a setting names them."""

import fnmatch
from collections.abc import Sequence
from pathlib import Path

from intershot.pipelines.core.errors import InputError, suggest
from intershot.pipelines.readers.per_channel import some_of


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
