"""Build a Config from a file and overrides, and say plainly what is wrong with them."""

import enum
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
_PRESETS = Path(__file__).parents[2] / "cluster" / "sites"
_MAX_FILE_BYTES = 2**20
_PATH_KEYS = (
    "path", "folder", "secret_file", "client_file", "scheduler_file", "scratch", "log_directory",
)  # fmt: skip
_ONLY_FOR = {
    "slurm": (
        "queue", "account", "qos", "constraint", "walltime", "processes", "cores", "memory", "gpus",
        "job_extra_directives", "job_script_prologue", "adaptive", "interface", "image",
    ),
    "existing": ("address", "scheduler_file"),
}  # fmt: skip


class Purpose(enum.Enum):
    """What the settings are loaded for, which decides how some of them are understood."""

    RUN = enum.auto()
    WATCH = enum.auto()
    """The output is a folder of stores."""
    READ_FILE = enum.auto()
    """No cluster starts. The input of a Delta configuration is its file, and not its stream."""
    TRANSPORT = enum.auto()
    """No cluster starts, and samples are only passed on."""


def load_config(
    base: ConfigLike, *overrides: Mapping[str, Any], purpose: Purpose = Purpose.RUN
) -> Config:
    """Load and check the settings: a site's preset, then `base`, then each of the overrides."""
    settings, notes = gather_settings(base, *overrides, purpose=purpose)
    if purpose in (Purpose.READ_FILE, Purpose.TRANSPORT):
        return _validate(settings).with_notes(notes)
    cluster = settings.get("cluster")
    site = cluster.get("site") if isinstance(cluster, dict) else None
    preset = _site_preset(str(site)) if site else {}
    config = _validate(merge_settings(preset, settings)).with_notes(notes)
    return _with_one_process_per_gpu(config) if config.analysis.uses_gpus else config


def gather_settings(
    base: ConfigLike, *overrides: Mapping[str, Any], purpose: Purpose = Purpose.RUN
) -> tuple[dict[str, Any], list[str]]:
    """Lay the overrides over `base`, unchecked. Also return the notes on a Delta configuration."""
    later, notes, folder = merge_settings(*overrides), [], Path()
    if isinstance(base, str | os.PathLike):
        path = Path(expand_path(base)).absolute()
        base, folder = read_settings(path), path.parent
    if isinstance(base, Mapping) and is_delta(base):
        content = dict(base)
        if purpose is Purpose.READ_FILE:
            content.pop("transport_rx", None)
        source = later["source"] if isinstance(later.get("source"), dict) else {}
        translation = translate(content, folder, source, is_watch=purpose is Purpose.WATCH)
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


def _validate(settings: Mapping[str, Any]) -> Config:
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


def _site_preset(site: str) -> dict[str, Any]:
    names = sorted(path.stem for path in _PRESETS.glob("*.toml"))
    if site.endswith(".toml"):
        return gather_settings(site)[0]
    if site.lower() not in names:
        raise InputError(
            f"cluster.site '{site}' is not a .toml file or one of {', '.join(names)}."
            f"{suggest(site, names)}"
        )
    settings = read_settings(_PRESETS / f"{site.lower()}.toml")
    # So that --dry-run works away from the site, where $SCRATCH is not set.
    if not _expands(settings["cluster"]["scratch"]):
        del settings["cluster"]["scratch"]
    return settings


def _expands(path: str) -> bool:
    try:
        expand_path(path)
    except InputError:
        return False
    return True


def _with_one_process_per_gpu(config: Config) -> Config:
    """For Slurm, unless `cluster.processes` says otherwise."""
    cluster = config.cluster
    if cluster.kind == "existing":
        return config
    n_gpus = cluster.gpus
    if cluster.kind == "allocation":
        n_gpus = n_gpus or int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
    elif cluster.kind == "slurm" and not (n_gpus or "gpu" in str(cluster.job_extra_directives)):
        raise InputError(
            'analysis.backend is "cuda", but the jobs book no GPU. Set cluster.gpus, or '
            "cluster.site=perlmutter-gpu."
        )
    if cluster.processes or not n_gpus:
        return config
    return config.changed("cluster", processes=min(n_gpus, cluster.cores or n_gpus))


def check_kind_is_chosen(config: Config) -> None:
    """Or a forgotten setting would run a whole shot on a login node."""
    given = config.cluster.model_fields_set
    for kind, keys in _ONLY_FOR.items():
        if "kind" not in given and (meant := [key for key in keys if key in given]):
            raise InputError(
                f"cluster.{meant[0]} is set, but cluster.kind is not, and by default all runs on "
                f"this machine. Set cluster.kind={kind}, or cluster.kind=local to say so."
            )
