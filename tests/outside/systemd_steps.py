"""The steps that `test_systemd` runs as root inside its guest. They change /etc, so never run them elsewhere."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.world import rig
from tests.world.gateways import PROJECT
from tests.world.model import call, say
from tests.world.world import World

UNIT, UNITS = "talaria.service", Path("/etc/systemd/system")
PYTHONPATH = f"{PROJECT}:{PROJECT}/packaging"
PATIENCE_SECONDS = rig.PATIENCE_SECONDS = 300


async def run(*line, environ=None, code=0):
    ran = await asyncio.to_thread(subprocess.run, line, env=environ, capture_output=True, text=True)
    assert ran.returncode == code, ran
    return ran.stdout.strip()


async def talaria(world, *words):
    return await run(sys.executable, "-m", "talaria", *words, environ=world.environ | {"PYTHONPATH": PYTHONPATH})


async def unit_property(name, unit=UNIT):
    return await run("systemctl", "show", "--value", "-p", name, unit)


async def wait_for_property(name, prefix):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not (await unit_property(name)).startswith(prefix):  # noqa: ASYNC110
            await asyncio.sleep(1)


async def it_installs_and_takes_its_token_from_a_credential(world):
    (token := Path("/root/token")).write_text(world.platform.env()["TELEGRAM_BOT_TOKEN"])
    token.chmod(0o600)
    (UNITS / f"{UNIT}.d/token.conf").write_text(f"[Service]\nLoadCredential=TELEGRAM_BOT_TOKEN:{token}\n")
    (world.home / ".env").write_text("OTHER_API_KEY=a-secret-of-the-gateway\n")
    world.configure(approvals={"mode": "off"}, auxiliary={"title_generation": {"enabled": False}})
    await run("chown", "-R", "ana:ana", world.folder)
    await talaria(world, "gateway", "install", "--system")
    await wait_for_property("StatusText", "telegram: connected as")
    await run("systemd-analyze", "security", "--offline=true", "--threshold=25", UNITS / UNIT)


async def the_agents_shell_works_and_is_confined(world):
    secrets = f"{world.home}/.env /run/credentials/{UNIT}/TELEGRAM_BOT_TOKEN"
    script = (
        f"id -un >note && tr a-z A-Z <note; for f in {secrets}; do head -c1 $f >/dev/null 2>&1 || echo hidden; done"
    )
    world.model.will(call("terminal", command=script), say("Ran it."))
    await world.admin().says("try the shell")
    await world.admin().sees("Ran it.")
    assert "ANA\nhidden\nhidden" in world.model.requests[-1].last, world.model.requests[-1].last


async def a_command_reaches_only_its_own_server_and_the_proxy_and_sees_no_other_program(world):
    seen = []

    async def answer(reader, writer):
        seen.append((await reader.readuntil(b"\r\n\r\n")).split()[1])
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\ndownloaded\n")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.2", 8000):
        world.configure(proxy={"download_hosts": ["127.0.0.2:8000"]})
        await run("systemctl", "reload", UNIT)
        script = """
            cat /proc/$PPID/cmdline 2>/dev/null || echo no-arguments
            curl -s --noproxy '*' 127.0.0.2:8000/direct || echo no-service
            curl -s 127.0.0.2:8000/proxied
            chmod 750 "$TALARIA_HOME" 2>/dev/null || echo no-chmod
            echo served >page; busybox httpd -f -p 8001 &
            until curl -sf localhost:8001/page; do sleep 1; done; kill $!
        """
        world.model.will(call("terminal", command=script, timeout=300), say("Tried it."))
        await world.admin().says("try the network")
        await world.admin().sees("Tried it.")
    result = world.model.requests[-1].last
    assert "no-arguments\nno-service\ndownloaded\nno-chmod\nserved" in result and seen == [b"/proxied"], result


async def a_restart_from_the_chat_comes_back(world):
    await world.admin().says("/restart")
    await world.admin().sees("has restarted")
    assert await unit_property("NRestarts") == "1"


async def the_watchdog_replaces_a_hung_process(world):
    os.kill(int(await unit_property("MainPID")), signal.SIGSTOP)
    await wait_for_property("NRestarts", "2")
    await wait_for_property("StatusText", "telegram: connected as")
    assert "Watchdog timeout" in await run("journalctl", "-u", UNIT)


async def a_bad_file_fails_a_reload_and_is_not_retried(world):
    await run("systemctl", "reload", UNIT)
    good = (config := world.home / "config.yaml").read_text()
    config.write_text("a: [")
    await run("systemctl", "reload", UNIT, code=1)
    assert await unit_property("ActiveState") == "active"
    await run("systemctl", "restart", UNIT, code=1)
    await asyncio.sleep(5)
    assert [await unit_property("ActiveState"), await unit_property("ExecMainStatus")] == ["failed", "78"]
    config.write_text(good)
    await talaria(world, "gateway", "start")


async def a_stop_in_a_long_turn_leaves_no_child(world):
    world.model.will(call("terminal", command="setsid sleep 9999 & echo $! >child; sleep 9999", timeout=600))
    await world.admin().says("wait")
    child = world.workspace / "child"
    await rig.until(lambda: child.exists() and child.read_text())
    assert (process := Path("/proc", child.read_text().strip())).exists()
    await talaria(world, "gateway", "stop")
    assert [await unit_property("ActiveState"), await unit_property("Result"), process.exists()] == [
        "inactive",
        "success",
        False,
    ]


async def the_dispatcher_installs_and_both_uninstall(world):
    await talaria(world, "dispatcher", "install", "--system")
    assert await unit_property("StatusText", "talaria-dispatcher@default.service") == "running"
    await run("systemctl", "reload", "talaria-dispatcher@default.service")
    for host in ("dispatcher", "gateway"):
        await talaria(world, host, "uninstall")
    assert list(UNITS.rglob("talaria*.service")) == []


async def main():
    assert (UNITS / "steps.service").exists(), "This is not the guest."
    (folder := Path("/home/ana")).mkdir(parents=True)
    async with World(folder, process=True) as world:
        world.state = "down"  # systemd starts it
        try:
            for step in (
                it_installs_and_takes_its_token_from_a_credential,
                the_agents_shell_works_and_is_confined,
                a_command_reaches_only_its_own_server_and_the_proxy_and_sees_no_other_program,
                a_restart_from_the_chat_comes_back,
                the_watchdog_replaces_a_hung_process,
                a_bad_file_fails_a_reload_and_is_not_retried,
                a_stop_in_a_long_turn_leaves_no_child,
                the_dispatcher_installs_and_both_uninstall,
            ):
                print(step.__name__)
                await step(world)
        finally:
            print(await run("journalctl", "--no-pager", "-u", "talaria*"))
    print("All steps passed.")


if __name__ == "__main__":
    asyncio.run(main())
