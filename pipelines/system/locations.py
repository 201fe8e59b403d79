"""Where an input is: at a local path, or at a URL such as `mdsplus://HOST/TREE/SHOT`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.system.credentials import without_credentials
from intershot.pipelines.system.paths import escape_path, expand_path

# A URI of IMAS that names no host may have a relative path: imas:hdf5?path=entry.
_IMAS_PATH = re.compile(r"^(imas:\w+\?(?:[^#]*[;&])?path=)([^;&#]+)")
# A revision that starts so may stay the same when the samples change, so a resume compares them.
UNVERIFIED = "unverified-"


def is_url(location: str) -> bool:
    """Return whether a location is anything but a local path."""
    return "://" in location or location.startswith("imas:")


def is_remote(location: str) -> bool:
    """Return whether a location is in an object store or on a web server."""
    return location.lower().startswith(("s3://", "https://", "http://"))


def absolute_location(location: str, folder: Path | None = None) -> str:
    """Make a location independent of the working folder. A relative path starts from `folder`."""
    start = (folder or Path()).absolute()
    if is_url(location):
        return _IMAS_PATH.sub(lambda match: f"{match[1]}{start / match[2]}", location)
    # Links are not resolved, because a link's own name may carry the shot number.
    return str(start / location)


def input_settings(inputs: Sequence[str | os.PathLike[str]]) -> dict[str, str | list[str]]:
    """Turn a command's inputs into `source.path`, and several files also into `source.files`."""
    if len(inputs) < 2:
        return {"source.path": os.fspath(inputs[0])} if inputs else {}
    paths = []
    for location in map(expand_path, inputs):
        if is_url(location):
            shown = without_credentials(location)
            raise InputError(f"Several inputs must all be files, which {shown} is not.")
        paths.append(Path(location).absolute())
    folder = Path(os.path.commonpath([path.parent for path in paths]))
    names = [str(path.relative_to(folder)) for path in paths]
    return {"source.path": escape_path(folder), "source.files": names}
