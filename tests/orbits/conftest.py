import pytest


@pytest.fixture(scope="session")
def orbit_data(shared_data):
    return shared_data / "orbits"
