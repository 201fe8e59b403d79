"""A group's spare: a second copy of the little that cannot be computed again.

That is the root, and the files of the arrays that describe the channels and the times. They take a
few kB, and without them the samples mean nothing. The spare lies in an array's folder, because Zarr
warns of anything beside the arrays. Only a repair needs it. The first release wrote none.
"""

import base64
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from intershot.pipelines.store.schema import CHANNEL_FACTS, CHUNK_FACTS
from intershot.pipelines.store.seal import sealed, unsealed
from intershot.pipelines.store.shards import has_good_checksum
from intershot.pipelines.system.durable import write_durably

STORE_SPARE = "chunk_status/spare.json"
SLOW_VALUES_SPARE = "source/spare.json"

_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Spare:
    root: dict[str, Any]
    """The root. If the group has grown since, only its lengths are out of date."""
    files: dict[str, bytes]
    """The content of some arrays' files, by their paths in the group."""


def parse_spare(content: bytes) -> Spare:
    """Parse a spare, or raise a ValueError that says what is wrong with it."""
    document = unsealed(content)
    try:
        files = {key: base64.b64decode(text) for key, text in document["files"].items()}
        return Spare(document["root"], files)
    except KeyError:
        raise ValueError("is cut short or garbled") from None


def read_spare(file: Path) -> Spare | None:
    """Return a spare, or None if it is absent or damaged."""
    try:
        return parse_spare(file.read_bytes())
    except (OSError, ValueError) as error:
        _LOG.debug("The spare %s cannot be used: %s", file, error)
        return None


def write_spare(folder: Path, root: dict[str, Any], staging: Path) -> None:
    """Write the spare of the group in `folder`, if it is a group that has one.

    Of a file that is now lost or damaged, the earlier spare's copy is kept.
    """
    arrays = root["consolidated_metadata"]["metadata"]
    places = [key for key in (STORE_SPARE, SLOW_VALUES_SPARE) if key.split("/")[0] in arrays]
    if not places:
        return
    attributes, file = root["attributes"], folder / places[0]
    # A stream's times follow from its announcement, which is in the root.
    is_stream = "stream" in attributes.get("source", {})
    names = {*CHANNEL_FACTS, *(() if is_stream else CHUNK_FACTS)}
    earlier = read_spare(file)
    files = earlier.files if earlier else {}
    for name in sorted(names - attributes.get("own_statistics", {}).keys()):
        for path in sorted((folder / name).glob("c.*")) if name in arrays else ():
            if has_good_checksum(content := path.read_bytes()):
                files[f"{name}/{path.name}"] = content
    texts = {key: base64.b64encode(content).decode() for key, content in files.items()}
    write_durably(file, [sealed({"root": root, "files": texts})], staging)
