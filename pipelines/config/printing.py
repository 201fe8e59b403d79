"""Write settings as TOML: a commented file, or the `--set` options that give the same."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

from pydantic.fields import FieldInfo

from intershot.pipelines.config.loading import with_escaped_paths
from intershot.pipelines.config.model import Config
from intershot.pipelines.config.types import nested_fields
from intershot.pipelines.core.errors import printable

# The defaults of these sections are not commented out, since they say what a run computes.
_SECTIONS_IN_FULL = ("source", "stft", "analysis")
_WIDTH = 100


def format_config(config: Config) -> str:
    """Return a TOML file that loads as `config`, with every setting and its description.

    A setting that was not given is written as `#key = value`, with its default or an example.
    """
    given = config.model_dump(mode="json", exclude_unset=True)
    # A file that is made from this one then says on purpose that it runs locally.
    given.setdefault("cluster", {"kind": config.cluster.kind})
    lines = [line for note in config.notes for line in _comment(note)]
    for section, values in with_escaped_paths(config.model_dump(mode="json")).items():
        section_field = Config.model_fields[section]
        lines += ["", *_comment(str(section_field.description)), f"[{section}]"]
        for key, field in nested_fields(section_field).items():
            is_active = section in _SECTIONS_IN_FULL or key in given.get(section, {})
            lines += [*_describe(field), _assignment(key, values[key], field, is_active=is_active)]
    return "\n".join(lines).lstrip()


def format_assignments(config: Config) -> Iterator[str]:
    """Yield `section.key=value`, as `parse_assignment` reads it, for each given setting."""
    given = with_escaped_paths(config.model_dump(mode="json", exclude_unset=True))
    for section, values in given.items():
        for key, value in values.items():
            if value is not None:
                yield f"{section}.{key}={_as_toml(value)}"


def _describe(field: FieldInfo) -> list[str]:
    """Return comment lines on a setting, and on each key of its table if it takes one."""
    lines = _comment(str(field.description))
    for key, nested in nested_fields(field).items():
        if nested.examples:
            value = f"such as {_as_toml(nested.examples[0])}"
        else:
            value = f"default {_as_toml(nested.default)}"
        lines += _comment(f"{key} ({value}): {nested.description}", indent="  ")
    return lines


def _assignment(key: str, value: Any, field: FieldInfo, *, is_active: bool) -> str:
    text = _as_toml({} if value is None else value)
    if text == "{}" and field.examples:  # TOML has no way to write "unset"
        return f"#{key} = {_as_toml(field.examples[0])}"
    return f"{key} = {text}" if is_active else f"#{key} = {text}"


def _comment(text: str, indent: str = "") -> list[str]:
    plain = "".join(character if character.isprintable() else " " for character in text)
    first, later = f"# {indent}", f"# {indent}{indent}"
    return textwrap.wrap(plain, _WIDTH, initial_indent=first, subsequent_indent=later)


def _as_toml(value: Any) -> str:
    """Write a value on one line. JSON's numbers, booleans and strings are also TOML's."""
    if isinstance(value, dict):
        items = (
            f"{_as_key(key)} = {_as_toml(item)}" for key, item in value.items() if item is not None
        )
        return "{" + ", ".join(items) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_toml, value)) + "]"
    # JSON leaves some control characters as they are, among them DEL, which TOML does not allow.
    return printable(json.dumps(value, ensure_ascii=False))


def _as_key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else _as_toml(key)
