"""Make a run's output ready: create its store, replace it, or resume it, under a lease."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.source import Source
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.core.timeline import MAX_CHUNKS
from intershot.pipelines.engine.raw_write import store_samples
from intershot.pipelines.readers import is_on_server, open_source
from intershot.pipelines.readers.channel_tables import check_tables
from intershot.pipelines.readers.recording import contradictions
from intershot.pipelines.store.content import damage_error
from intershot.pipelines.store.creation import Found, create_new, inspect_destination, rebuild
from intershot.pipelines.store.journal import Journal
from intershot.pipelines.store.lease import Lease, acquire_lease
from intershot.pipelines.store.metadata import update_attributes
from intershot.pipelines.store.reading import FIRST_CHECKSUMS, Store, is_store
from intershot.pipelines.store.resuming import (
    StoreConflictError,
    check_same_geometry,
    check_same_run,
    check_same_settings,
    chunks_to_fill,
    settings_changes,
)
from intershot.pipelines.store.schema import COIL_ARRAYS, JOURNAL_ARRAYS, NUMERIC_LABELS
from intershot.pipelines.store.space import bytes_needed, check_space, total_bytes
from intershot.pipelines.store.summary import summarise
from intershot.pipelines.streams import has_shot_id
from intershot.pipelines.streams.feed import Handshake
from intershot.pipelines.streams.stored import recorded_stream
from intershot.pipelines.system.credentials import without_credentials
from intershot.pipelines.system.durable import check_writable, refusing_unwritable, write_failure
from intershot.pipelines.system.locations import is_url
from intershot.pipelines.system.paths import folder_size
from intershot.pipelines.workflows.earlier_reading import as_first_read, with_channel_numbers
from intershot.pipelines.workflows.plan import (
    ShotPlan,
    adopt_settings,
    plan_from_store,
    plan_shot,
    plan_stream,
)


class Output:
    """A run's store, from the first check until `close` gives up the lease.

    One of the `open_for_` methods comes first. They refuse whatever can be refused without a
    cluster, and destroy nothing: a store that is to be overwritten stays until `replace_if_due`.
    """

    def __init__(self, config: Config, listener: Listener, *, overwrite: bool) -> None:
        self.config = config
        """The run's settings, with those that a stream's sender decides once they are known."""
        self.path = output_path(config)
        self.n_to_do = 0
        """The most chunks that the run may have to work on."""
        self.is_new = False
        self.was_complete = False
        self.needs_handshake = False
        """Whether the store cannot be laid out until a sender has announced its shot."""
        self._listener, self._overwrite = listener, overwrite
        self._stack = ExitStack()
        self._lease: Lease | None = None
        self._replacement: ShotPlan | None = None
        self._input = self._stack.enter_context(ExitStack())
        self._fetched: Source | None = None

    def open_for_file(self) -> None:
        self.config = with_channel_numbers(self.config, self._listener)
        try:
            self._open_for_file()
        except InputError:
            if self._overwrite or not is_store(self.path):
                raise
            store = Store(self.path)
            config = as_first_read(self.config, store)
            if config is None or settings_changes(store, config):
                raise
            found = store.attributes["source"]["description"]
            self._listener.warn(
                f"The input is read as an earlier release read it for {self.path}: the signal "
                f"from {found['variable']}, and the time from {found.get('time')}. A new store "
                "would differ, or need more settings."
            )
            self.config = config
            self._open_for_file()

    def _open_for_file(self) -> None:
        location = str(self.config.source.path)
        if is_on_server(location):
            with refusing_unwritable(self.path):  # a bad output should not cost a whole fetch
                self._inspect()
            self._listener.say(f"Fetching {location}.")
        with ExitStack() as stack:
            source = stack.enter_context(open_source(self.config.source))
            if source.is_fetched:
                self._fetched = source
                self._input.enter_context(stack.pop_all())
            plan = plan_shot(self.config, source)
            for note in plan.notes:
                self._listener.warn(note)
            with refusing_unwritable(self.path):
                self._create_if_absent(plan)
                self.lease()
                if not is_store(self.path) or (self._overwrite and not self.is_new):
                    self._plan_replacement(plan)
                    self.n_to_do = plan.n_chunks
                    return
                store = Store(self.path)
                check_same_run(store, self.config, source, self._listener.say)
                now = {"path": location, "revision": source.revision}
                self.n_to_do = self._resume(store, plan, store.attributes["source"] | now)

    def open_for_stream(self) -> None:
        self.n_to_do, self.needs_handshake = MAX_CHUNKS, True
        check_tables(self.config.source)
        with refusing_unwritable(self.path):
            self._inspect()
            check_writable(self.path)
            if not is_store(self.path):
                return
            Store(self.path)  # refuses a newer format
            self.lease()
            if self._overwrite:
                return
            self._resume_stream(Store(self.path))
        self.needs_handshake, self.was_complete = False, summarise(self.path).complete
        if self.was_complete:
            self.n_to_do = 1  # one worker is needed to tell the sender so

    def open_for_fill(self) -> None:
        with refusing_unwritable(self.path):
            self.lease()
            store = Store(self.path)
            if changes := settings_changes(store, self.config):
                raise InputError(
                    f"{self.path} was made with other settings: {changes}. To analyse it anew, "
                    "give it to `run` as the input."
                )
            if store.lacks_dark_level():
                raise InputError(
                    f"The dark window of {self.path} never arrived. Give the store to `run` as the "
                    "input, with a source.dark_window that it does hold."
                )
            plan = plan_from_store(self.config, store)
            self.n_to_do = self._resume(store, plan, store.attributes["source"])

    def accept_handshake(self, handshake: Handshake) -> None:
        """Lay out the store for the shot that a sender has announced."""
        announcement = handshake.announcement
        self.config = adopt_settings(self.config, announcement)
        plan = plan_stream(self.config, announcement)
        unexpected = contradictions(self.config.source.expect, announcement.diagnostic())
        for note in dict.fromkeys([*plan.notes, *unexpected]):
            self._listener.warn(note)
        with refusing_unwritable(self.path):
            self._create_if_absent(plan)
            self.lease()
            if is_store(self.path) and not self.is_new:
                if not self._overwrite:
                    raise StoreConflictError(f"Another run made {self.path} while this one waited.")
                _check_nothing_is_lost(Store(self.path), handshake)
        if not self.is_new:
            self._plan_replacement(plan)
        length = "unknown length" if announcement.is_open_ended else f"{plan.n_chunks} chunks"
        self._listener.say(
            f"Receiving shot {announcement.shot_id} ({length}) from {self.config.source.path}."
        )

    def replace_if_due(self) -> None:
        """Replace what is in the output folder by an empty store, if that was the plan."""
        if plan := self._replacement:
            try:
                rebuild(self.path, plan.specs, plan.attributes, self.lease().new_staging())
            except OSError as error:
                raise write_failure(self.path, error) from error

    def store_fetched(self) -> bool:
        """Write the samples of an input that only this process holds, and tell if there is one."""
        if self._fetched is None:
            return False
        with self._input:
            staging = self.lease().new_staging()
            journal = Journal(Store(self.path), staging)
            try:
                store_samples(self._fetched, self.config, journal, staging, self._listener)
            except OSError as error:
                self.lease().check()
                raise write_failure(self.path, error) from error
        return True

    def lease(self) -> Lease:
        """Return the lease on the store, which the first call acquires."""
        if self._lease is None:
            self._lease = self._stack.enter_context(acquire_lease(self.path, self._listener.say))
        return self._lease

    def close(self) -> None:
        self._stack.close()

    def _inspect(self) -> Found:
        source = self.config.source
        if is_url(str(source.path)):
            return inspect_destination(self.path, None)
        # The store may lie beside the files that source.files names, in their folder.
        inputs = [Path(str(source.path), name).resolve() for name in source.files or [""]]
        overlapping = (
            it for it in inputs if it.is_relative_to(self.path) or it in self.path.parents
        )
        return inspect_destination(self.path, next(overlapping, inputs[0]))

    def _create_if_absent(self, plan: ShotPlan) -> None:
        found = self._inspect()
        if found is not Found.STORE:
            self._check_has_room(plan)
        self.is_new = found is Found.NOTHING and create_new(self.path, plan.specs, plan.attributes)

    def _plan_replacement(self, plan: ShotPlan) -> None:
        self._check_has_room(plan)
        self._replacement = plan

    def _check_has_room(self, plan: ShotPlan) -> None:
        """Refuse unless the whole shot can take the place of what is there."""
        if is_store(self.path):
            Store(self.path)  # refuses a newer format
        check_space(self.path, total_bytes(plan.written), reclaimable=folder_size(self.path))

    def _resume_stream(self, store: Store) -> None:
        source, location = store.attributes["source"], self.config.source.path
        if not store.is_from_stream:
            raise StoreConflictError(f"{self.path} was made from another input ({source['path']}).")
        announcement, _ = recorded_stream(store)
        shot_id = announcement.shot_id
        if not has_shot_id(self.config):
            raise StoreConflictError(
                f"{self.path} exists, and {location} does not say which shot it sends.",
                f"If it is the same shot, set stream.shot_id={shot_id} to fill the gaps.",
            )
        if self.config.stream.shot_id not in (None, shot_id):
            raise StoreConflictError(f"{self.path} holds another shot, {shot_id}.")
        self.config = adopt_settings(self.config, announcement)
        check_same_settings(store, self.config)
        self._resume(store, plan_stream(self.config, announcement), source | {"path": location})

    def _resume(self, store: Store, plan: ShotPlan, source: dict[str, Any]) -> int:
        """Give a store, new or not, its `source` attribute, and count the chunks left to do."""
        needed = [spec.name for spec in plan.specs if spec.name != "activity" or plan.is_adaptive]
        never_had = {"R", "z", *COIL_ARRAYS, *NUMERIC_LABELS} - set(store.array_names)
        if lost := [name for name in needed if name not in store and name not in never_had]:
            raise damage_error(self.path, f"it has lost its {lost[0]}")
        losses = {} if self.is_new else self._check_for_damage(store)
        check_same_geometry(store, self.config, plan.specs)
        statuses = store.statuses(losses)
        for index in chunks_to_fill(store, self.config):
            statuses[index] = ChunkStatus.RECEIVED
        check_space(self.path, bytes_needed(plan.written, statuses))
        if source != store.attributes["source"]:
            update_attributes(store, {"source": source}, self.lease().new_staging())

        n_chunks, n_to_do = len(statuses), sum(not status.is_settled for status in statuses)
        if store.is_open:
            self._listener.say(f"Resuming a stream that had not ended after {n_chunks} chunks.")
        elif n_to_do == 0:
            self._listener.say(f"Nothing to do: all {n_chunks} chunks are already in the store.")
        elif n_to_do < n_chunks:
            self._listener.say(f"Resuming: {n_to_do} of {n_chunks} chunks are left.")
        return n_to_do

    def _check_for_damage(self, store: Store) -> dict[str, NDArray[np.bool_]]:
        """Return the store's losses, and refuse it if a run would make any of them worse."""
        store.check_small_arrays()
        losses = {name: is_lost for name, is_lost in store.losses().items() if is_lost.any()}
        # Without its rows, a chunk starts again from nothing, which takes the input.
        has_input = self.config.source.path is not None and not store.is_from_stream
        if (
            not has_input
            and store.exists(FIRST_CHECKSUMS)
            and not store.has_file("chunk_status", 0)
        ):
            raise damage_error(self.path, "its chunk_status has lost a file")
        for name in losses:
            if name in JOURNAL_ARRAYS and not has_input:
                raise damage_error(self.path, f"its {name} has lost a file")
            if not store.layout(name).is_supported:
                raise damage_error(self.path, f"its {name}, which was rewritten, has lost files")
        return losses


def output_path(config: Config) -> Path:
    if config.store.path is None:
        raise InputError("There is no output: give one with -o, or set store.path.")
    if "://" in config.store.path:
        shown = without_credentials(config.store.path)
        raise InputError(f"The output {shown} must be a folder on a file system.")
    return Path(config.store.path).resolve()


def _check_nothing_is_lost(store: Store, handshake: Handshake) -> None:
    """Refuse to overwrite chunks of the same shot that its sender cannot send again."""
    is_same_shot = store.attributes["source"]["identity"] == handshake.announcement.identity
    if handshake.obtainable is None or not is_same_shot:
        return
    checksums = store.read("signal_crc32c").tolist()
    stored = ChunkSet.of(index for index, checksum in enumerate(checksums) if checksum)
    if only_here := stored - handshake.obtainable:
        raise InputError(
            f"The sender no longer has chunks {only_here}, so --overwrite would lose the copy in "
            f"{store.path}. Resume without it. For other settings, then give that store as input."
        )
