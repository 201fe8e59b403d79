"""Check settings against the model, and say in plain words what is wrong with them."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from intershot.pipelines.config.model import Config
from intershot.pipelines.config.types import DeltaRemarks, nested_fields
from intershot.pipelines.core.errors import InputError, suggest
from intershot.pipelines.system.credentials import without_credentials

# A message names at most this many mistakes, and shows this many characters of a key or a value.
_MAX_PROBLEMS, _MAX_SHOWN = 10, 200


def validate_settings(settings: Mapping[str, Any], remarks: DeltaRemarks) -> Config:
    """Build a Config from nested settings, or raise an InputError that names the mistakes."""
    try:
        return Config.model_validate(settings).with_remarks(remarks)
    except ValidationError as error:
        # Pydantic may report several problems within one value, of which the last is kept.
        problems = {problem["loc"][:3]: problem for problem in error.errors()}
    sentences = [_explain(it, remarks) for it in list(problems.values())[:_MAX_PROBLEMS]]
    if len(problems) > _MAX_PROBLEMS:
        sentences.append(f"There are {len(problems) - _MAX_PROBLEMS:,} more mistakes.")
    message = " ".join(dict.fromkeys(sentences))
    raise InputError(f"{message} {remarks.glossary(message)}".strip())


def _explain(problem: ErrorDetails, remarks: DeltaRemarks) -> str:
    known = list(_dotted_keys(Config.model_fields))
    parts = [str(part) for part in problem["loc"]]
    if problem["type"] == "extra_forbidden":
        return _explain_unknown(parts, problem["input"], known)
    while parts and ".".join(parts) not in known:  # drop list positions and union members
        parts.pop()
    key = ".".join(parts)
    if key in remarks.keys:
        is_table = isinstance(problem["input"], dict)
        value = "" if is_table else f" = {_shortened(json.dumps(problem['input'], default=str))}"
        return f"In the Delta configuration, {remarks.keys[key]}{value} is bad: {_reason(problem)}"
    if problem["type"] == "missing":
        return f"The setting {key} is missing."
    if problem["type"] == "model_type":
        return f"{key} is a section: set one of its keys, as {key}.KEY."
    if problem["type"] == "too_short":
        return f"The setting {key} is empty."
    if not key:
        return f"Bad settings: {_reason(problem)}"
    if key == "source.storage_options":  # its value may hold a credential
        return f"The setting {key} must be a table. Set each of its keys, as {key}.anon=true."
    if key in Config.model_fields or isinstance(problem["input"], dict):
        return f"Bad settings in [{key}]: {_reason(problem)}"
    given = problem["input"]
    shown = without_credentials(given) if isinstance(given, str) else given
    return f"Bad setting {key} = {_shortened(json.dumps(shown, default=str))}: {_reason(problem)}"


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}..."


def _reason(problem: ErrorDetails) -> str:
    """Return why a value was refused, as the end of a sentence."""
    if problem["type"] == "value_error":  # raised by one of our validators
        reason = str(problem["ctx"]["error"])
    else:
        # Pydantic calls the value "Input", which our users would take for their data.
        reason = problem["msg"].replace("Input should", "it should")
    return reason if reason.endswith((".", "?")) else f"{reason}."


def _explain_unknown(parts: list[str], value: Any, known: list[str]) -> str:
    key = _shortened(".".join(parts))
    if isinstance(value, dict) and len(parts) == 1:
        sections = list(Config.model_fields)
        hint = suggest(key, sections) or f" There are: {', '.join(sections)}."
        return f"Unknown section '{key}'.{hint}"
    in_other_sections = [name for name in known if name.endswith(f".{parts[-1]}")]
    hint = f" Did you mean '{in_other_sections[0]}'?" if in_other_sections else suggest(key, known)
    return f"Unknown setting '{key}'.{hint}"


def _dotted_keys(fields: Mapping[str, FieldInfo]) -> Iterator[str]:
    for name, field in fields.items():
        yield name
        yield from (f"{name}.{key}" for key in _dotted_keys(nested_fields(field)))
