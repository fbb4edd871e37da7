"""Runs the terminal contract on this host, a real sshd and fakes of the cloud SDKs, plus each backend's own tests."""

import asyncio
import contextlib
import os
import sys

import pytest

from core.base.errors import UserError
from core.maintenance.erase_person import erase_person
from core.platforms.audience import TEAM, Audience
from core.terminals import health, stored_files
from core.terminals.terminals import Terminals
from core.terminals.workspaces import readable_folders, workspace_of
from tests.contracts.terminal_contract import GatewayCrashContract, TerminalContract
from tests.world import machines
from tests.world.host import free_port
from tests.world.rig import until
from tests.world.tool_rig import ANA, BEN, CAI, SECRET, ToolRig


class TestLocal(TerminalContract, GatewayCrashContract):
    @pytest.fixture
    async def rig(self, tmp_path):
        async with ToolRig(tmp_path) as rig:
            yield rig


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    with machines.sshd(tmp_path_factory.mktemp("sshd")) as settings:
        yield settings


@pytest.mark.needs("ssh", "ssh-keygen", "sshd")
class TestSsh(TerminalContract, GatewayCrashContract):
    @pytest.fixture
    async def rig(self, tmp_path, sshd):
        async with ToolRig(tmp_path, {"terminal": {**sshd, "cwd": str(tmp_path / "far")}}) as rig:
            yield rig

    async def test_members_get_their_own_files_and_no_shell(self, rig):
        ben, cai = await rig.agent(BEN), await rig.agent(CAI)
        written = (await ben.call("write_file", path="diary", content="mine")).split()[-1]
        assert "/home/talaria/people/" in written
        with pytest.raises(UserError, match="is private"):
            await cai.call("read_file", path=written)
        with pytest.raises(UserError, match="Members cannot run commands"):
            await ben.sh("true")

    async def test_a_machine_gets_the_files_that_it_lacks_and_loses_an_erased_persons(self, rig):
        execution = (agent := await rig.agent(BEN)).execution
        profile, audience = execution.profile, execution.audience
        received = stored_files.received_folder(profile, audience, execution.session.id) / "1" / "a b.txt"
        shared = stored_files.shared_folder(profile, TEAM) / "plan.txt"
        for path in (received, shared):
            stored_files.write(path, path.name.encode())
        received_copy, shared_copy = (stored_files.path_on_machine(profile, "~", path) for path in (received, shared))
        assert await agent.call("read_file", path=received_copy) == "1|a b.txt"
        await agent.call("write_file", path="drafts/.diary", content="private")
        await (ana := await rig.agent(ANA)).call("write_file", path="note", content="kept")

        assert (await erase_person(rig.services, BEN.id, print)).warnings == []
        agent = await rig.agent(BEN)
        for path in ("drafts/.diary", received_copy):
            with pytest.raises(UserError, match="no such file"):
                await agent.call("read_file", path=path)
        assert await agent.call("read_file", path=shared_copy) == "1|plan.txt"
        assert await ana.call("read_file", path="note") == "1|kept"

    async def test_one_connection_serves_every_command_until_it_is_idle(self, rig):
        rig.configure(terminal={"lifetime_seconds": 0.1})
        agent = await rig.agent()
        busy = await agent.start("cat")
        first, second = await asyncio.gather(*(agent.sh("echo $SSH_CONNECTION") for _ in range(2)))
        assert first == second
        await agent.call("process", action="close", session_id=busy)
        await until(lambda: not list(rig.home.glob("run/ssh-*")))
        assert (await agent.sh("echo $SSH_CONNECTION")).startswith("127.0.0.1")

    async def test_a_host_that_is_down_is_an_error(self, rig):
        rig.configure(terminal={"ssh_port": free_port()})
        agent = await rig.agent()
        with pytest.raises(UserError, match=r"ssh backend is unavailable: .*Connection refused"):
            await agent.sh("true")
        assert [
            passed for passed, _ in await health.check_terminal(rig.services.get(Terminals), agent.execution.profile)
        ] == [False]


class CloudContract(TerminalContract):
    @pytest.fixture
    async def rig(self, tmp_path, cloud):
        async with ToolRig(
            tmp_path, {"terminal": dict(cloud.settings)}, {"MODAL_TOKEN_ID": "ak-1", "MODAL_TOKEN_SECRET": "as-1"}
        ) as rig:
            yield rig

    async def use_twice(self, rig):
        for _ in range(2):
            assert await (await rig.agent()).sh("echo hello") == "hello"
            await rig.restart()


class TestModal(CloudContract):
    @pytest.fixture
    def cloud(self, tmp_path):
        with machines.modal_cloud(tmp_path) as cloud:
            yield cloud

    async def test_the_next_sandbox_starts_from_the_last_ones_snapshot(self, rig, cloud):
        rig.configure(terminal={"modal_image": "debian:12", "container_memory": 512})
        await self.use_twice(rig)
        assert [(each["image"], each["memory"]) for each in cloud.named("create")] == [
            ("debian:12", 512),
            ("im-1", 512),
        ]
        assert [each["image_id"] for each in cloud.named("delete")] == ["im-1"]
        assert [len(cloud.named(name)) for name in ("terminate", "detach", "close")] == [2, 2, 2]

    async def test_a_slow_snapshot_is_waited_for_and_a_failed_one_is_reported_once(self, rig, cloud):
        for seconds in (300, 3000):
            cloud.snapshot_seconds = seconds
            await (await rig.agent()).sh("true")
            await rig.restart()
        with pytest.raises(UserError, match="could not be saved"):
            await (await rig.agent()).sh("true")
        assert await (await rig.agent()).sh("echo back") == "back"
        assert cloud.named("create")[-1]["image"] == "im-1"

    async def test_a_lost_connection_is_named_and_loses_no_files(self, rig, cloud):
        cloud.cuts = 1  # the keepalive's
        with contextlib.suppress(UserError):
            await (await rig.agent()).sh("true")
        await until(lambda: cloud.named("close"))
        assert await (await rig.agent()).sh("echo back") == "back"
        assert cloud.named("create")[1]["image"] == "im-1"
        agent = await rig.agent()
        cloud.cuts = 1
        with pytest.raises(UserError, match="Modal failed: the worker is out of reach"):
            await agent.call("read_file", path="notes")


class TestDaytona(CloudContract):
    @pytest.fixture
    def cloud(self, tmp_path):
        with machines.daytona_cloud(tmp_path) as cloud:
            yield cloud

    @pytest.mark.parametrize(("persistent", "counts"), [(True, [1, 2, 0]), (False, [2, 0, 2])])
    async def test_only_a_persistent_sandbox_is_kept(self, rig, cloud, persistent, counts):
        rig.configure(terminal={"container_persistent": persistent})
        await self.use_twice(rig)
        assert [len(cloud.named(name)) for name in ("create", "stop", "delete")] == counts
        assert len({each["name"] for each in cloud.named("pull")}) == 1

    async def test_a_stream_that_is_cut_is_resumed(self, rig, cloud):
        agent = await rig.agent()
        for _ in ("the keepalive's", "the command's"):
            cloud.cuts = 1
            assert await agent.sh("echo once") == "once"
        assert cloud.named("stop") == []


# A fake `docker`. It has no quota support, and runs the container's commands on the host.
DOCKER = """#!/bin/sh
case $1 in
run) case "$*" in *--storage-opt*) echo 'no quota support' >&2; exit 125;; esac
     echo "$*" | head -n 1 >>"$0.runs"; until [ "$1" = "the-image" ]; do shift; done; shift; exec /bin/sh "$@";;
exec) shift; [ "$1" = -i ] && shift; shift
      for each; do shift; [ "$each" = /workspace ] && each=$0.workspace; set -- "$@" "$each"; done; exec "$@";;
esac
"""


async def test_an_admins_container_has_the_settings_and_a_members_is_bare(tmp_path):
    (program := tmp_path / "docker").write_text(DOCKER)
    program.chmod(0o755)
    settings = {
        "backend": "docker",
        "docker_image": "the-image",
        "docker_network": False,
        "container_cpu": 2,
        "docker_volumes": ["/srv/data:/data:ro"],
        "docker_extra_args": ["--pids-limit=256"],
        "docker_forward_env": ["OPENROUTER_API_KEY"],
        "docker_env": {"STAGE": 1},
        "docker_run_as_host_user": True,
    }
    async with ToolRig(tmp_path, {"terminal": settings}, {"PATH": f"{tmp_path}:{os.defpath}"}) as rig:
        outputs = [await (await rig.agent(who)).sh('echo "$STAGE,$OPENROUTER_API_KEY"') for who in (ANA, ANA, BEN)]
    assert outputs == [f"1,{SECRET}", f"1,{SECRET}", ","]
    admins, bens = (set(line.split()) for line in (tmp_path / "docker.runs").read_text().splitlines())
    user = f"--user={os.getuid()}:{os.getgid()}"
    assert admins & bens >= {"--rm", "--network=none", "--cpus=2", "--memory=5120m", "--pids-limit=256", user}
    for options, caller, others in ((admins, ANA, {"--volume=/srv/data:/data:ro"}), (bens, BEN, set())):
        profile, audience = rig.services.profile, Audience.person(caller.id)
        folders = (*readable_folders(profile, caller, audience), profile.home.path / "skills")
        stored = {f"--volume={folder}:{folder}:ro" for folder in folders}
        workspace = f"--volume={workspace_of(profile, caller, audience)}:/workspace"
        assert {option for option in options if "--volume" in option} == {workspace, *stored, *others}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"backend": "docker"}, "docker or podman is not installed"),
        ({"backend": "docker", "cwd": "../../..", "docker_mount_cwd_to_workspace": True}, "gateway's own files"),
        ({"backend": "singularity"}, "apptainer or singularity is not installed"),
        ({"backend": "ssh"}, "TERMINAL_SSH_HOST"),
        ({"backend": "modal"}, r"install talaria-gateway\[modal\]"),
    ],
)
async def test_an_unavailable_backend_never_falls_back_to_the_host(tmp_path, monkeypatch, settings, cause):
    monkeypatch.setitem(sys.modules, "modal", None)
    monkeypatch.delitem(sys.modules, "core.terminals.backends.modal", raising=False)
    async with ToolRig(tmp_path, {"terminal": settings}, {"PATH": str(tmp_path)}) as rig:
        with pytest.raises(UserError, match=cause):
            await (await rig.agent()).sh(f": > {tmp_path}/ran")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("enforced", [True, False])
async def test_a_containers_network_is_the_proxy_unless_that_is_turned_off(tmp_path, enforced):
    (program := tmp_path / "docker").write_text(DOCKER)
    program.chmod(0o755)
    config = {"terminal": {"backend": "docker", "docker_image": "the-image"}, "proxy": {"enforce_on_docker": enforced}}
    async with ToolRig(tmp_path, config, {"PATH": f"{tmp_path}:{os.defpath}"}) as rig:
        await (await rig.agent()).call("write_file", path="note", content="A command would start the relay here.")
    options = (tmp_path / "docker.runs").read_text()
    assert ("--network=none" in options, ":/run/talaria:ro" in options) == (enforced, enforced)
    assert list(rig.home.glob("run/containers/*")) == []
