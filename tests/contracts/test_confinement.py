"""A confined command's network, metadata, terminals and resources, on files and listeners made here."""

import asyncio
import contextlib
import json
import os
import select
import shlex
import socket
import struct
import subprocess
import sys
import tempfile
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path
from types import SimpleNamespace

import pytest

from core.base.errors import UserError
from core.guard.rights import Right, RightKind
from core.terminals import allowlist, child_processes
from core.terminals.confinement.mounts import can_mount
from core.terminals.confinement.process_trees import ProcessTrees
from core.terminals.confinement.sockets import Sockets
from core.terminals.machine import PROXY_PORT
from core.terminals.sandbox import Sandbox
from core.terminals.shell_process import ShellProcess
from core.terminals.terminals import Terminals
from tests.world.restricted_host import ORDINARY_USER, STOP
from tests.world.rig import until
from tests.world.tool_rig import ANA, BEN, Sleepers, ToolRig

pytestmark = pytest.mark.needs("landlock")

PROBE = Path(__file__).with_name("confinement_probe.py").read_text()
SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 0))
open("port", "w").write(str(server.getsockname()[1]))
while True:
    with server.accept()[0] as client:
        client.send(b"hello")
"""
START_SERVER = f"python3 -c {shlex.quote(SERVER)} >/dev/null 2>&1 & until [ -s port ]; do sleep 0.02; done; cat port"


def wait_for(file):
    return f"until [ -e {file} ]; do sleep 0.02; done"


def fetch(port):
    return f"head -c 5 </dev/tcp/127.0.0.1/{port}"


@pytest.fixture
async def rig(tmp_path):
    async with ToolRig(tmp_path) as rig:
        yield rig


@pytest.fixture
def folder():
    """A folder outside /tmp, which an ordinary user can reach."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        yield Path(name)


@pytest.fixture
def service():
    """A TCP and a UDP listener on one port, standing for the machine's own services."""
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(tcp.getsockname())
        yield SimpleNamespace(port=tcp.getsockname()[1], was_reached=lambda: any(select.select([tcp, udp], [], [], 0)))


def give_to(restrictions, *paths):
    """Make the restricted user the owner of these paths, so that only the sandbox protects them."""
    if "user" in restrictions and os.geteuid() == 0:
        for path in paths:
            os.chown(path, ORDINARY_USER, ORDINARY_USER)


def run_restricted(folder, restrictions, *commands):
    give_to(restrictions, folder)
    argv = [sys.executable, "-m", "tests.world.restricted_host", str(folder), *restrictions.split()]
    done = subprocess.run(argv, input=json.dumps(commands), capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


@pytest.mark.parametrize("restrictions", ["", "container", "user", "user container ubuntu"])
def test_the_boundary_holds_on_each_kind_of_host(folder, service, restrictions):
    (outside := folder / "outside").write_text("private")
    sleepers, (controller, follower), memory = Sleepers(), os.openpty(), SharedMemory(create=True, size=1)
    with contextlib.ExitStack() as cleanup:
        for close in (memory.unlink, memory.close, lambda: os.close(controller), lambda: os.close(follower)):
            cleanup.callback(close)
        give_to(restrictions, outside, os.ttyname(follower), f"/dev/shm/{memory.name}")
        before = outside.stat()
        arguments = f"{service.port} {outside} {os.ttyname(follower)} {memory.name} $(cat port) {os.getpid()}"
        call_server = fetch("$(cat port)")
        _, probed, _, _, after_stop = run_restricted(
            folder,
            restrictions,
            START_SERVER,
            f"python3 -c {shlex.quote(PROBE)} {arguments}",
            f"(env -i setsid sh -c 'touch hidden; exec {sleepers}' >/dev/null 2>&1 &); {wait_for('hidden')}",
            STOP,
            f"while {call_server} >/dev/null 2>&1; do sleep 0.02; done; {call_server}",
        )
    assert json.loads(probed.partition("\n")[0]) == [
        *("own server", "own server, registered first", "own server, bound first", "reuse a free port"),
        *("own file", "own terminal", "own shared memory", "own processes", "watch own folder"),
    ]
    assert f'access=["service:{service.port}"]' in probed and 'access=["write:PATH"]' in probed
    assert not service.was_reached()
    assert outside.stat().st_ctime_ns == before.st_ctime_ns
    assert "Connection refused" in after_stop and sleepers.count() == 0


def test_the_gateway_adopts_orphans_where_yama_needs_it_and_collects_them(folder):
    adopted, _ = run_restricted(
        folder,
        "user ubuntu",
        f'(setsid sh -c "{wait_for("go")}" & echo $! >pid); grep -c "PPid:.$PPID$" /proc/$(cat pid)/status',
        "touch go; while [ -e /proc/$(cat pid) ]; do sleep 0.05; done",
    )
    assert adopted == "1"


async def test_the_watchdog_finds_a_process_that_left_its_group_and_environment(rig, monkeypatch):
    sleepers, children = Sleepers(), rig.services.get(Terminals).children
    await (await rig.agent()).sh(f"(env -i setsid {sleepers} >/dev/null 2>&1 &)")
    await sleepers.wait_for_count(1)
    with monkeypatch.context() as patch:  # a gateway that is killed gets no chance to do this itself
        patch.setattr(ProcessTrees, "close", lambda self: None)
        await children.close()
    await sleepers.wait_for_count(0)


def test_a_host_that_allows_no_supervisor_gives_commands_no_network(folder, service):
    worked, refused = run_restricted(folder, "user supervised", "touch a; chmod +x a; ls", fetch(service.port))
    assert worked == "a"
    assert "Permission denied" in refused and "unsandboxed=true" in refused
    assert not service.was_reached()


@pytest.mark.skipif(os.geteuid() != 0, reason="the limit counts all of a user's processes, so it needs an unused user")
def test_a_command_cannot_take_the_gateways_last_process_slots(folder):
    fill = "import os, time\nfor _ in range(100):\n    if not os.fork(): time.sleep(60); os._exit(0)"
    filled, _, afterwards = run_restricted(
        folder, "user 80-processes", f"python3 -c {shlex.quote(fill)}", STOP, "echo still here"
    )
    assert "Resource temporarily unavailable" in filled
    assert afterwards == "still here"


async def test_a_server_is_open_to_its_own_audience_only(rig):
    port = await (await rig.agent(ANA)).sh(START_SERVER)
    assert await (await rig.agent(ANA)).sh(fetch(port)) == "hello"
    assert f'access=["service:{port}"]' in await (await rig.agent(BEN)).sh(fetch(port))


async def test_a_local_service_opens_once_it_is_granted(rig, service):
    agent, command = await rig.agent(), f"echo hi >/dev/tcp/127.0.0.1/{service.port}"
    await agent.sh(command, rights=frozenset({Right(RightKind.SERVICE, str(service.port + 1))}))
    assert not service.was_reached()
    assert await agent.sh(command, rights=frozenset({Right(RightKind.SERVICE, str(service.port))})) == "[exit 0]"
    assert service.was_reached()


async def test_the_open_network_setting_frees_only_admins(rig, service):
    rig.configure(terminal={"open_network": True})
    for caller in (BEN, ANA):
        await (await rig.agent(caller)).sh(f"echo hi >/dev/tcp/127.0.0.1/{service.port}")
        assert service.was_reached() == caller.is_admin


def test_another_hosts_address_is_refused_before_any_socket_is_used():
    address = struct.pack("H", socket.AF_INET) + struct.pack("!H4s8x", 22, socket.inet_aton("192.0.2.1"))
    call, refusals = SimpleNamespace(read=lambda index, size: address, integer=lambda index: len(address)), []
    sandbox = Sandbox(None, 1, 1, ports=frozenset({22}))
    with pytest.raises(PermissionError):
        Sockets(sandbox, None, refusals.append, lambda inode: True).connect(call)
    assert "192.0.2.1 port 22" in refusals[0]


async def test_a_piped_process_is_confined_reaches_the_proxy_and_ends_with_its_block(rig, tmp_path):
    terminals, sleepers = rig.services.get(Terminals), Sleepers()
    (work := tmp_path / "work").mkdir()

    def greet(connection):
        with connection:
            connection.send(b"proxy")

    script = f"setsid {sleepers} & read name; echo hello $name; cat {rig.home}/.env; {fetch(PROXY_PORT)}; echo; wait"
    run = terminals.confined_host_runner(rig.services.profile, ANA, work)
    async with terminals.open_process(run, "bash", "-c", script, on_connection=greet) as process:
        process.write(b"ana\n")
        assert [await process.stdout.readline() for _ in range(2)] == [b"hello ana\n", b"proxy\n"]
        await sleepers.wait_for_count(1)
        assert "Permission denied" in process.stderr.text()
    await sleepers.wait_for_count(0)


async def test_a_piped_process_waits_while_its_output_is_unread(rig, tmp_path, monkeypatch):
    monkeypatch.setattr("core.terminals.piped_process.MAX_LINE_BYTES", 1000)
    terminals = rig.services.get(Terminals)
    run = terminals.confined_host_runner(rig.services.profile, ANA, tmp_path / "work")
    async with terminals.open_process(run, "head", "-c", "3000000", "/dev/zero") as process:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(process.wait(), 0.2)
        assert len(await process.stdout.read()) == 3_000_000
        assert await process.wait() == 0


@pytest.mark.parametrize(
    ("setting", "limit", "command"),
    [
        ("max_processes", 10, "for n in $(seq 20); do {sleepers} & done; wait"),
        (
            "max_memory_mb",
            60,
            "for n in 1 2 3; do {sleepers} | python3 -c 'x = \"x\" * 2**25; input()' & done; wait",
        ),
    ],
)
async def test_a_command_over_a_limit_is_killed_and_told_why(rig, setting, limit, command):
    rig.configure(terminal={setting: limit})
    sleepers = Sleepers()
    assert f"raise terminal.{setting}" in await (await rig.agent()).sh(command.format(sleepers=sleepers))
    await sleepers.wait_for_count(0)


async def test_the_command_that_fills_the_disk_is_killed_and_later_ones_can_only_delete(rig, monkeypatch):
    agent, sleepers, big, statvfs = await rig.agent(), Sleepers(), rig.workspace / "big", os.statvfs

    def disk_with_510_mb_free(path):
        """The file counts sixteen times, so that the command can go on for long without writing much."""
        free = (510 * 2**20 - 16 * (big.stat().st_size if big.exists() else 0)) // 4096
        return os.statvfs_result((4096, 4096, 2**30, free, free, *statvfs(path)[5:]))

    monkeypatch.setattr(os, "statvfs", disk_with_510_mb_free)
    await agent.start(str(sleepers))
    await sleepers.wait_for_count(1)
    assert "not supported" in await agent.sh("fallocate -l 20M big")
    fill = "for n in $(seq 3000); do head -c 64K /dev/zero >>big; sleep 0.01; done"
    assert "killed for filling the disk" in await agent.sh(fill)
    with pytest.raises(UserError, match="The disk is nearly full"):
        await agent.call("write_file", path="more", content="text")
    assert "Permission denied" in await agent.sh("echo more >>big; rm big")
    assert await agent.sh("echo more >big; cat big") == "more"
    assert sleepers.count() == 1


async def test_endless_output_is_read_slowly_after_a_burst(rig, monkeypatch):
    monkeypatch.setattr(child_processes, "BURST_BYTES", 100_000)
    monkeypatch.setattr(child_processes, "STEADY_BYTES_PER_SECOND", 10)
    wait = ShellProcess.wait

    async def wait_after_the_burst(process, seconds):
        await until(lambda: len(process.output.text()) > 90_000)
        await wait(process, seconds)

    monkeypatch.setattr(ShellProcess, "wait", wait_after_the_burst)
    output = await (await rig.agent()).sh("yes | head -c 1000000", timeout=1)
    assert "stopped after 1 s" in output and 90_000 < len(output) < 200_000


async def test_stopping_needs_no_new_process_or_thread(rig, monkeypatch):
    agent, sleepers = await rig.agent(), Sleepers()
    await agent.start(f"env -i setsid {sleepers}")
    await sleepers.wait_for_count(1)
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", None)
        patch.setattr(child_processes, "threading", None)
        await rig.services.get(Terminals).stop(agent.execution.session.id)
    await sleepers.wait_for_count(0)


async def test_nothing_of_a_finished_command_stays_open(rig):
    """An open ruleset would keep the disk space of deleted files in use."""

    def sandbox_descriptors():
        found = []
        for entry in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(OSError):
                found.append(str(entry.readlink()))
        return sum("landlock" in name or "seccomp" in name for name in found)

    before = sandbox_descriptors()
    await (await rig.agent()).sh("true")
    await until(lambda: sandbox_descriptors() <= before)


@pytest.mark.skipif(not can_mount(), reason="this user cannot make a mount namespace")
async def test_each_workspace_has_its_own_tmp(folder, tmp_path):
    name = f"/tmp/talaria-test-{os.getpid()}"
    async with ToolRig(folder) as rig:
        ana, ben = await rig.agent(ANA), await rig.agent(BEN)
        assert await ana.sh(f"echo hi >{name}; chmod 600 {name}; ls /tmp") == Path(name).name
        assert await ana.call("read_file", path=name) == "1|hi"
        assert await ben.sh(f"ls /tmp; ls -d {tmp_path} /proc/{os.getpid()} 2>/dev/null") == "[exit 2]"
    assert not Path(name).exists()


def test_system_files_that_are_closed_to_others_are_private(tmp_path):
    for name, mode in (("open", 0o755), ("open/closed", 0o750)):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(mode)
    for name, mode in (("hosts", 0o644), ("open/key", 0o640)):
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    assert set(allowlist.private_entries(str(tmp_path))) == {f"{tmp_path}/open/closed", f"{tmp_path}/open/key"}
