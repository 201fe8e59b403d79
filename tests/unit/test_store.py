"""The store's metadata and files, written without a run."""

import numpy as np
import pytest
import zarr

from intershot.pipelines.store.metadata import (
    GroupEditor,
    create_group,
    read_metadata,
    update_attributes,
)
from intershot.pipelines.store.reading import FORMAT, FORMAT_VERSION, Store
from intershot.pipelines.store.schema import ArraySpec, known_array
from intershot.pipelines.store.shards import BlockWriter
from intershot.pipelines.system.durable import write_durably

SIGNAL = np.arange(60.0).reshape(2, 5, 6)


@pytest.fixture
def store(tmp_path):
    """Make a stream's store of two chunks, in which three channels form an inner chunk."""
    dimensions = ("time", "channel", "sample")
    specs = [
        ArraySpec(
            "signal", dimensions, SIGNAL.shape, SIGNAL.dtype, np.nan, {}, (1, 6, 6), (1, 3, 6)
        ),
        known_array("z", "channel", np.arange(5.0), "height", "m"),
    ]
    attributes = {"format": FORMAT, "format_version": FORMAT_VERSION, "source": {"stream": {}}}
    path = tmp_path / "shot.zarr"
    path.mkdir()
    create_group(path, specs, attributes, tmp_path)
    writer = BlockWriter(path / "signal", tmp_path)
    for chunk, samples in enumerate(SIGNAL):
        writer.write((chunk,), samples[np.newaxis])
    return Store(path)


def test_rows_are_read_directly_in_any_order(store):
    rows = np.array([4, 0, 3, 0])
    np.testing.assert_array_equal(store.row_reader("signal", rows)(1), SIGNAL[1, rows])


def test_readers_see_a_longer_store_only_once_its_root_is_published(store, tmp_path):
    editor = GroupEditor(store.path, store.root, tmp_path)
    editor.lengthen_dimension("time", 3)
    assert read_metadata(store.path / "signal")["shape"] == [3, 5, 6]
    np.testing.assert_array_equal(Store(store.path).read("signal"), SIGNAL, strict=True)
    assert zarr.open_group(store.path, mode="r")["signal"].shape == (2, 5, 6)

    editor.publish()
    longer = Store(store.path)
    assert (longer.array("signal").shape, longer.array("z").shape) == ((3, 5, 6), (5,))
    assert np.isnan(longer.read("signal", 2)).all()
    assert store.array("signal").shape == (2, 5, 6)


def test_updating_attributes_changes_nothing_else(store, tmp_path):
    before = read_metadata(store.path)
    update_attributes(store, {"source": {"path": "moved.h5"}}, tmp_path)
    assert store.root == before
    before["attributes"]["source"] = {"path": "moved.h5"}
    assert read_metadata(store.path) == before


@pytest.mark.parametrize("sizes", [[], [1], [2**23], [2**23 - 3, 0, 5, 2**24 + 2**16 - 2, 1]])
def test_a_file_that_bypasses_the_page_cache_has_its_exact_bytes(tmp_path, sizes):
    pieces = [np.random.default_rng(size).bytes(size) for size in sizes]
    write_durably(tmp_path / "file", pieces, tmp_path, cached=False)
    assert (tmp_path / "file").read_bytes() == b"".join(pieces)
