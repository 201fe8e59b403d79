"""Finish the streamed shots that an earlier watch left, since their senders will not come again."""

from contextlib import closing

from intershot.pipelines.errors import InputError
from intershot.pipelines.live.record import recorded_stream
from intershot.pipelines.store.reading import Store, stores_in
from intershot.pipelines.stream_shot import receive_shot
from intershot.pipelines.summary import Summary
from intershot.pipelines.supervisor import Supervisor
from intershot.pipelines.watching.day import Day


def find_leftovers(day: Day) -> list[Store]:
    found = []
    for path in stores_in(day.output):
        try:
            store = Store(path)
            if store.is_of_stream and not _is_complete(store):
                found.append(store)
        except InputError as error:
            day.observer.warn(str(error))
    return found


def finish_leftovers(day: Day, stores: list[Store]) -> None:
    for store in stores:
        if not day.ending.is_set():
            _finish(day, store)


def _is_complete(store: Store) -> bool:
    return not store.is_open and all(status.is_settled for status in store.statuses())


def _finish(day: Day, store: Store) -> None:
    location, observer = store.attributes["source"]["path"], day.observer.for_shot(store.path.stem)

    def run() -> Summary:
        with day.hold(store.path):
            config = day.config_for(location, store.path)
            config = config.changed("stream", shot_id=recorded_stream(store)[0].shot_id)
            # Without a key, the actor asks no sender.
            supervisor = Supervisor(day.client, observer, None, day.ending)
            return receive_shot(
                config, store.path, lambda _: closing(supervisor), observer, overwrite=False
            )

    then = "The watch fills the gaps if the shot is offered again."
    day.attempt(str(store.path), run, observer, then)
