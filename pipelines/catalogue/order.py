"""Find the shot before another: the latest earlier one of the same diagnostic that has findings.

Shots are ordered by their numbers, and those without by when they came. So the order in which their
runs happen to end plays no part.
"""

import heapq
import itertools
import logging
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from intershot.pipelines.catalogue.listing import Catalogue
from intershot.pipelines.catalogue.outcome import Outcome
from intershot.pipelines.catalogue.record import read_record
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.status import ChannelFlag, is_dark
from intershot.pipelines.store.reading import Store

# Telling a diagnostic takes a look into a store, and the first shot of a new one has no match.
_MOST_STORES = 100
_DATE = re.compile(r"(?<![0-9])(19|20)[0-9]{2}([-_.]?)[01][0-9]\2[0-3][0-9]")

_LOG = logging.getLogger(__name__)


class _Setup(NamedTuple):
    """What tells one diagnostic from another, and whether a shot is fit to be compared with."""

    channels: frozenset[str]
    sample_rate: float
    has_plasma: bool

    def matches(self, other: "_Setup") -> bool:
        """A few channels may come and go. Those that are only numbered say little, though."""
        if all(map(str.isdigit, self.channels)):
            is_same_rate = abs(self.sample_rate / other.sample_rate - 1) < 1e-3
            return is_same_rate and self.channels == other.channels
        return 2 * len(self.channels & other.channels) > len(self.channels | other.channels)


class Neighbours:
    """The shots around one store: those of its watch or its `run_many`, or else of its folder.

    A `catalogue` that holds them saves making one.
    """

    def __init__(self, store: Path, catalogue: Catalogue | None = None) -> None:
        campaign = _campaign_of(store)
        self._store, self._folder = store, campaign or store.parent
        if catalogue is None or not self._folder.is_relative_to(catalogue.folder):
            catalogue = Catalogue(self._folder, is_deep=campaign is not None)
        self._catalogue = catalogue
        self._setups: dict[str, _Setup | None] = {}

    def look(self) -> Outcome | None:
        """Read the folder anew, and return this store's own outcome."""
        self._catalogue.refresh()
        return self._catalogue.at(str(self._store.relative_to(self._catalogue.folder)))

    def before(self, shot: Outcome) -> Outcome | None:
        earlier = self._of_same_diagnostic(shot, heapq.nlargest, lambda it: _precedes(it, shot))
        fit = (other for other, setup in earlier if setup.has_plasma)
        if (nearest := next(fit, None)) is None or _likeness(shot, nearest) == len(_series(shot)):
            return nearest
        # Channels that are only numbered do not tell two arrays of one shot apart, but paths do.
        same_shot = itertools.takewhile(lambda it: _is_same_shot(it, nearest), fit)
        return max([nearest, *same_shot], key=lambda it: _likeness(shot, it))

    def after(self, shot: Outcome) -> Iterator[Outcome]:
        """Yield the shots for which this one may be the shot before."""
        later = self._of_same_diagnostic(shot, heapq.nsmallest, lambda it: _precedes(shot, it))
        first: Outcome | None = None
        for other, setup in later:
            if first is not None and _precedes(first, other):
                return
            yield other
            if setup.has_plasma and first is None:
                first = other

    def _of_same_diagnostic(
        self, shot: Outcome, nearest: Callable[..., list[Outcome]], fits: Callable[[Outcome], bool]
    ) -> Iterator[tuple[Outcome, _Setup]]:
        within = self._folder.relative_to(self._catalogue.folder).parts
        prefix = "".join(f"{part}/" for part in within)
        others = [
            it
            for it in self._catalogue.shots
            if it.n_modes is not None
            and it.device == shot.device
            and it.place.startswith(prefix)
            and fits(it)
        ]
        for other in nearest(_MOST_STORES, others, key=_rank):
            own, theirs = self._setup_of(shot), self._setup_of(other)
            if own and theirs and own.matches(theirs):
                yield other, theirs

    def _setup_of(self, shot: Outcome) -> _Setup | None:
        if shot.place not in self._setups:
            try:
                store = Store(shot.folder / shot.place)
                flags = store.read("channel_flags")
                flags = flags[flags[:, 0] != ChannelFlag.NOT_EVALUATED.value]
                channels = frozenset(store.read("channel").tolist())
                rate = store.attributes["sample_rate"]
                self._setups[shot.place] = _Setup(channels, rate, not is_dark(flags).all())
            except InputError as error:  # another shot's damage must not cost this one its report
                _LOG.debug("%s is compared with no other shot: %s", shot.place, error)
                return None
        return self._setups[shot.place]


def _rank(shot: Outcome) -> tuple[int, float, str]:
    return shot.number or 0, shot.came, shot.place


def _precedes(a: Outcome, b: Outcome) -> bool:
    is_ordered = (a.number is None) == (b.number is None) and _rank(a) < _rank(b)
    return is_ordered and not _is_same_shot(a, b)


def _is_same_shot(a: Outcome, b: Outcome) -> bool:
    """Tell whether two stores are analyses, or diagnostics, of one shot."""
    if a.number != b.number:
        return False
    if a.input.endswith(f"/{b.place}") or b.input.endswith(f"/{a.place}"):
        return True
    if a.number is None:
        return a.input == b.input and a.revision == b.revision != ""
    if a.input == b.input:
        return True
    # In 20240501_3 and run12_shot3, the longest number is one that several shots share.
    names = [it.name.rpartition("/")[2] for it in (a, b)]
    if any(date[0].startswith(str(a.number)) for date in _DATE.finditer(names[0])):
        return False
    return a.number >= 100 or len({re.sub("[0-9]+", "#", name) for name in names}) > 1


def _series(shot: Outcome) -> str:
    """Give the path of a shot's input without its number."""
    return re.sub(f"(?<![0-9])0*{shot.number}(?![0-9])", "#", shot.input)


def _likeness(a: Outcome, b: Outcome) -> int:
    """Count the characters that two inputs' paths share at their ends, but for their numbers."""
    return len(os.path.commonprefix([_series(a)[::-1], _series(b)[::-1]]))  # noqa: RUF071


def _campaign_of(store: Path) -> Path | None:
    """Return the output folder of the watch or the `run_many` that made a store, if one did."""
    try:
        subfolder = (read_record(store) or {}).get("subfolder")
    except InputError:  # the catalogue says why
        return None
    if not isinstance(subfolder, str):
        return None
    parts = Path(subfolder).parts
    # A subfolder that was moved elsewhere has left its campaign.
    is_in_place = store.parent.parts[len(store.parent.parts) - len(parts) :] == parts
    return store.parents[len(parts)] if is_in_place and len(parts) < len(store.parents) else None
