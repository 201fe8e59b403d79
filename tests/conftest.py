import gc
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import xarray as xr
from hypothesis import settings

import intershot

pytest.register_assert_rewrite("support")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# As in `submit-workflow`: frequent collections would only scan what the imports made.
gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def client():
    """Two real worker processes on loopback, shared by the tests that do not harm them."""
    from support.processes import local_cluster  # after its assertions are registered for rewriting

    with local_cluster(2) as client:
        yield client


@pytest.fixture
def analyse(client, tmp_path):
    """Run the main job, and open the result as a user without Intershot would."""

    def run(path, settings=None, name="out.zarr", **options):
        intershot.run(
            path, tmp_path / name, settings=settings, client=client, progress=False, **options
        )
        return xr.open_zarr(tmp_path / name, chunks=None)

    return run


@pytest.fixture(scope="session")
def store_of(client, tmp_path_factory):
    """Run the main job on a `physics.Plasma`, and give the store's path."""

    def run(plasma, settings=None, **options):
        folder = tmp_path_factory.mktemp("plasma")
        path = plasma.write(folder / "in.npz", **options)
        return intershot.run(path, folder / "shot.zarr", settings=settings, client=client).store

    return run


@pytest.fixture
def figures():
    """Pyplot without a screen, and no figure left open."""
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    yield plt
    plt.close("all")


@pytest.fixture
def public_data():
    """Find a file that is not part of the repository, or skip."""
    folder = Path(os.environ.get("INTERSHOT_TEST_DATA", Path(__file__).parents[2] / "shared"))

    def find(name):
        if not (folder / name).exists():
            pytest.skip(f"{name} is not in {folder}; set INTERSHOT_TEST_DATA")
        return folder / name

    return find


@pytest.fixture
def small_disk(tmp_path):
    """A real 100 MB file system in a private mount namespace, which ends with the test.

    Gives the prefix that runs a command there, its path for that command, and its path for us.
    """
    script = 'mount -t tmpfs -o size=100M none "$0" && echo mounted && read -r _'
    arguments = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs unshare and nsenter")
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        if keeper.stdout.readline() != b"mounted\n":
            pytest.skip("this system does not let users mount a private tmpfs")
        enter = [
            "nsenter",
            "--target",
            str(keeper.pid),
            "--user",
            "--mount",
            "--preserve-credentials",
        ]
        yield enter, tmp_path, Path(f"/proc/{keeper.pid}/root{tmp_path}")


@pytest.fixture
def receive(client, tmp_path):
    """Run the main job on a stream, with a short patience."""

    def run(location, settings=None, name="streamed.zarr", **options):
        settings = {"stream.timeout": 60} | (settings or {})
        return intershot.run(location, tmp_path / name, settings=settings, client=client, **options)

    return run


@pytest.fixture(autouse=True)
def no_secret_of_the_developers(monkeypatch):
    monkeypatch.delenv("INTERSHOT_SECRET", raising=False)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="the long form of the stream's fault test")
    parser.addoption("--seed", type=int, default=0, help="for the stream's fault test")
