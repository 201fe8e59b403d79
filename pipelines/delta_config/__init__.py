"""A configuration of Delta (Kube et al. 2020), as our settings. docs/switching.md has the map."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from intershot.pipelines.delta_config.analysis import translate_analysis
from intershot.pipelines.delta_config.places import translate_input, translate_storage
from intershot.pipelines.delta_config.preprocess import translate_preprocess
from intershot.pipelines.delta_config.tables import Table, Translation
from intershot.pipelines.errors import InputError


def is_delta(content: Mapping[str, Any]) -> bool:
    return "diagnostic" in content


def translate(
    content: Mapping[str, Any], folder: Path, source: Mapping[str, Any], *, is_watch: bool
) -> Translation:
    """`folder` is where its relative paths begin. `source` has the overrides of that section."""
    root, result = Table(content), Translation()
    diagnostic = root.table("diagnostic")
    if (kind := diagnostic.get("name", str, "kstarecei")).lower() != "kstarecei":
        raise InputError(
            f"The Delta configuration's diagnostic.name is '{kind}', and only kstarecei is known. "
            "Other diagnostics are read as generic files, with settings of Intershot's own."
        )
    if "task_list" in content:
        raise InputError(
            "This Delta configuration has a task_list, which only Delta's early versions read. "
            "Write it as their later `analysis` section."
        )
    stream = translate_input(root, folder, result, has_input="path" in source)
    given = str(source.get("path") or "")
    name = Path(given).stem if given and "://" not in given else stream
    translate_storage(root.table("storage"), "" if is_watch else f"{name}.zarr", result)
    translate_preprocess(root.table("preprocess"), result)
    translate_analysis(root.table("analysis"), result)
    if unread := root.unread():
        result.notes.append(f"Switched off, or no setting of Delta's: {', '.join(unread)}.")
    return result
