"""A store whose arrays are in this process's memory, as `intershot.analyse` makes it."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Indices
from intershot.pipelines.store.content import StoreContent
from intershot.pipelines.store.schema import ArraySpec


class MemoryStore(StoreContent):
    """Has the arrays that `specs` describe. Whoever makes it fills `arrays` before it is read.

    Without `holds_pairs`, the pair statistics are described but take no memory. Nor do the arrays
    that are named in `absent`.
    """

    n_readers = 1

    def __init__(
        self,
        name: str,
        specs: Sequence[ArraySpec],
        attributes: dict[str, Any],
        *,
        holds_pairs: bool,
        absent: Sequence[str] = (),
    ) -> None:
        metadata = {
            spec.name: {
                "shape": spec.shape,
                "data_type": spec.dtype.name,
                "dimension_names": spec.dimensions,
                "attributes": spec.attributes,
            }
            for spec in specs
        }
        root = {"attributes": attributes, "consolidated_metadata": {"metadata": metadata}}
        # JSON gives the attributes the same types as those of a store on disk.
        super().__init__(Path(name), json.loads(json.dumps(root)))
        self.holds_pairs = holds_pairs
        self.arrays: dict[str, NDArray[Any]] = {
            spec.name: _allocate(spec)
            for spec in specs
            if (holds_pairs or not spec.is_pair_statistic) and spec.name not in absent
        }

    def __contains__(self, name: str) -> bool:
        return name in self.array_names

    def dtype(self, name: str) -> np.dtype[Any]:
        return np.dtype(self.description(name)["data_type"])  # type: ignore[no-any-return]

    def read(self, name: str, index: Any = ...) -> NDArray[Any]:
        return np.array(self.arrays[name][index])

    def row_reader(self, name: str, rows: Indices) -> Callable[[int], NDArray[Any]]:
        return lambda chunk: self.arrays[name][chunk].take(rows, axis=0)

    def has_file(self, name: str, chunk: int) -> bool:
        return name in self.arrays

    def creation_stamp(self) -> None:
        return None

    def opener(self) -> Callable[[], "MemoryStore"]:
        return lambda: self

    def has_files(self, name: str, *, check_sizes: bool = False) -> NDArray[np.bool_]:
        return np.ones(self.n_chunks, bool)

    def check_small_arrays(self) -> None:
        return


def _allocate(spec: ArraySpec) -> NDArray[Any]:
    if spec.values is not None:
        return np.array(spec.values)
    return np.full(spec.shape, spec.fill_value, spec.dtype)
