"""Build a Config from a file and overrides, and say plainly what is wrong with them."""

import json
import os
import tomllib
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from intershot.pipelines.config import Config
from intershot.pipelines.errors import InputError
from intershot.pipelines.setting_types import Section, expand_path, suggest

ConfigLike = Mapping[str, Any] | str | os.PathLike[str] | None

_MAX_FILE_BYTES = 2**20
_PATH_KEYS = ("path", "secret_file", "scheduler_file", "scratch", "log_directory")


def load_config(base: ConfigLike, *overrides: Mapping[str, Any]) -> Config:
    return validate_settings(merge_settings(base, *overrides))


def merge_settings(base: ConfigLike, *overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `overrides` on top. Keys are nested or dotted, as in `stft.nfft`."""
    if isinstance(base, str | os.PathLike):
        base = _with_paths_anchored(Path(expand_path(base)))
    merged: dict[str, Any] = {}
    for layer in (base or {}, *overrides):
        if not isinstance(layer, Mapping):
            raise InputError(f"Settings must be a mapping of keys to values, not {layer!r}.")
        _merge(merged, layer)
    return merged


def validate_settings(settings: Mapping[str, Any]) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problems = {problem["loc"][:3]: problem for problem in error.errors()}
        raise InputError(" ".join(map(_explain, problems.values()))) from None


def parse_assignment(text: str) -> tuple[str, Any]:
    """Split `section.key=value`. The value is TOML, or else a plain string."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise InputError(f"--set takes section.key=value, such as stft.nfft=1024, not '{text}'.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def format_assignments(config: Config) -> Iterator[str]:
    """What `parse_assignment` reads, for each setting that was given."""
    for section, values in config.model_dump(mode="json", exclude_unset=True).items():
        for key, value in values.items():
            if value is not None:
                yield f"{section}.{key}={_as_toml(value)}"


def _as_toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_toml(k)} = {_as_toml(v)}" for k, v in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def read_settings(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the configuration {path}: {error.strerror}.") from None
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is over 1 MiB, too large to be a configuration file.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"The configuration {path} is not valid TOML in UTF-8: {error}.") from None


def _with_paths_anchored(path: Path) -> dict[str, Any]:
    settings = read_settings(path)
    for section in settings.values():
        for key in _PATH_KEYS:
            if isinstance(section, dict) and isinstance(section.get(key), str):
                location = expand_path(section[key])
                if location and "://" not in location:
                    section[key] = str(path.parent / location)
        if isinstance(section, dict) and str(section.get("site")).endswith(".toml"):
            section["site"] = str(path.parent / expand_path(section["site"]))
    return settings


def _merge(target: dict[str, Any], layer: Mapping[str, Any]) -> None:
    for dotted, value in layer.items():
        key, _, rest = str(dotted).partition(".")
        nested = {rest: value} if rest else value
        if isinstance(nested, Mapping):
            if not isinstance(target.get(key), dict):
                target[key] = {}
            _merge(target[key], nested)
        else:
            target[key] = _plain(nested)


def _plain(value: Any) -> Any:
    """NumPy's and xarray's values as Python's own."""
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


def _explain(problem: ErrorDetails) -> str:
    known = list(_keys(Config))
    parts = [str(part) for part in problem["loc"]]
    if problem["type"] == "extra_forbidden":
        return _explain_unknown(parts, problem["input"], known)
    while parts and ".".join(parts) not in known:  # drop list positions and union members
        parts.pop()
    key = ".".join(parts)
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    reason = reason if reason.endswith((".", "?")) else f"{reason}."
    if problem["type"] == "missing":
        return f"The setting {key} is missing."
    if problem["type"] == "model_type":
        return f"{key} is a section: set one of its keys, as {key}.KEY."
    if problem["type"] == "too_short":
        return f"The setting {key} is empty."
    if not key:
        return f"Bad settings: {reason}"
    if key in Config.model_fields:
        return f"Bad settings in [{key}]: {reason}"
    return f"Bad setting {key} = {json.dumps(problem['input'], default=str)}: {reason}"


def _explain_unknown(parts: list[str], value: Any, known: list[str]) -> str:
    key = ".".join(parts)
    misplaced = [name for name in known if name.endswith(f".{parts[-1]}")]
    if isinstance(value, dict) and len(parts) == 1:
        hint = suggest(key, list(Config.model_fields))
        return f"Unknown section '{key}'.{hint or f' There are: {_listed(Config)}.'}"
    hint = f" Did you mean '{misplaced[0]}'?" if misplaced else suggest(key, known)
    return f"Unknown setting '{key}'.{hint}"


def _listed(model: type[Section]) -> str:
    return ", ".join(model.model_fields)


def _keys(model: type[Section]) -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield name
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                yield from (f"{name}.{key}" for key in _keys(kind))
