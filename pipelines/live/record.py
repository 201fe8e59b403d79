"""What a store's `source` attribute keeps of a stream: enough to go on without the sender."""

from typing import Any

from pydantic import ValidationError

from intershot.pipelines.errors import InputError
from intershot.pipelines.live.announcement import Announcement, first_problem
from intershot.pipelines.live.length import Length
from intershot.pipelines.store.reading import Store


def stream_record(location: str, announcement: Announcement, length: Length) -> dict[str, Any]:
    return {
        "path": location,
        "identity": announcement.identity,
        "description": announcement.description,
        "stream": {"announcement": announcement.model_dump(mode="json")} | length_record(length),
    }


def length_record(length: Length) -> dict[str, Any]:
    return {"n_samples": length.n_samples, "has_ended": length.is_final}


def recorded_stream(store: Store) -> tuple[Announcement, Length]:
    record = store.attributes["source"]["stream"]
    try:
        announcement = Announcement.model_validate(record["announcement"])
    except ValidationError as error:
        raise InputError(f"{store.path} is damaged: {first_problem(error)}.") from None
    return announcement, Length(record["n_samples"], record["has_ended"])
