"""The inputs that Intershot reads. Each module in `formats` is one, and defines:

- `recognises(location) -> bool`, from the content and never from the name;
- `open_source(config)`, a context manager that gives a `Source`.

`generic` is asked last, since the others are special cases of the formats that it reads.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from intershot.pipelines.core.errors import InputError, IntershotError, describe
from intershot.pipelines.readers import formats

if TYPE_CHECKING:
    from intershot.pipelines.config.model import SourceConfig
    from intershot.pipelines.core.source import Source


@contextmanager
def open_source(config: "SourceConfig") -> Iterator["Source"]:
    """Open `config.path`, or raise an InputError that says why it cannot be read."""
    location = str(config.path)
    with ExitStack() as stack:
        try:
            for reader in _readers():
                if reader.recognises(location):
                    source = stack.enter_context(reader.open_source(config))
                    break
            else:
                raise InputError(_why_unreadable(location))
        except IntershotError:
            raise
        except Exception as error:  # each format's library reports damage in its own way
            cause = "" if isinstance(error, PermissionError) else " It may be truncated or damaged."
            raise InputError(f"Cannot read {location}: {describe(error)}.{cause}") from error
        yield source


def load_readers() -> None:
    list(_readers())


def _readers() -> Iterator[ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(formats.__path__)]
    for name in sorted(names, key=lambda name: name == "generic"):
        yield importlib.import_module(f"{formats.__name__}.{name}")


def _why_unreadable(location: str) -> str:
    path = Path(location)
    if "://" in location:
        return (
            f"No source reads {location}: the input must be a file, a folder, stream://HOST:PORT, "
            "or one of Delta's streams, NAME.sst or dataman://HOST:PORT/NAME."
        )
    if not path.exists():
        return f"The input {location} does not exist."
    if path.is_dir():
        return f"The input {location} is a folder, but not a Zarr group or an ADIOS2 BP file."
    if not path.is_file():
        return f"The input {location} is not a regular file."
    if path.stat().st_size == 0:
        return f"The input {location} is empty."
    return (
        f"The input {location} is in no format that Intershot reads: KSTAR HDF5, NetCDF, HDF5, "
        "Zarr, NPZ, MATLAB, ADIOS2 BP or an Intershot store."
    )
