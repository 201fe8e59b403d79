import pytest

from intershot.kernels.backend import make_kernels
from unit import test_kernels


@pytest.fixture(autouse=True)
def on_the_device(monkeypatch):
    """Make the helpers and the tests of the CPU's kernels use the CUDA back end."""
    monkeypatch.setattr(test_kernels, "CpuKernels", lambda *given: make_kernels("cuda", *given[:4]))
