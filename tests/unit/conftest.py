import pytest


@pytest.fixture(scope="session")
def client():
    pytest.fail("A test that needs a cluster belongs in tests/integration.")
