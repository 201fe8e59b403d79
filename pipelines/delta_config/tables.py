"""Delta's JSON, read with a check of each value and a tally of what was never asked for."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import UnionType
from typing import Any

from intershot.pipelines.errors import InputError

REQUIRED: Any = object()
Number = int | float

_KINDS = {str: "text", int: "a whole number", Number: "a number", list: "a list"}


@dataclass
class Translation:
    settings: dict[str, Any] = field(default_factory=dict)
    """By dotted key."""
    notes: list[str] = field(default_factory=list)

    def set(self, section: str, **values: Any) -> None:
        self.settings |= {f"{section}.{key}": it for key, it in values.items() if it is not None}


class Table:
    def __init__(self, content: Mapping[str, Any], path: str = "") -> None:
        self._content, self._path = content, path
        self._read: dict[str, Table | None] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._content)

    def table(self, key: str) -> "Table":
        """Empty if it is absent."""
        table = self._read.get(key) or Table(self.get(key, Mapping, {}), f"{self._path}{key}.")
        self._read[key] = table
        return table

    def get(self, key: str, kind: type | UnionType = object, default: Any = None) -> Any:
        self._read.setdefault(key, None)
        value = self._content.get(key)
        if value is None and default is REQUIRED:
            raise InputError(f"The Delta configuration lacks {self._path}{key}.")
        if (
            kind is int
            and isinstance(value, str | float)
            and str(value).removesuffix(".0").isdecimal()
        ):
            return int(str(value).removesuffix(".0"))
        if not isinstance(value, kind) and value is not None:
            raise self.refusal(key, _KINDS.get(kind, "an object"))
        return default if value is None else value

    def skip(self, *keys: str) -> None:
        """These change no result."""
        self._read |= dict.fromkeys(keys)

    def refusal(self, key: str, wanted: str) -> InputError:
        value = json.dumps(self._content.get(key), default=str)[:100]
        return InputError(
            f"In the Delta configuration, {self._path}{key} is {value}, and should be {wanted}."
        )

    def unread(self) -> list[str]:
        own = [f"{self._path}{key}" for key in self._content if key not in self._read]
        return own + [key for table in self._read.values() if table for key in table.unread()]
