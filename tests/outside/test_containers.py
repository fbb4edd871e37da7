"""The terminal contract on real Apptainer and real Podman, and the sandbox's tests on an old kernel."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from core.approvals.approvals import Approvals
from core.base.errors import UserError
from tests.contracts.terminal_contract import GatewayCrashContract
from tests.outside import guest
from tests.outside.containers import ContainerContract, busybox_root, copy_program
from tests.world.internet import PUBLIC, TOKEN
from tests.world.rig import until
from tests.world.tool_rig import ToolRig

pytestmark = [pytest.mark.outside, pytest.mark.timeout(1900)]

PROJECT = Path(__file__).parents[2]
# Apptainer is meant for ordinary users, so under root it runs as `nobody`, who is first given the test's folder.
AS_NOBODY = """#!/bin/sh
chown -Rh nobody {folder}
export PATH={path} APPTAINER_CONFIGDIR={folder}/config
exec setpriv --reuid=nobody --regid=nogroup --clear-groups {real} "$@"
"""
PODMAN = """
mkdir -p /etc/containers && cd /etc/containers
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >policy.json
printf '[storage]\ndriver = "vfs"\nrunroot = "/run/containers"\ngraphroot = "/var/lib/containers"\n' >storage.conf
printf '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\n' >containers.conf
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    assert shutil.which("apptainer"), "Install Apptainer and put it on PATH."
    folder = tmp_path_factory.mktemp("apptainer")
    subprocess.run(["apptainer", "build", "--sandbox", folder / "image", busybox_root(folder / "root")], check=True)
    return folder / "image"


class TestApptainer(ContainerContract, GatewayCrashContract):
    @pytest.fixture
    async def rig(self, image):
        real = shutil.which("apptainer")
        with tempfile.TemporaryDirectory() as name:
            folder, path = Path(name), f"{Path(real).parent}:{os.defpath}"
            if os.geteuid() == 0:
                (folder / "apptainer").write_text(AS_NOBODY.format(folder=folder, real=real, path=path))
                (folder / "apptainer").chmod(0o755)
            shutil.copytree(image, folder / "image", symlinks=True)
            settings = {"backend": "singularity", "singularity_image": str(folder / "image")}
            async with ToolRig(folder, {"terminal": settings}, {"PATH": f"{folder}:{path}"}) as rig:
                yield rig
            await until(lambda: not any(rig.home.glob("cache/instances/*")))  # removed once its instance has stopped

    @pytest.mark.needs("curl")
    async def test_its_only_network_is_the_proxy(self, rig, internet, monkeypatch):
        """The image borrows this machine's programs, since the relay needs Python."""
        image, url = Path(rig.config["terminal"]["singularity_image"]), internet.url("code")
        for program in ("/usr/bin/python3", "/usr/bin/curl"):
            copy_program(Path(program), image)
        (rig.home / ".env").write_text(f"CODE_LOGIN={TOKEN}\nSSL_CERT_FILE={internet.ca_file}\n")
        rig.configure(credentials={"code": {"key_env": "CODE_LOGIN", "hosts": internet.host("code")}})
        await rig.restart()
        monkeypatch.setattr(Approvals, "request_while_running", mock.AsyncMock(side_effect=UserError("Denied.")))
        agent = await rig.agent()
        assert await agent.sh(f'curl -sS -H "Authorization: $CODE_LOGIN" {url}') == "ok"
        assert internet.seen.pop().headers["Authorization"] == TOKEN
        assert "Stopped the upload" in await agent.sh(f"curl -sS -d a {url}")
        assert "[exit 7]" in await agent.sh(f"curl --noproxy '*' http://{PUBLIC}:{internet.ports['http']}")
        assert internet.seen == []

    async def test_without_python_it_has_no_network_and_says_why(self, rig):
        assert "no-python3" in await (await rig.agent()).sh("echo $HTTPS_PROXY")


def in_the_guest(folder, setup, *arguments):
    tests = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=native",
        "--color=no",
        "--noconftest",
        "-p",
        "no:cacheprovider",
        *arguments,
    ]
    plugins = "-p pytest_asyncio.plugin -p pytest_timeout --timeout 600"
    script = f"{setup}\ncd {shlex.quote(str(PROJECT))}\nPYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {shlex.join(tests)} {plugins}"
    code, console = guest.run(folder, script, shared=[sys.base_prefix, sys.prefix, PROJECT])
    assert code == 0, console


def test_podman(tmp_path):
    assert shutil.which("podman"), "Install podman and crun."
    in_the_guest(tmp_path, PODMAN, "tests/outside/podman_contract.py")


def test_the_sandbox_on_debians_kernel(tmp_path):
    in_the_guest(tmp_path, "", "tests/contracts/test_sandbox.py")
