"""What `run` and `watch` write besides a store, if asked: the report and frames."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import intershot
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.store.summary import Summary
from intershot.pipelines.system.paths import store_name

# A watch's shots end on threads of their own, and Matplotlib is not made for that.
_DRAWING = threading.Lock()


def report_paths(store: Path) -> tuple[Path, Path]:
    """Name the report's page and its JSON, which lie beside the store."""
    name = store_name(store)
    return store.with_name(f"{name}.report.html"), store.with_name(f"{name}.report.json")


def write_extras(config: Config, summary: Summary, listener: Listener) -> None:
    """Write the report and the frames. If either is refused, warn, since the store is sound."""
    if config.store.report:
        from intershot._report.wording import digest

        with _drawing(listener, "There is no report."):
            page, facts = report_paths(summary.store)
            for line in digest(intershot.report(summary.store, page, json=facts)).splitlines():
                listener.say(line)
            listener.say(f"Report: {page}")
    if config.frames.time_range is not None:
        from intershot._plots.frame_files import write_frames

        with _drawing(listener, "There are no frames."):
            folder, count = write_frames(summary.store, config.frames)
            listener.say(f"Frames: {count} in {folder}")


@contextmanager
def _drawing(listener: Listener, failure: str) -> Iterator[None]:
    try:
        with _DRAWING:
            yield
    except InputError as error:
        listener.warn(f"{failure} {error}")
