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

from intershot.pipelines.config.delta import is_delta, translate
from intershot.pipelines.config.model import Config
from intershot.pipelines.config.types import Section
from intershot.pipelines.core.errors import InputError, suggest
from intershot.pipelines.system.paths import expand_path

ConfigLike = Mapping[str, Any] | str | os.PathLike[str] | None
_MAX_FILE_BYTES = 2**20
_PATH_KEYS = (
    "path", "folder", "secret_file", "client_file", "scheduler_file", "scratch", "log_directory",
)  # fmt: skip


def load_config(base: ConfigLike, *overrides: Mapping[str, Any]) -> Config:
    settings, notes = gather_settings(base, *overrides)
    return validate_settings(settings).with_notes(notes)


def gather_settings(
    base: ConfigLike, *overrides: Mapping[str, Any], from_file: bool = False, is_watch: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """`base` with `overrides` on top, and what to say of a configuration of Delta's.

    With `from_file`, such a configuration's input is its source file, whatever its transport.
    With `is_watch`, its output is a folder for stores.
    """
    later, notes, folder = merge_settings(*overrides), [], Path()
    if isinstance(base, str | os.PathLike):
        path = Path(expand_path(base)).absolute()
        base, folder = read_settings(path), path.parent
    if isinstance(base, Mapping) and is_delta(base):
        content = {key: it for key, it in base.items() if not (from_file and key == "transport_rx")}
        source = later["source"] if isinstance(later.get("source"), dict) else {}
        translation = translate(content, folder, source, is_watch=is_watch)
        base, notes = translation.settings, translation.notes
    settings = merge_settings(base or {})
    if folder != Path():
        anchor_paths(settings, folder, later)
    _merge(settings, later)
    return settings, notes


def merge_settings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """The later wins. Keys are nested or dotted, as in `stft.nfft`."""
    merged: dict[str, Any] = {}
    for layer in layers:
        if not isinstance(layer, Mapping):
            raise InputError(f"Settings must be a mapping of keys to values, not {layer!r}.")
        try:
            _merge(merged, layer)
        except RecursionError:
            raise InputError("The settings are nested too deeply.") from None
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
    except (tomllib.TOMLDecodeError, RecursionError):
        return key, value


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
    if key in Config.model_fields or isinstance(problem["input"], dict):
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
