"""Delta's layout, in a BP file or a stream: one (channel, sample) array of volts a step."""

import json
from collections.abc import Sequence
from typing import Any

from intershot.pipelines.config import SourceConfig
from intershot.pipelines.ecei.acquisition import Layout
from intershot.pipelines.ecei.grid import Cell, rectangle
from intershot.pipelines.errors import InputError

LAYOUT = Layout("Delta BP", hz_per_rate_unit=1, amps_per_current_unit=1, volts_per_count=1)


def choose_variable(names: list[str], config: SourceConfig) -> str:
    candidates = [name for name in names if rectangle(name)]
    if config.variable in candidates:
        return str(config.variable)
    if config.variable is None and len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise InputError(f"Set source.variable to one of {candidates}, which {config.path} holds.")
    raise InputError(
        f"{config.path} has no complete step in Delta's layout, which is a 2-D variable named "
        f"after its channels, such as '0101-2408'. Its 2-D variables: {names or 'none'}."
    )


def describe_variable(
    name: str, shapes: Sequence[Sequence[int]], stream_attrs: str | None, config: SourceConfig
) -> tuple[dict[str, Any], str, list[Cell]]:
    """The shot's attributes, the device and the channels."""
    device, cells = rectangle(name) or ("", [])
    if any(shape[0] != len(cells) for shape in shapes):
        raise InputError(
            f"The variable '{name}' of {config.path} should have {len(cells)} rows in every "
            f"step, one for each channel of its name, but it starts with shape {shapes[0]}."
        )
    try:
        attributes = json.loads(stream_attrs or "")
    except json.JSONDecodeError:
        attributes = None
    if not isinstance(attributes, dict):
        raise InputError(
            f"{config.path} has no 'stream_attrs' attribute with a JSON object, where Delta's "
            "layout keeps the sample rate and the trigger time."
        )
    return attributes, str(attributes.get("dev") or device or "ECEI"), cells
