"""The layout of Delta's ADIOS2 steps, which is the same in a BP file and in a stream.

Each step has a (channel, sample) array of volts, in a variable that is named after its channels,
such as `0101-2408`. The attribute `stream_attrs` holds KSTAR's ECEI attributes as JSON.
"""

import json
from collections.abc import Sequence
from typing import Any

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.channels import Cell, rectangle
from intershot.pipelines.core.errors import InputError


def choose_variable(names: list[str], config: SourceConfig) -> str:
    """Pick the variable with the samples from the names of all 2-D variables."""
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
    """Check the variable's shape in each step, and return the attributes, device and channels."""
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
