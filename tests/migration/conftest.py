import pytest

from tests.service.conftest import machine  # noqa: F401
from tests.world.hermes import Hermes


@pytest.fixture
def hermes(tmp_path):
    """At `~/.hermes` for both `machine` and `world`."""
    return Hermes(tmp_path)
