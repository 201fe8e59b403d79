"""Classic NetCDF, which SciPy maps into memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.containers import starts_with
from intershot.pipelines.readers.containers.encoding import netcdf_default_fill
from intershot.pipelines.readers.containers.memory_map import in_pieces
from intershot.pipelines.readers.containers.variable import Variable, used_attributes


def is_netcdf3(path: Path) -> bool:
    return starts_with(path, b"CDF")


@contextmanager
def open_netcdf3(path: Path) -> Iterator[dict[str, Variable]]:
    from scipy.io import netcdf_file  # slow to import, and seldom needed

    if starts_with(path, b"CDF\x05"):
        raise InputError(f"{path} is NetCDF's CDF-5 variant: convert it with `nccopy -k nc4`.")

    def mapped() -> netcdf_file:
        # SciPy closes the stream that it is given, and the name may by now be another file's.
        os.lseek(stream.fileno(), 0, os.SEEK_SET)
        return netcdf_file(open(stream.fileno(), "rb", closefd=False), mmap=True)

    def read(name: str, index: tuple[slice, ...]) -> NDArray[Any]:
        with mapped() as file:
            values: NDArray[Any] = file.variables[name].data[index].copy()
        return values

    with path.open("rb", buffering=0) as stream, mapped() as file:
        # SciPy presents NetCDF's attributes as Python attributes of the file and its variables.
        variables = {
            name: Variable(
                name,
                item.shape,
                item.data.dtype,
                in_pieces(partial(read, name), item.shape, item.data.itemsize),
                dimensions=item.dimensions,
                attributes=used_attributes(vars(item)),
                inherited=(used_attributes(vars(file)),),
                default_fill=netcdf_default_fill(item.data.dtype),
            )
            for name, item in file.variables.items()
        }
        yield variables
