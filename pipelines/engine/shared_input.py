"""Keep a run's input open on a worker, for all of its tasks and the ingest actor there."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.source import Source
from intershot.pipelines.readers import open_source
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.resuming import check_unchanged
from intershot.pipelines.system.locations import is_url
from intershot.pipelines.system.paths import check_visible

# A run that is killed cannot say that it has ended, and must not hold a deleted file for ever.
_IDLE_S = 30.0

# The key is the run's staging folder, which is new for every ingest actor.
_INPUTS: dict[Path, "_OpenInput"] = {}
_LOCK = threading.Lock()


@dataclass(frozen=True)
class SharedInput:
    """Names the file that the ingest actor has opened, so that tasks can read the same."""

    config: SourceConfig
    revision: str


@contextmanager
def opened_input(config: SourceConfig, store: Store, staging: Path) -> Iterator[Source]:
    """Give the run's input, which the first caller on this worker opens and checks."""
    with _LOCK:
        is_new = staging not in _INPUTS
        entry = _INPUTS.setdefault(staging, _OpenInput(config))
        entry.n_users += 1
        if entry.timer is not None:
            entry.timer.cancel()
        of_same_file = [key for key, it in _INPUTS.items() if it.config.path == config.path]
    try:
        if is_new:
            # HDF5 would give us an earlier run's view of a file that has since been rewritten.
            for other in of_same_file:
                close_input(other)
        yield entry.source(store)
    finally:
        with _LOCK:
            entry.n_users -= 1
            if not entry.n_users:
                entry.timer = threading.Timer(_IDLE_S, close_input, [staging])
                entry.timer.daemon = True
                entry.timer.start()


def close_input(staging: Path) -> None:
    """Close a run's input on this worker, unless it is in use."""
    with _LOCK:
        if staging not in _INPUTS or _INPUTS[staging].n_users:
            return
        entry = _INPUTS.pop(staging)
    entry.close()


class _OpenInput:
    def __init__(self, config: SourceConfig) -> None:
        self.config = config
        self.n_users = 0
        self.timer: threading.Timer | None = None
        self._source: Source | None = None
        self._stack, self._opening = ExitStack(), threading.Lock()

    def source(self, store: Store) -> Source:
        with self._opening:
            if self._source is None:
                if not is_url(location := str(self.config.path)):
                    check_visible(Path(location))
                with ExitStack() as stack:
                    # The client has searched all of the input's integers for missing ones.
                    config = self.config.knowing(has_missing=store.dtype("signal").kind == "f")
                    source = stack.enter_context(open_source(config))
                    check_unchanged(store, source)
                    # The client has verified this revision, when it read a few chunks of it.
                    if source.revision == store.attributes["source"]["revision"]:
                        source.skip_verification()
                    self._source, self._stack = source, stack.pop_all()
            return self._source

    def close(self) -> None:
        if self.timer is not None:
            self.timer.cancel()
        self._stack.close()
