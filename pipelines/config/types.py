"""The kinds of value that settings take, in the forms in which people type them."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from intershot.pipelines.system.paths import expand_path


def as_names(value: Any) -> Any:
    """Take `a,b`, `[a,b]` and bare numbers too: a shell strips the quotes from a TOML list."""
    if isinstance(value, str):
        return [name.strip() for name in value.strip("[]").split(",") if name.strip()]
    if isinstance(value, int):
        value = [value]
    if isinstance(value, list | tuple):
        return [str(name) if type(name) is int else name for name in value]
    return value


def _as_path_text(value: Any) -> Any:
    return expand_path(value) if isinstance(value, str | Path) else value


def lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _as_two(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("it should be two numbers: [start, end]")
    return value


def _as_ports(value: Any) -> Any:
    match = re.fullmatch(r"(\d+)(?:[-:](\d+))?", str(value))
    ports = (match[1], match[2] or match[1]) if match else value
    if not isinstance(ports, list | tuple) or len(ports) != 2:
        raise ValueError("it should be FIRST-LAST, such as 27001-27008")
    return ports


def _in_order(ports: tuple[int, int]) -> tuple[int, int]:
    if ports[0] > ports[1]:
        raise ValueError("the first port should not be above the last")
    return ports


def _as_engine_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int | float) else value


def _ascending(interval: tuple[float, float]) -> tuple[float, float]:
    if not interval[0] < interval[1]:
        raise ValueError("the start should be below the end")
    return interval


Integer = Annotated[int, BeforeValidator(_not_boolean)]
Number = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Interval = Annotated[tuple[Number, Number], BeforeValidator(_as_two), AfterValidator(_ascending)]
Names = Annotated[tuple[str, ...], BeforeValidator(as_names)]
SomeNames = Annotated[Names, Field(min_length=1)]
PathText = Annotated[str, BeforeValidator(_as_path_text), Field(min_length=1)]
Port = Annotated[Integer, Field(ge=1, lt=2**16 - 1)]
Ports = Annotated[tuple[Port, Port], BeforeValidator(_as_ports), AfterValidator(_in_order)]
EngineText = Annotated[str, BeforeValidator(_as_engine_text)]
Count = Annotated[Integer, Field(ge=1)]
Seconds = Annotated[Number, Field(gt=0, le=10**7)]
ANY_CASE = BeforeValidator(lower)
Choice = Annotated[str, ANY_CASE]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
