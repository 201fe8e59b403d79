"""The one loader of settings: a site's preset, a file and overrides become a checked Config."""

import enum
import json
import logging
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from intershot.pipelines.config.delta import is_delta, translate
from intershot.pipelines.config.model import TABLE_SETTINGS, Config
from intershot.pipelines.config.types import DeltaRemarks
from intershot.pipelines.config.validation import validate_settings
from intershot.pipelines.core.diagnostic import MAX_CHANNELS
from intershot.pipelines.core.errors import InputError, suggest
from intershot.pipelines.system.locations import absolute_location
from intershot.pipelines.system.paths import escape_path, expand_path, read_settings_file

ConfigLike = Mapping[str, Any] | str | os.PathLike[str] | None

_LOG = logging.getLogger(__name__)
_PRESETS = Path(__file__).parents[2] / "cluster" / "sites"
# In a configuration file, these keys of any section hold paths that are relative to that file.
_PATH_KEYS = (
    "path", "folder", "secret_file", "client_file", "scheduler_file", "scratch", "log_directory",
    *TABLE_SETTINGS,
)  # fmt: skip
_EXPANDED_KEYS = (*_PATH_KEYS, "site", "python")
# No setting is nested half as deeply, and no list is longer than twice the most channels.
_MAX_KEY_PARTS, _MAX_LIST_LENGTH = 16, 2 * MAX_CHANNELS
# TOML's four kinds of string, and a comment. Its end is optional, so no text is scanned twice.
_TEXT_OR_COMMENT = re.compile(
    r'''"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.)*+"?|'''
    r"""'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+""",
    re.DOTALL,
)
# The rest of a key that has three parts or more. A number has only one dot.
_DOTTED_TAIL = re.compile(r"(?:\.[ \t]*+[\w-]++[ \t]*+){2,}+")
# Whoever sets one of these `cluster` keys means that kind of cluster.
_KEYS_OF_KIND = {
    "slurm": (
        "queue", "account", "qos", "constraint", "walltime", "processes", "cores", "memory", "gpus",
        "job_extra_directives", "job_script_prologue", "adaptive", "interface", "image",
    ),
    "existing": ("address", "scheduler_file"),
}  # fmt: skip


class Purpose(enum.Enum):
    """What the settings are loaded for, which decides how some of them are understood."""

    RUN = enum.auto()
    """A cluster analyses one shot into one store."""
    WATCH = enum.auto()
    """A cluster analyses many shots, so the output is a folder of stores."""
    READ_FILE = enum.auto()
    """No cluster starts. The input of a Delta configuration is its file, and not its stream."""
    TRANSPORT = enum.auto()
    """No cluster starts, and samples are only passed on."""


def load_config(
    base: ConfigLike, *overrides: Mapping[str, Any], purpose: Purpose = Purpose.RUN
) -> Config:
    """Load and check the settings: a site's preset, then `base`, then each of the overrides.

    `base` is a TOML or JSON file, which may be one of Delta's, or its content. The later wins.
    """
    settings, remarks = gather_settings(base, *overrides, purpose=purpose)
    if purpose in (Purpose.READ_FILE, Purpose.TRANSPORT):  # a site says only where a cluster runs
        return validate_settings(settings, remarks)
    site = _section(settings, "cluster").get("site")
    preset = _site_preset(str(site)) if site else {}
    config = validate_settings(merge_settings(preset, settings), remarks)
    return _with_one_process_per_gpu(config) if config.analysis.uses_gpus else config


def gather_settings(
    base: ConfigLike, *overrides: Mapping[str, Any], purpose: Purpose = Purpose.RUN
) -> tuple[dict[str, Any], DeltaRemarks]:
    """Lay the overrides over `base`, unchecked. Also return the remarks on a Delta file."""
    overriding = merge_settings(*overrides)
    remarks = DeltaRemarks()
    folder = None
    if isinstance(base, str | os.PathLike):
        path = Path(expand_path(base)).absolute()
        base, folder = _read_file(path), path.parent
    if isinstance(base, Mapping) and is_delta(base):
        content = dict(base)
        if purpose is Purpose.READ_FILE:
            content.pop("transport_rx", None)
        source = _section(overriding, "source")
        base, remarks = translate(
            content, folder or Path(), source, is_watch=purpose is Purpose.WATCH
        )
    settings = merge_settings(base or {})
    if folder is not None:
        _anchor_paths(settings, folder, overriding)
    _merge_into(settings, overriding)
    kept = {key: theirs for key, theirs in remarks.keys.items() if not _has(overriding, key)}
    return settings, DeltaRemarks(remarks.notes, kept)


def merge_settings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge layers into nested settings. The later wins, and keys may be dotted: `stft.nfft`."""
    merged: dict[str, Any] = {}
    for layer in layers:
        if not isinstance(layer, Mapping):
            raise InputError(f"Settings must be a mapping of keys to values, not {layer!r}.")
        try:
            _merge_into(merged, layer)
        except RecursionError:
            raise InputError("The settings are nested too deeply.") from None
    return merged


def with_escaped_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """Make the dump of a Config fit to be loaded again, which expands its paths once more."""
    return {
        name: {
            key: escape_path(value) if key in _EXPANDED_KEYS and isinstance(value, str) else value
            for key, value in section.items()
        }
        for name, section in settings.items()
    }


def parse_assignment(text: str) -> tuple[str, Any]:
    """Split `section.key=value`. The value is TOML, or else a plain string."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise InputError(f"--set takes section.key=value, such as stft.nfft=1024, not '{text}'.")
    try:
        return key, _parse_toml(f"value = {value}", "A value of --set")["value"]
    except InputError:
        raise
    except (ValueError, RecursionError):
        return key, value


def check_kind_is_chosen(config: Config) -> None:
    """Refuse the settings of another kind of cluster if `cluster.kind` itself was not given.

    Forgetting it would otherwise run a whole shot on a login node.
    """
    given = config.cluster.model_fields_set
    if "kind" in given:
        return
    for kind, keys in _KEYS_OF_KIND.items():
        for key in keys:
            if key in given:
                raise InputError(
                    f"cluster.{key} is set, but cluster.kind is not, and by default all runs on "
                    f"this machine. Set cluster.kind={kind}, or cluster.kind=local to say so."
                )


def _read_file(path: Path) -> dict[str, Any]:
    """Read a file as JSON if its name or its first character says so, and otherwise as TOML."""
    _LOG.debug("Reading settings from %s.", path)
    content = read_settings_file(path, "the configuration", "configuration file")
    form = "JSON" if path.suffix.lower() == ".json" else "TOML"
    try:
        text = content.decode(json.detect_encoding(content))
        if text.lstrip().startswith("{"):
            form = "JSON"
        settings = json.loads(text) if form == "JSON" else _parse_toml(text, str(path))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"The configuration {path} is not valid {form} in UTF-8: {error}."
        ) from None
    if not isinstance(settings, dict):
        raise InputError(f"The configuration {path} must be a JSON object, in braces.")
    return settings


def _parse_toml(text: str, name: str) -> dict[str, Any]:
    """Parse TOML, but refuse long dotted keys first: they cost tomllib their length squared."""
    depths = [key.count(".") for key in _DOTTED_TAIL.findall(_TEXT_OR_COMMENT.sub("x", text))]
    if max(depths, default=0) >= _MAX_KEY_PARTS or sum(depths) > _MAX_LIST_LENGTH:
        raise InputError(f"{name} has keys with far more dotted parts than any setting has.")
    return tomllib.loads(text)


def _anchor_paths(settings: dict[str, Any], folder: Path, overriding: dict[str, Any]) -> None:
    """Make the relative paths in `settings` start from `folder`, in place.

    A path that is overridden is left alone, since it may name a variable that is not set.
    """
    for name in settings:
        section = _section(settings, name)
        for key, value in section.items():
            if not isinstance(value, str) or key in _section(overriding, name):
                continue
            is_path = key in _PATH_KEYS or (key == "site" and value.endswith(".toml"))
            if is_path and (location := expand_path(value)):
                # The model expands it again. A URL is left as typed, since it may hold a password.
                is_url = "://" in location
                section[key] = value if is_url else escape_path(absolute_location(location, folder))


def _section(settings: dict[str, Any], name: str) -> dict[str, Any]:
    """Return a section of unchecked settings, or an empty one if it is absent or not a table."""
    section = settings.get(name)
    return section if isinstance(section, dict) else {}


def _has(settings: dict[str, Any], dotted: str) -> bool:
    name, _, rest = dotted.partition(".")
    return _has(_section(settings, name), rest) if rest else name in settings


def _merge_into(target: dict[str, Any], layer: Mapping[str, Any]) -> None:
    for dotted, value in layer.items():
        key, _, rest = str(dotted).partition(".")
        if rest.count(".") >= _MAX_KEY_PARTS:
            raise InputError("The settings are nested too deeply.")
        nested = {rest: value} if rest else value
        if isinstance(nested, Mapping):
            if not isinstance(target.get(key), dict):
                target[key] = {}
            _merge_into(target[key], nested)
        else:
            target[key] = _as_builtin(nested)


def _as_builtin(value: Any) -> Any:
    """Turn NumPy's and xarray's values into Python's own numbers and lists."""
    if isinstance(value, list | tuple | range):
        if len(value) > _MAX_LIST_LENGTH:
            raise InputError(
                f"A setting lists {len(value):,} values, over the limit of {_MAX_LIST_LENGTH:,}."
            )
        return [_as_builtin(item) for item in value]
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


def _site_preset(site: str) -> dict[str, Any]:
    """Return the settings of a site, which is a .toml file or the name of a built-in preset."""
    if site.endswith(".toml"):
        return gather_settings(site)[0]
    names = sorted(path.stem for path in _PRESETS.glob("*.toml"))
    if site.lower() not in names:
        raise InputError(
            f"cluster.site '{site}' is not a .toml file or one of {', '.join(names)}."
            f"{suggest(site, names)}"
        )
    settings = _read_file(_PRESETS / f"{site.lower()}.toml")
    try:
        expand_path(settings["cluster"]["scratch"])
    except InputError:  # --dry-run must work away from the site, where $SCRATCH is not set
        del settings["cluster"]["scratch"]
    return settings


def _with_one_process_per_gpu(config: Config) -> Config:
    """Give a Slurm job one worker for each of its GPUs, unless `cluster.processes` is set."""
    cluster = config.cluster
    if cluster.kind != "slurm":
        return config
    if not (cluster.gpus or "gpu" in str(cluster.job_extra_directives)):
        raise InputError(
            'analysis.backend is "cuda", but the jobs book no GPU. Set cluster.gpus, or '
            "cluster.site=perlmutter-gpu."
        )
    return config.changed("cluster", processes=cluster.gpu_processes)
