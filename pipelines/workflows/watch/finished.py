"""Recognise the inputs that need no run, from the catalogue and without opening them."""

import os
import re
from collections import defaultdict
from pathlib import Path

from intershot.pipelines.catalogue import Catalogue, Outcome, State
from intershot.pipelines.config.model import TABLE_SETTINGS, Config
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.revision import revision_of
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.resuming import chunks_to_fill, settings_changes


class FinishedShots:
    """The complete shots that a catalogue has now. Where there is any doubt, a run must decide."""

    def __init__(self, catalogue: Catalogue, config: Config) -> None:
        self._config = config
        self._by_input: dict[str, list[Outcome]] = defaultdict(list)
        self._has_same_settings: dict[str, bool] = {}
        # Only a run can tell whether the frames are up to date, or take back a refusal.
        refused = {shot.input for shot in catalogue.shots if not shot.has_store}
        if config.frames.time_range is None:
            for shot in filter(self._lacks_nothing, catalogue.shots):
                if shot.input not in refused:
                    self._by_input[shot.input].append(shot)

    def outcome_of(self, path: Path, name: str) -> Outcome | None:
        """Return the shot that was made from this input as it is now, with these settings.

        Its store is NAME.zarr, NAME-2.zarr or the like. One that was put aside does not count.
        """
        if shots := [it for it in self._by_input.get(str(path), ()) if _is_called(it, name)]:
            try:
                revision = revision_of(path)
                return next(
                    (it for it in shots if it.revision == revision and self._fits(it)), None
                )
            except (InputError, OSError):  # the run meets the same error, and reports it
                return None
        return None

    def is_intact(self, shot: Outcome) -> bool:
        """Tell whether a finished store still has its files, and pairs wherever they are due.

        It is opened only if it has skipped chunks, or one of its folders has changed since its run.
        """
        path = shot.folder / shot.place
        try:
            is_untouched = _time_of_last_change(path) <= (shot.ended or 0)
            if is_untouched and not shot.n_skipped:
                return True
            store = Store(path)
            if not is_untouched:
                store.check_small_arrays()
                if any(is_lost.any() for is_lost in store.losses().values()):
                    return False
            return not chunks_to_fill(store, self._config)
        except (InputError, OSError):  # the run meets the same error, and reports it
            return False

    def _lacks_nothing(self, shot: Outcome) -> bool:
        is_reported = shot.is_reported or not self._config.store.report
        has_all_pairs = shot.n_skipped == 0 or bool(self._config.analysis.adaptive)
        return shot.state is State.COMPLETE and is_reported and has_all_pairs

    def _fits(self, shot: Outcome) -> bool:
        """Compare the settings, which takes a look into one store of all that have the same."""
        if shot.settings not in self._has_same_settings:
            changes = settings_changes(Store(shot.folder / shot.place), self._config)
            self._has_same_settings[shot.settings] = not changes
        tables = filter(None, (getattr(self._config.source, name) for name in TABLE_SETTINGS))
        is_table_newer = any(Path(it).stat().st_ctime > (shot.ended or 0) for it in tables)
        return self._has_same_settings[shot.settings] and not is_table_newer


def _is_called(shot: Outcome, name: str) -> bool:
    return name in (shot.name, re.sub(r"-[0-9]+$", "", shot.name))


def _time_of_last_change(store: Path) -> float:
    """Return when a file was last added to a store or taken from it, or when it was copied."""
    with os.scandir(store) as entries:
        times = [entry.stat(follow_symlinks=False).st_ctime for entry in entries]
    return max([store.stat().st_ctime, *times])
