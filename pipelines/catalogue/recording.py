"""Keep a shot's record as its run goes on. A record that cannot be written never fails a run."""

import logging
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path

from intershot.pipelines.catalogue.from_store import record_of
from intershot.pipelines.catalogue.outcome import read_report
from intershot.pipelines.catalogue.record import (
    FINDINGS,
    RECORD_SUFFIX,
    Record,
    State,
    as_text,
    beside,
    findings_in,
    is_outdated,
    is_report_on,
    lasting_findings,
    new_record,
    read_record,
    write_record,
)
from intershot.pipelines.core.errors import InputError, RunCancelledError, describe
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.summary import IncompleteRunError, describe_unfinished
from intershot.pipelines.system.credentials import without_credentials

_URL = re.compile(r"\w+://\S*[^\s.,:;)'\"]")
# A report is entered from another thread than its run's.
_WRITING = threading.Lock()

_LOG = logging.getLogger(__name__)


class Recorder:
    """Writes the record of one run on `store`.

    `campaign` is the folder whose shots this one is among, if not the store's own. `came` is when
    the input arrived, if not just now.
    """

    def __init__(
        self,
        store: Path,
        listener: Listener,
        campaign: Path | None = None,
        came: float | None = None,
    ) -> None:
        self._store, self._listener, self._campaign = store, listener, campaign
        self._came = came
        self._has_begun = self._has_warned = False

    def begin(self, *, is_new: bool) -> None:
        """Record that the store is being filled. A new store inherits nothing from the last."""
        self._has_begun, self._came = True, self._came or time.time()

        def running(earlier: Record | None) -> Record:
            record = self._describe(None if is_new else earlier)
            return record | {"state": State.RUNNING.value, "reason": "", "ended": None}

        self._change(running)

    def end(self, error: BaseException | None = None) -> None:
        """Record how the run has ended. One that was refused before it began leaves no trace."""
        if error is not None and not (self._has_begun or isinstance(error, IncompleteRunError)):
            return

        def ended(earlier: Record | None) -> Record:
            record = self._describe(earlier)
            if self._has_begun:
                record["ended"] = as_text(time.time())
            # A journal may call chunks done whose files the run has found lacking.
            is_whole = record["state"] == State.COMPLETE and not isinstance(
                error, IncompleteRunError
            )
            if error is None or is_whole:
                return record
            state, reason = judge(error)
            if state is State.REFUSED:  # but not before the store was changed
                state = State.FAILED
            elif state is State.INTERRUPTED:
                reason = f"{reason} {record['reason']}"
            return record | {"state": state.value, "reason": reason}

        self._change(ended)

    def turn_away(self, location: str, error: BaseException) -> None:
        """Record why an input has got no store. The same refusal again changes nothing."""
        state, reason = judge(error)
        record = new_record(state, without_credentials(location), self._came or time.time())
        record |= {"reason": reason, "ended": as_text(time.time()), "subfolder": self._subfolder()}
        compared = ("state", "reason", "input", *(["came"] if self._came else []))

        def refused(earlier: Record | None) -> Record:
            is_same = earlier is not None and all(earlier[it] == record[it] for it in compared)
            return earlier if earlier and is_same else record

        self._change(refused)

    def enter_report(self) -> None:
        """Copy the findings of the report beside the store into its record."""

        def reported(earlier: Record | None) -> Record:
            if earlier is None or not earlier["store"]:
                return self._describe(None)
            return earlier | self._findings(earlier)

        self._change(reported)

    def _describe(self, earlier: Record | None) -> Record:
        record = record_of(Store(self._store))
        record["input"] = without_credentials(record["input"])
        if (
            earlier
            and earlier["store"]
            and earlier["store"]["created"] == record["store"]["created"]
        ):
            kept = ["came", "subfolder"]
            if earlier["state"] == record["state"] == State.COMPLETE:
                kept.append("ended")
            record |= {key: earlier[key] for key in kept} | lasting_findings(earlier, record)
        elif self._came:
            record["came"] = as_text(self._came)
        if self._campaign:
            record["subfolder"] = self._subfolder()
        return record | self._findings(record)

    def _findings(self, record: Record) -> Record:
        report = read_report(self._store, record["store"]["created"])
        if report is None or is_outdated(report, record):
            return {}
        return {key: report[key] for key in FINDINGS}

    def _subfolder(self) -> str | None:
        # A link may have led the store out of its campaign.
        if self._campaign is None or self._campaign not in self._store.parents:
            return None
        return "/".join(self._store.parent.relative_to(self._campaign).parts)

    def _change(self, make: Callable[[Record | None], Record]) -> None:
        try:
            with _WRITING:
                earlier = read_record(self._store)
                if (record := make(earlier)) != earlier:
                    write_record(self._store, record)
        except InputError as error:  # the run itself says what is wrong with its store
            _LOG.debug("The record of %s stays as it is: %s", self._store, error)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                file = beside(self._store, RECORD_SUFFIX)
                self._listener.warn(f"Cannot write {file}: {error.strerror}.")


def enter_first_findings(store: Path, facts: Record) -> None:
    """Give a record that has no findings those of a report, wherever that was written."""
    if facts["running"]:  # the record is its run's to write
        return
    try:
        with _WRITING:
            record = read_record(store)
            if record is None or not record["store"] or record["modes"] is not None:
                return
            if is_report_on(facts, record["store"]["created"]):
                write_record(store, record | findings_in(facts))
    except (InputError, OSError) as error:  # anyone may report on a colleague's store
        _LOG.debug("The record of %s stays as it is: %s", store, error)


def judge(error: BaseException) -> tuple[State, str]:
    """Give the state in which an error leaves a shot, and the reason without any credentials."""
    if isinstance(error, KeyboardInterrupt | SystemExit | RunCancelledError):
        return State.INTERRUPTED, "Its run was interrupted."
    if isinstance(error, IncompleteRunError):
        state, reason = State.INCOMPLETE, describe_unfinished(error)
    else:
        state = State.REFUSED if isinstance(error, InputError) else State.FAILED
        reason = describe(error)
    return state, _URL.sub(lambda url: without_credentials(url[0]), reason)
