"""The formats of recorded inputs. Every module here is one reader, and is found without a list.

This is a whole reader, for a file that has four bytes of signature and then interleaved float32
samples of three probes. The tests save it as `toy.py`, and run a shot through it::

    from collections.abc import Iterator
    from contextlib import contextmanager
    from pathlib import Path

    import numpy as np

    from intershot.pipelines.config.model import SourceConfig
    from intershot.pipelines.core.diagnostic import Diagnostic
    from intershot.pipelines.core.timeline import Span
    from intershot.pipelines.readers.containers import starts_with
    from intershot.pipelines.readers.recording import Recording

    NAME = "toy probes"

    def recognises(location: str) -> bool:
        return starts_with(Path(location), b"TOY1")

    @contextmanager
    def open_recording(location: str, config: SourceConfig) -> Iterator[Recording]:
        samples = np.memmap(location, "<f4", "r", offset=4).reshape(-1, 3).T
        yield Recording(
            path=Path(location),
            diagnostic=Diagnostic(("top", "middle", "bottom"), samples.dtype, sample_rate=500e3),
            spans=[Span(start=0, stop=samples.shape[1], t_start=0.0)],
            read=lambda rows, start, stop: samples[rows, start:stop],
        )

A reader need not select channels or times, cut chunks or catch the errors of a damaged file.
If it sets `is_seekable`, every worker opens the file and reads its own chunks.
`config` holds the `source` settings, for a format that needs one such as `source.sample_rate`.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import ModuleType


def all_readers() -> Iterator[ModuleType]:
    """Import the readers one at a time, in the order in which they are asked about an input."""
    folders = tuple((it, it.stat().st_mtime_ns) for it in map(Path, __path__) if it.is_dir())
    return map(importlib.import_module, _names_in(folders))


@lru_cache(maxsize=1)
def _names_in(folders: tuple[tuple[Path, int], ...]) -> list[str]:
    """List the modules anew only if their folders have changed, as a folder's files each ask."""
    names = [module.name for module in pkgutil.iter_modules(__path__, f"{__name__}.")]
    # `generic` comes last: it takes any HDF5 file or Zarr group, a KSTAR file or a store too.
    return sorted(names, key=lambda name: name == f"{__name__}.generic")
