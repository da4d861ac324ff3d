import pytest

from tests.support.replay import Rig


@pytest.fixture
def rig(server, bench):
    return Rig(server, bench)
