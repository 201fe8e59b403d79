"""Units of time, and how to find one in a name, a heading or a caption."""

import re
import unicodedata
from functools import lru_cache

from intershot.pipelines.readers.attributes import as_text
from intershot.pipelines.readers.containers.variable import CAPTION_NAMES, Variable

_ES = "\N{CYRILLIC SMALL LETTER ES}"
# Units are matched in lower case, and no units at all mean seconds.
UNITS_PER_SECOND = {
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds", _ES), 1.0),
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds", f"\u043c{_ES}"), 1e3),
    **dict.fromkeys(("us", "usec", "microsecond", "microseconds", f"\u043c\u043a{_ES}"), 1e6),
    **dict.fromkeys(("\u03bcs", "\u03bcsec"), 1e6),
    **dict.fromkeys(("ns", "nsec", "nanosecond", "nanoseconds", f"\u043d{_ES}"), 1e9),
    **dict.fromkeys(("min", "minute", "minutes"), 1 / 60),
    **dict.fromkeys(("h", "hour", "hours"), 1 / 3600),
    **dict.fromkeys(("d", "day", "days"), 1 / 86400),
}
# In a name, `min`, `h` and `d` mostly mean something else.
_UNIT_WORDS = {unit for unit, count in UNITS_PER_SECOND.items() if unit and count >= 1}
_GLUED = re.compile(r"(?<=[a-z]{2})(?=[A-Z])|(?<=^t)(?=[A-Z])|(?i:(?<=^time)(?=[mun]s$))")


@lru_cache(maxsize=2**16)
def split_unit(text: str) -> tuple[str, str]:
    """Split `Time, ms`, `TimeMs` or `t in ms` into the other words, in lower case, and the unit.

    Unless exactly one word is a unit of time, the unit is "" and the text stays whole.
    """
    spaced = _GLUED.sub(" ", unicodedata.normalize("NFKC", text))
    words = re.findall(r"[^\W_]+", spaced.casefold())
    units = [word for word in words[1:] if word in _UNIT_WORDS]
    if len(units) != 1:
        return text.casefold(), ""
    return "_".join(word for word in words if word not in (units[0], "in")), units[0]


def stated_units(time: Variable) -> str:
    """Return the units in a time's attribute, its name or its caption, or else ""."""
    if time.is_datetime:
        return "s"
    if unit := plain_unit(time.units.partition(" since ")[0]):
        return unit
    captions = [as_text(time.attributes[key]) for key in CAPTION_NAMES if key in time.attributes]
    # In a caption with a number, such as "every 2 us", the unit is that number's.
    texts = [time.base_name, *(it for it in captions if not re.search(r"\d", it))]
    return next(filter(None, (split_unit(text)[1] for text in texts)), "")


def plain_unit(text: str) -> str:
    return text.strip("[]()'\" ").casefold()
