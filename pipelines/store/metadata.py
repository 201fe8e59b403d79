"""Change the metadata of a store while it is being read."""

import copy
import json
from pathlib import Path
from typing import Any

from intershot.pipelines.store.reading import Store
from intershot.pipelines.system.durable import write_durably


def publish_root(folder: Path, root: dict[str, Any], staging: Path) -> None:
    text = json.dumps(root, indent=1, allow_nan=False)
    write_durably(folder / "zarr.json", [text.encode()], staging)


def lengthen_arrays(store: Store, n_chunks: int, source: dict[str, Any], staging: Path) -> Store:
    """The store as it will be once its new root is published. Readers see no change till then."""
    root = copy.deepcopy(store.root)
    root["attributes"]["source"] = source
    for name, metadata in root["consolidated_metadata"]["metadata"].items():
        if metadata["dimension_names"][0] == "time" and metadata["shape"][0] != n_chunks:
            metadata["shape"][0] = n_chunks
            write_durably(store.path / name / "zarr.json", [json.dumps(metadata).encode()], staging)
    return Store(store.path, root)
