"""The input that a store was made from, as far as a repair can still get at it."""

from contextlib import ExitStack
from functools import cached_property

from intershot.pipelines.config.model import TABLE_SETTINGS, Config, with_absolute_input
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.source import Gap, Samples, Source
from intershot.pipelines.readers import open_source
from intershot.pipelines.readers.formats import given_data
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.resuming import is_same_input
from intershot.pipelines.store.schema import ArraySpec
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.streams.stored import recorded_stream
from intershot.pipelines.system.locations import UNVERIFIED
from intershot.pipelines.workflows.earlier_reading import as_first_read
from intershot.pipelines.workflows.plan import plan_shot, plan_stream


class Origin:
    """Opens the input only if it is needed, and gives nothing that the store cannot vouch for.

    Its methods raise an InputError that says why the input is of no use. `location` is where the
    user says that it is now.
    """

    def __init__(self, store: Store, location: str | None, listener: Listener) -> None:
        self._store, self._location, self._listener = store, location, listener
        self._stack = ExitStack()
        self._source: Source | InputError | None = None

    def specs(self) -> list[ArraySpec]:
        """Describe the store's arrays as its run did, with the values that were known then."""
        tables = self._store.attributes["configuration"]["source"]
        config = self._config.changed("source", **{it: tables.get(it) for it in TABLE_SETTINGS})
        if self._store.is_from_stream:
            return plan_stream(config, recorded_stream(self._store)[0]).specs
        if config == self._config:
            return self._specs_of(config, self._opened())
        with open_source(config.source) as source:
            return self._specs_of(config, source)

    def samples(self, index: int, expected: int) -> Samples:
        """Return a chunk as `signal` holds it. `expected` is its checksum, or 0 if that is lost."""
        source, recorded = self._opened(), self._store.attributes["source"]
        is_untouched = source.revision == recorded.get("revision")
        if not (expected or (is_untouched and not source.revision.startswith(UNVERIFIED))):
            raise InputError(f"Their checksums are lost too, and {self._path} may have changed.")
        if index >= len(source.spans):
            raise self._changed()
        (chunk,) = source.as_stored.chunks([index])
        if isinstance(chunk, Gap):
            raise InputError(f"{self._path} cannot deliver them.")
        if expected and checksum(chunk.samples) != expected:
            raise self._changed()
        return chunk.samples

    def close(self) -> None:
        self._stack.close()

    @property
    def _path(self) -> str:
        return str(self._config.source.path)

    @cached_property
    def _config(self) -> Config:
        location = self._location or self._store.attributes["source"]["path"]
        if self._store.is_from_stream and self._location is None:
            return self._store.config.changed("source", path=location)
        # Validation takes any credentials out of a URL.
        settings = self._store.config.source.model_dump() | {"path": location}
        if self._store.is_from_stream:  # these only chose what the receiver analysed
            settings |= {"time_range": None, "max_chunks": None}
        source = type(self._store.config.source).model_validate(settings)
        return with_absolute_input(self._store.config.model_copy(update={"source": source}))

    def _opened(self) -> Source:
        if self._source is None:
            try:
                self._source = self._open()
            except InputError as error:
                self._source = error
        if isinstance(self._source, InputError):
            raise InputError(str(self._source))
        return self._source

    def _open(self) -> Source:
        self._store.check_settings_are_known("source")
        if self._location is None and self._store.is_from_stream:
            raise InputError(
                "The store has a stream's only copy. If the shot was sent from a file, give that "
                "with --input."
            )
        if self._store.attributes["source"]["path"] == given_data.LOCATION and not self._location:
            raise InputError("The input was data in memory. Give it to `intershot.run` again.")
        self._listener.say(f"Reading the input {self._path}.")
        config = as_first_read(self._config, self._store) or self._config
        try:
            return self._stack.enter_context(open_source(config.source))
        except InputError as error:
            raise InputError(f"{error} If it has moved, give its place with --input.") from error

    def _specs_of(self, config: Config, source: Source) -> list[ArraySpec]:
        if not is_same_input(self._store, source):
            raise self._changed()
        return plan_shot(config, source).specs

    def _changed(self) -> InputError:
        return InputError(f"{self._path} is not the input as it was when the store was made.")
