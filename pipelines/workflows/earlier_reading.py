"""Keep the first release's command lines and stores working where a file is now read otherwise.

That release numbered the channels of an IMAS file, and took one signal and one time from files
that now give more channels or are refused as ambiguous. Nor were the units beside a signal always
read. Each function returns settings under which today's readers find the same.
"""

import logging
import math
from pathlib import Path
from typing import Any

from intershot.pipelines.config.model import Config, PairLists
from intershot.pipelines.core.channels import match_channels
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.readers import open_source
from intershot.pipelines.readers.imas_storage import is_entry
from intershot.pipelines.readers.signal_time import UnclearTimeError
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.resuming import detected_settings, is_same_input

# A rate that was measured from a few float32 times may be off by this share.
_RATE_ROUNDING = 1e-3
_LOG = logging.getLogger(__name__)


def with_channel_numbers(config: Config, listener: Listener) -> Config:
    """Number the channels of an IMAS file, if the settings use numbers that are not their names."""
    source, path = config.source, Path(str(config.source.path))
    pairs = config.analysis.pairs
    tables = (pairs,) if isinstance(pairs, PairLists) else () if isinstance(pairs, str) else pairs
    wanted = [*(source.channels or ()), *source.bad_channels]
    wanted += [name for table in tables for name in (*table.ref, *table.cmp)]
    if source.channel_names or not (wanted and all(map(str.isdigit, wanted))):
        return config
    if not (path.is_file() and is_entry(path)):
        return config
    numbered = config.changed("source", channel_names=("numbered",))
    try:
        with open_source(source) as opened:
            if all(match_channels(name, opened.diagnostic.channels) for name in wanted):
                return config
    except InputError:  # unless the numbers are to blame, the caller meets the same error
        _LOG.debug("%s does not open with its channels' names.", path, exc_info=True)
    listener.warn(
        "The settings give channels by number, so they are numbered from 0, and the names in "
        f"{path} are not used."
    )
    return numbered


def as_first_read(config: Config, store: Store) -> Config | None:
    """Find other settings that read the input as it was read for this store, or return None.

    The store's time is taken only where today's rules cannot choose. If they choose another, or
    refuse the channels' own times, the store is wrong. It keeps its start and the last digits of
    its rate, since those change no sample.
    """
    detected = detected_settings(store).items()
    settings = {name: it for name, it in detected if getattr(config.source, name) is None}
    axis: dict[str, Any] = {
        name: settings.pop(name) for name in ("t_start", "sample_rate") if name in settings
    }
    without_time = {name: it for name, it in settings.items() if name != "time_variable"}
    if not (settings or axis) or _reads_alike(config, store):
        return None
    for attempt in (without_time, settings):
        changed = config.changed("source", **attempt)
        if (is_alike := _reads_alike(changed, store)) is not None:
            return changed if is_alike else _on_earlier_axis(changed, store, axis)
    return None


def _on_earlier_axis(config: Config, store: Store, axis: dict[str, Any]) -> Config | None:
    """Take the store's start, and then its rate too, if today's rules find the same samples."""
    try:
        with open_source(config.changed("source", time_range=None).source) as source:
            rate = source.diagnostic.sample_rate
            is_one_stretch = len(source.windows) == 1 and "Aligned" not in source.diagnostic.choices
    except InputError:  # the caller reports the error that the user's own settings give
        _LOG.debug("The input does not open as it did for %s.", store.path, exc_info=True)
        return None
    if is_one_stretch and math.isclose(
        rate, store.attributes["sample_rate"], rel_tol=_RATE_ROUNDING
    ):
        for names in (("t_start",), ("sample_rate",), tuple(axis)):
            changed = config.changed("source", **{it: axis[it] for it in names if it in axis})
            if _reads_alike(changed, store):
                return changed
    return None


def _reads_alike(config: Config, store: Store) -> bool | None:
    """Tell whether these settings give the store's input, or return None if its time is unclear."""
    try:
        with open_source(config.source) as source:
            return is_same_input(store, source)
    except UnclearTimeError:
        return None
    except InputError:  # the caller reports the error that the user's own settings give
        _LOG.debug("The input does not open as it did for %s.", store.path, exc_info=True)
        return False
