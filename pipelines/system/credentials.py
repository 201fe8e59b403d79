"""Keep what may be a credential apart from what can be shown: in URLs, and in storage options."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from intershot.pipelines.core.errors import InputError

# A batch job gets its storage options in this variable, as JSON, since its script is readable.
OPTIONS_VARIABLE = "INTERSHOT_STORAGE_OPTIONS"
# Under this key the storage options carry the input's URL as it was given, with its credentials.
WHOLE_URL = "url"
# Any other option may be a credential.
_PUBLIC_OPTIONS = (
    "anon", "endpoint_url", "profile", "requester_pays", "use_ssl", "client_kwargs", "region_name",
    "verify", "trust_env",
)  # fmt: skip
# People paste a password without escaping it, so it may hold a slash or an at sign.
_URL = re.compile(
    r"(\w+://)((?:[^/:@\[]*:(?!\d+(?:[/?#]|$))[^@]*@)?(?:[^/?#]*@)?)([^?#]*)\??([^#]*).*", re.DOTALL
)


class UrlParts(NamedTuple):
    public: str
    """The URL without the other two parts."""
    login: str
    """`USER:PASSWORD`, or ""."""
    query: str


def split_url(location: str) -> UrlParts:
    """Take a URL apart. Any other location is public as a whole."""
    if not (match := _URL.fullmatch(location)):
        return UrlParts(location, "", "")
    place, query = match[3], match[4]
    if match[1].lower() == "s3://":  # in an object's key, # is a letter like any other
        place, _, query = location[match.start(3) :].partition("?")
    return UrlParts(match[1] + place, match[2].removesuffix("@"), query)


def without_credentials(location: str) -> str:
    return split_url(location).public


def public_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return those storage options that are known to hold no credential."""

    def shown(value: Any) -> Any:
        if isinstance(value, Mapping):
            return public_options(value)
        return without_credentials(value) if isinstance(value, str) else value

    return {key: shown(value) for key, value in options.items() if key in _PUBLIC_OPTIONS}


def with_inherited_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Add the options in the environment. One that was given stays, unless it is their public part.

    So a job's script, which has that part, does not hide the whole.
    """
    try:
        inherited = json.loads(os.environ.get(OPTIONS_VARIABLE) or "{}")
    except ValueError:
        inherited = None
    if not isinstance(inherited, dict):
        raise InputError(f"${OPTIONS_VARIABLE} must be a JSON object, in braces.")
    public = public_options(inherited)
    return inherited | {
        key: value for key, value in options.items() if key not in public or public[key] != value
    }


def options_with_url(location: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Move a URL's credentials into its options, and return the public URL and those."""
    public = without_credentials(location)
    return public, {**options, **({} if public == location else {WHOLE_URL: location})}
