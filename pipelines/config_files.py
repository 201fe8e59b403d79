"""A file of settings, as people save it: TOML or JSON, ours or Delta's."""

import json
import tomllib
from pathlib import Path
from typing import Any

from intershot.pipelines.errors import InputError
from intershot.pipelines.setting_types import expand_path

_MAX_FILE_BYTES = 2**20
_PATH_KEYS = (
    "path", "folder", "secret_file", "client_file", "scheduler_file", "scratch", "log_directory",
)  # fmt: skip


def read_settings(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the configuration {path}: {error.strerror}.") from None
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is over 1 MiB, too large to be a configuration file.")
    form = "JSON" if path.suffix.lower() == ".json" else "TOML"
    try:
        text = content.decode(json.detect_encoding(content))
        form = "JSON" if text.lstrip().startswith("{") else form
        settings = json.loads(text) if form == "JSON" else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"The configuration {path} is not valid {form} in UTF-8: {error}."
        ) from None
    if not isinstance(settings, dict):
        raise InputError(f"The configuration {path} must be a JSON object, in braces.")
    return settings


def anchor_paths(settings: dict[str, Any], folder: Path, overrides: dict[str, Any]) -> None:
    """Make them relative to `folder`. One that is overridden may name a variable that is unset."""
    for name, section in settings.items():
        later = overrides.get(name)
        for key, value in section.items() if isinstance(section, dict) else ():
            is_path = key in _PATH_KEYS or (key == "site" and str(value).endswith(".toml"))
            if (
                is_path
                and isinstance(value, str)
                and not (isinstance(later, dict) and key in later)
            ):
                location = expand_path(value)
                section[key] = (
                    str(folder / location) if location and "://" not in location else value
                )
