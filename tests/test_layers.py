import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["kernels", "pipelines", "cluster"]


def imports_in(layer):
    for file in (ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield f"{node.module}.{node.names[0].name}"


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    own = {
        name.partition(".")[2].split(".")[0]
        for name in imports_in(layer)
        if name.startswith("intershot")
    }
    assert layer in own
    assert own <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_kernels_know_only_arrays():
    packages = {name.split(".")[0] for name in imports_in("kernels")}
    assert not packages & {"dask", "distributed", "zarr", "h5py", "adios2", "pydantic", "xarray"}
