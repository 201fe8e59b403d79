"""The report that `run` and `watch` write beside a store, if `store.report` is set."""

import threading
from pathlib import Path

import intershot
from intershot.pipelines.config import Config
from intershot.pipelines.errors import InputError
from intershot.pipelines.observer import Listener
from intershot.pipelines.summary import Summary

# A watch's shots end on threads of their own, and Matplotlib is not made for that.
_DRAWING = threading.Lock()


def report_paths(store: Path) -> tuple[Path, Path]:
    name = store.name.removesuffix(".zarr")
    return store.with_name(f"{name}.report.html"), store.with_name(f"{name}.report.json")


def report_if_asked(config: Config, summary: Summary, listener: Listener) -> None:
    """A report that cannot be written does not undo the run, whose exit status is its own."""
    if not config.store.report:
        return
    page, facts = report_paths(summary.store)
    try:
        with _DRAWING:
            intershot.report(summary.store, page, json=facts)
    except InputError as error:
        listener.warn(f"There is no report. {error}")
    else:
        listener.say(f"Report: {page}")
