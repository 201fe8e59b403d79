"""The types of the settings' values, which accept the forms in which people type them."""

import dataclasses
import re
import typing
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo

from intershot.pipelines.system.paths import expand_path


class Section(BaseModel):
    """A table of settings, which cannot be changed and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)


@dataclasses.dataclass(frozen=True)
class DeltaRemarks:
    """How settings came from a configuration of Delta's. It is empty for any other."""

    notes: tuple[str, ...] = ()
    """What differs from Delta, to be shown to the user once."""
    keys: dict[str, str] = dataclasses.field(default_factory=dict)
    """Delta's key for each of our dotted keys whose value is from that file."""

    def glossary(self, message: str) -> str:
        """Say what Delta calls the settings that a message names, or return ""."""
        named = dict.fromkeys(re.findall(r"\w+(?:\.\w+)+", message))
        terms = [f"{key} is {self.keys[key]}" for key in named if key in self.keys]
        return f"In the Delta configuration, {' and '.join(terms)}." if terms else ""


def nested_fields(field: FieldInfo) -> dict[str, FieldInfo]:
    """Return the fields of the table that a setting takes, or none if it takes no table."""
    for kind in (field.annotation, *typing.get_args(field.annotation)):
        if isinstance(kind, type) and issubclass(kind, Section):
            return kind.model_fields
    return {}


def as_names(value: Any) -> Any:
    """Turn `a,b`, `[a,b]` or bare numbers into a list of names.

    These forms are needed because a shell strips the quotes from a TOML list.
    """
    if isinstance(value, str):
        is_bracketed = value.startswith("[")  # a name such as Te[3] keeps its own brackets
        text = value[1:].removesuffix("]") if is_bracketed else value
        return [name.strip() for name in text.split(",") if name.strip()]
    if isinstance(value, int):
        value = [value]
    if isinstance(value, list | tuple):
        return [str(name) if type(name) is int else name for name in value]
    return value


def _as_expressions(value: Any) -> Any:
    """Split text as `as_names` does, but not at the commas inside an expression."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    tokens: list[list[str]] = [[]]
    depth = 0
    for token in re.findall(r""""[^"]*"|'[^']*'|\w+|.""", text, re.DOTALL):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and depth == 0:
            tokens.append([])
        else:
            tokens[-1].append(token)
    items = map("".join, tokens)
    # A list with a backslash in double quotes is not TOML, so it arrives here with its quotes.
    return [re.sub(r"""^(["'])(.*)\1$""", r"\2", item.strip()) for item in items if item.strip()]


def _require_printable(expression: str) -> str:
    if not expression.strip() or not expression.isprintable():
        raise ValueError(
            "it is empty or has a control character, which a backslash in double quotes makes. "
            r"Write '\top.node' in TOML, and r'\top.node' in Python"
        )
    return expression.strip()


def lower(value: Any) -> Any:
    """Put text in lower case, and leave any other value for pydantic to judge."""
    return value.lower() if isinstance(value, str) else value


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _require_two(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("it should be two numbers: [start, end]")
    return value


def _require_ascending(interval: tuple[float, float]) -> tuple[float, float]:
    if not interval[0] < interval[1]:
        raise ValueError("the start should be below the end")
    return interval


def _as_ports(value: Any) -> Any:
    """Turn `FIRST-LAST`, `FIRST:LAST` or a single port into the first port and the last."""
    match = re.fullmatch(r"(\d+)(?:[-:](\d+))?", str(value))
    ports = (match[1], match[2] or match[1]) if match else value
    if not isinstance(ports, list | tuple) or len(ports) != 2:
        raise ValueError("it should be FIRST-LAST, such as 27001-27008")
    return ports


def _require_ports_in_order(ports: tuple[int, int]) -> tuple[int, int]:
    if ports[0] > ports[1]:
        raise ValueError("the first port should not be above the last")
    return ports


def _as_expanded_path(value: Any) -> Any:
    return expand_path(value) if isinstance(value, str | Path) else value


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int | float) else value


# Numbers. Pydantic alone would take `true` for 1.
Integer = Annotated[int, BeforeValidator(_refuse_boolean)]
Number = Annotated[float, BeforeValidator(_refuse_boolean), Field(allow_inf_nan=False)]
Count = Annotated[Integer, Field(ge=1)]
Seconds = Annotated[Number, Field(gt=0, le=10**7)]
Interval = Annotated[
    tuple[Number, Number], BeforeValidator(_require_two), AfterValidator(_require_ascending)
]
Port = Annotated[Integer, Field(ge=1, lt=2**16 - 1)]
Ports = Annotated[
    tuple[Port, Port], BeforeValidator(_as_ports), AfterValidator(_require_ports_in_order)
]

# Text.
ANY_CASE = BeforeValidator(lower)
Choice = Annotated[str, ANY_CASE]
Names = Annotated[tuple[str, ...], BeforeValidator(as_names)]
SomeNames = Annotated[Names, Field(min_length=1)]
Expressions = Annotated[
    tuple[Annotated[str, AfterValidator(_require_printable)], ...],
    BeforeValidator(_as_expressions),
    Field(min_length=1),
]
PathText = Annotated[str, BeforeValidator(_as_expanded_path), Field(min_length=1)]
# TOML reads an unquoted 22289 or true as a number or a boolean, which this turns back into text.
Text = Annotated[str, BeforeValidator(_as_text)]
