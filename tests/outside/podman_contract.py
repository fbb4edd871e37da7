"""Run by `test_containers.py`, inside the guest."""

import asyncio
import os
import shutil
import subprocess

import pytest

from tests.contracts.terminal_contract import GatewayCrashContract
from tests.outside.containers import ContainerContract, busybox_root
from tests.world.rig import until
from tests.world.tool_rig import ToolRig


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    root = busybox_root(tmp_path_factory.mktemp("image"))
    subprocess.run("tar -c . | podman import - localhost/busybox", shell=True, cwd=root, check=True)
    return "localhost/busybox"


class TestPodman(ContainerContract, GatewayCrashContract):
    @pytest.fixture
    async def rig(self, tmp_path, image):
        settings = {"backend": "docker", "docker_image": image, "docker_network": False, "container_memory": 256}
        (tmp_path / "docker").symlink_to(shutil.which("podman"))  # ahead of any real one
        async with ToolRig(tmp_path, {"terminal": settings}, {"PATH": f"{tmp_path}:{os.defpath}"}) as rig:
            yield rig
        await until(lambda: not subprocess.check_output(["podman", "ps", "--all", "--quiet"]), 60)

    async def test_the_limits_reach_the_container(self, rig):
        limits = await (await rig.agent()).sh("cd /sys/fs/cgroup; cat memory.max cpu.max; ls /sys/class/net")
        assert limits.splitlines() == [str(256 << 20), "100000 100000", "lo"]

    async def test_a_container_that_died_is_replaced(self, rig):
        agent = await rig.agent()
        await agent.sh("echo kept >note; kill $(pidof cat); sleep 60")
        async with asyncio.timeout(60):
            while (answer := await agent.sh("cat note")).startswith("Error:"):  # podman has not yet reported its exit
                pass
        assert answer == "kept"
