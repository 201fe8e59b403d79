"""Settings as TOML: a commented file, or the `--set` options that give the same."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

from intershot.pipelines.config import Config
from intershot.pipelines.config_comments import COMMENTS

# Their defaults are spelled out, since they say what a run computes.
_IN_FULL = ("source", "stft", "analysis")
_WIDTH = 100


def format_config(config: Config) -> str:
    """Any other setting that was not given is there too, as a comment."""
    given = config.model_dump(mode="json", exclude_unset=True)
    lines = [line for note in config.notes for line in _comment(note)]
    for section, values in config.model_dump(mode="json").items():
        lines += ["", f"[{section}]"]
        for key, value in values.items():
            comment, example = COMMENTS[section][key]
            is_given = key in given.get(section, {})
            is_shown = is_given or section in _IN_FULL or (key == "kind" and section not in given)
            text = _as_toml(value) if value is not None else "{}"
            if text == "{}" and example:
                is_shown, text = False, example
            lines += [*_comment(comment), f"{'#' * (not is_shown)}{key} = {text}"]
    return "\n".join(lines).lstrip()


def format_assignments(config: Config) -> Iterator[str]:
    """What `parse_assignment` reads, for each setting that was given."""
    for section, values in config.model_dump(mode="json", exclude_unset=True).items():
        for key, value in values.items():
            if value is not None:
                yield f"{section}.{key}={_as_toml(value)}"


def _comment(text: str) -> list[str]:
    printable = "".join(sign if sign.isprintable() else " " for sign in text)
    return textwrap.wrap(printable, _WIDTH, initial_indent="# ", subsequent_indent="# ")


def _as_toml(value: Any) -> str:
    if isinstance(value, dict):
        items = (f"{_as_key(key)} = {_as_toml(it)}" for key, it in value.items() if it is not None)
        return "{" + ", ".join(items) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _as_key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else _as_toml(key)
