"""How one array's files are laid out, and whether that is as Intershot writes them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

_KEY_ENCODING = {"name": "default", "configuration": {"separator": "."}}
_CODECS = ["bytes", "crc32c"]


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill_value: Any
    block_shape: tuple[int, ...]
    """What one file holds."""
    inner_rows: int
    """Of the second axis, in one inner chunk of a shard. 0 without shards."""
    is_ours: bool

    def key(self, *position: int) -> str:
        """The file of the block at `position` on the leading axes."""
        return ".".join(map(str, ("c", *position, *[0] * (len(self.shape) - len(position)))))


def read_layout(array: Path) -> Layout:
    metadata = json.loads((array / "zarr.json").read_bytes())
    dtype = np.dtype(metadata["data_type"])
    block_shape = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
    codecs, inner_rows = metadata["codecs"], 0
    is_ours = metadata["chunk_key_encoding"] == _KEY_ENCODING
    if codecs[0]["name"] == "sharding_indexed":
        sharding = codecs[0]["configuration"]
        codecs, inner_shape = sharding["codecs"], sharding["chunk_shape"]
        inner_rows = inner_shape[1]
        is_ours &= block_shape[0] == 1 and tuple(inner_shape[2:]) == block_shape[2:]
        is_ours &= sharding.get("index_location", "end") == "end"
        is_ours &= [codec["name"] for codec in sharding["index_codecs"]] == _CODECS
    is_ours &= [codec["name"] for codec in codecs] == _CODECS
    is_ours &= codecs[0].get("configuration", {}).get("endian", "little") == "little"
    fill_value = dtype.type(metadata["fill_value"])
    return Layout(tuple(metadata["shape"]), dtype, fill_value, block_shape, inner_rows, is_ours)
