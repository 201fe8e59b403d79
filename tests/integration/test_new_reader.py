"""A new format takes one new file: here, the example in the docstring of `readers.formats`."""

import importlib
import sys
import textwrap

import numpy as np
import pytest

from intershot import InputError
from intershot.pipelines.readers import formats
from support.inputs import FS, correlated_noise
from support.processes import submit_here
from support.reference import assert_store_accurate

SIGNAL = correlated_noise(3, 25_000).astype(np.float32)


@pytest.fixture
def add_toy_reader(client, tmp_path):
    """Give a function that adds `toy.py` to the package, for this process and for the workers."""
    folder = tmp_path / "formats"
    folder.mkdir()

    def extend_package(folder):
        from intershot.pipelines.readers import formats

        formats.__path__.append(folder)

    def restore_package(folder):
        from intershot.pipelines.readers import formats

        formats.__path__.remove(folder)
        sys.modules.pop(f"{formats.__name__}.toy", None)

    def add():
        lines = formats.__doc__.partition("::\n")[2].splitlines()
        example = "\n".join(line for line in lines if not line or line.startswith(" "))
        (folder / "toy.py").write_text(textwrap.dedent(example))
        importlib.invalidate_caches()

    extend_package(str(folder))
    client.run(extend_package, str(folder))
    yield add
    restore_package(str(folder))
    client.run(restore_package, str(folder))


def test_a_reader_is_one_new_file(add_toy_reader, analyse, tmp_path):
    path = tmp_path / "shot.toy"
    path.write_bytes(b"TOY1" + SIGNAL.T.astype("<f4").tobytes())
    with pytest.raises(InputError, match="no format that Intershot reads"):
        analyse(path)

    add_toy_reader()
    store = analyse(path)
    assert store.channel.values.tolist() == ["top", "middle", "bottom"]
    assert store.n_samples.values.tolist() == [10_000, 10_000, 5000]
    np.testing.assert_array_equal(store.signal[1], SIGNAL[:, 10_000:20_000], strict=True)
    for chunk in range(3):
        assert_store_accurate(store, chunk, SIGNAL[:, chunk * 10_000 :][:, :10_000], FS)

    # It gets the selection of channels and times, `inspect` and a place in messages for nothing.
    settings = {"source.channels": ["top", "bottom"], "source.time_range": [0.01, 0.03]}
    part = analyse(path, settings, name="part.zarr")
    assert_store_accurate(part, 0, SIGNAL[::2, 5000:15_000], FS)
    assert "toy probes" in submit_here("inspect", path).stdout
    path.write_bytes(b"something else")
    with pytest.raises(InputError, match=r"no format that Intershot reads: .*toy probes"):
        analyse(path, name="other.zarr")
