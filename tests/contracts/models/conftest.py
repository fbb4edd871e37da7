import pytest

from tests.world.model_rig import MODES, model_rig


@pytest.fixture
async def rig(tmp_path):
    async with model_rig(tmp_path) as rig:
        yield rig


@pytest.fixture(params=MODES)
def mode(request, rig):
    rig.configure(mode=request.param)
    return request.param
