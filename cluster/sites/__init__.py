"""Site presets: a TOML file of settings here, or anywhere, that lies under the user's own."""

from pathlib import Path
from typing import Any

from intershot.pipelines.config.loading import gather_settings, read_settings
from intershot.pipelines.core.errors import InputError, suggest
from intershot.pipelines.system.paths import expand_path

_FOLDER = Path(__file__).parent


def site_settings(site: str) -> dict[str, Any]:
    names = sorted(path.stem for path in _FOLDER.glob("*.toml"))
    if site.endswith(".toml"):
        return gather_settings(site)[0]
    if site.lower() not in names:
        raise InputError(
            f"cluster.site '{site}' is not a .toml file or one of {', '.join(names)}."
            f"{suggest(site, names)}"
        )
    settings = read_settings(_FOLDER / f"{site.lower()}.toml")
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
