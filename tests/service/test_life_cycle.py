"""The gateway as a real process. The tests stand in for systemd, and receive its `sd_notify` messages."""

import asyncio
import os
import signal
import socket

import pytest

from core.base.home import Home
from gateway.service import instance
from tests.world.model import Gate, say
from tests.world.rig import until

pytestmark = [pytest.mark.process, pytest.mark.platforms("telegram")]


class FakeSystemd(asyncio.DatagramProtocol):
    def __init__(self):
        self.received = []

    def datagram_received(self, data, _):
        self.received += data.decode().splitlines()

    async def receives(self, prefix):
        await until(lambda: any(line.startswith(prefix) for line in self.received))


@pytest.fixture
async def systemd(world):
    name = f"talaria-test-{os.urandom(8).hex()}"
    loop = asyncio.get_running_loop()
    transport, fake = await loop.create_datagram_endpoint(FakeSystemd, local_addr=f"\0{name}", family=socket.AF_UNIX)
    world.environ |= {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "100000"}
    yield fake
    transport.close()


async def test_it_reports_to_systemd_and_drains_on_sigterm(world, systemd):
    ana, gate = world.admin(), Gate()
    world.model.will(say("Half", gate, " and whole."))
    await ana.says("take your time")
    await gate.reached()
    await systemd.receives("STATUS=telegram: connected as")
    assert systemd.received[0] == "READY=1"

    assert (await world.cli("gateway", "reload")).code == 0
    await until(lambda: "RELOADING=1" in systemd.received and systemd.received.count("READY=1") == 2)
    await until(lambda: systemd.received.count("WATCHDOG=1") > 3)

    world.gateway.process.terminate()
    await systemd.receives("STOPPING=1")
    assert (await world.cli("gateway", "status", "--json")).json["state"] == "stopping"
    gate.open()
    await ana.sees("Half and whole.")
    assert await world.gateway.process.wait() == 0
    assert (await world.cli("gateway", "status")).code == 1


async def test_under_systemd_a_restart_is_an_exit_code_and_is_reported_once(world, systemd):
    ops = world.group()
    ana = ops.admin("ana")
    assert "Only an admin" in (await world.member().asks("/restart")).text
    await ana.says("/gateway restart")
    assert await world.gateway.process.wait() == 75

    await world.crash_and_restart()
    await world.platform.redeliver()
    await ana.sees("has restarted")
    await world.settled()
    assert ops.texts == ["Restarting…", "The gateway has restarted."]
    assert world.rows("SELECT * FROM restarts") == []


async def test_without_systemd_it_restarts_itself_unless_it_could_not_come_back(world):
    ana = world.admin()
    await world.start()
    before = instance.find(Home(world.home), "gateway")
    world.configure(logging={"level": "loud"})
    await ana.says("/restart")
    await ana.sees("logging.level")
    assert (await world.cli("gateway", "restart")).code == (await world.cli("gateway", "reload")).code == 78

    world.configure(logging={"level": "info"})
    await world.cli("profile", "create", "other")
    await world.cli("profile", "use", "other")
    await ana.says("/restart")
    await ana.sees("has restarted")
    after = instance.find(Home(world.home), "gateway")
    assert after.pid == before.pid
    assert after.started_at > before.started_at


async def test_in_the_background_it_starts_once_survives_a_kill_and_stops(world, machine):
    started = (await machine.process("gateway", "start", "--daemon", "--json")).json
    assert started["healthy"]
    assert (await machine.cli("gateway", "start", "--json")).json["pid"] == started["pid"]
    second = await machine.process("gateway", "run")
    assert (second.code, second.err) == (1, f"A gateway is already running here, as process {started['pid']}.\n")

    os.kill(started["pid"], signal.SIGKILL)
    await until(lambda: not instance.find(Home(world.home), "gateway"))
    assert (await machine.cli("gateway", "list")).out == "default: The gateway is not running.\n"
    again = (await machine.process("gateway", "restart", "--json")).json
    restarted = (await machine.cli("gateway", "restart", "--json")).json
    assert restarted["healthy"]
    assert restarted["started_at"] > again["started_at"]

    replacement = asyncio.create_task(machine.process("gateway", "run", "--replace"))
    await until(lambda: (now := instance.find(Home(world.home), "gateway")) and now.pid != again["pid"])
    assert (await machine.cli("gateway", "stop")).out == "Stopped the gateway.\n"
    assert (await replacement).code == 0


async def test_a_bad_file_stops_the_start_with_the_code_that_is_not_retried(machine):
    machine.config.write_text("model:\n  default: a\n provider: b\n")
    for result in (await machine.process("gateway", "run"), await machine.cli("gateway", "start")):
        assert result.code == 78
        assert f"{machine.config}, line 3" in result.err


async def test_status_shows_a_disconnected_bot_and_its_recovery(world, systemd):
    world.platform.api.rival = True
    await world.gateway.start()
    world.state = "up"
    await systemd.receives("STATUS=telegram: another program")
    status = await world.cli("gateway", "status")
    assert "is polling with this token" in status.out
    assert not (await world.cli("gateway", "status", "--json")).json["healthy"]

    world.platform.api.rival = False
    await systemd.receives("STATUS=telegram: connected")
    assert (await world.cli("gateway", "status", "--json")).json["healthy"]
