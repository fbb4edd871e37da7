"""The log files, and `talaria logs`."""

import asyncio
import io
import sys

import pytest

from gateway.cli import execute
from tests.world.model import say
from tests.world.rig import until

on_telegram = pytest.mark.platforms("telegram")


@on_telegram
@pytest.mark.process
async def test_no_token_or_message_reaches_a_log_or_a_report(world):
    world.configure(logging={"level": "debug"})
    world.model.always(lambda _: say("Noted."))
    await world.admin().asks("my password is hunter2-hunter2")
    await world.stop()
    world.set_env(TELEGRAM_BOT_TOKEN="4242:a-token-that-is-refused")
    world.configure_platform(base_url=f"{world.url}/nothing-here/bot")  # so that errors quote the address
    await world.gateway.start()
    world.state = "up"
    await until(lambda: "Not connected to telegram" in world.gateway.log.read_text())

    reports = [
        await world.cli(*words.split()) for words in ("logs", "status", "gateway status --json", "doctor", "config")
    ]
    assert "Not connected to telegram" in reports[0].out
    texts = [each.out + each.err for each in reports] + [
        path.read_text() for path in world.home.glob("[lr]*/gateway.*")
    ]
    assert not [text for text in (*texts, world.gateway.log.read_text()) if "hunter2" in text or "is-refused" in text]


async def test_a_command_with_no_log_masks_its_warnings(machine):
    machine.env.write_text("SHOP_API_KEY=hunter2-hunter2\n")
    script = "import logging, gateway.cli as t; t.run(['status']); logging.getLogger().warning('hunter2-hunter2!')"
    assert (await machine.run(sys.executable, "-c", script)).err == "[redacted]!\n"


async def test_the_log_file_can_be_a_link_to_a_pipe(machine):
    (log := machine.home / "logs/gateway.log").parent.mkdir()
    log.symlink_to("/dev/stdout")
    script = """
import logging, os
from pathlib import Path
from core.base.home import Home
from gateway.service import logs
from gateway.wiring import Wiring
logs.start(Wiring(Home(Path(os.environ["TALARIA_HOME"])), os.environ), "gateway", to_stderr=False)
logging.warning("through the pipe")
"""
    printed = await machine.run(sys.executable, "-c", script)
    assert printed.err == "" and "through the pipe" in printed.out


async def test_logs_are_filtered_and_followed_through_a_rotation(machine):
    (log := machine.home / "logs/gateway.log").parent.mkdir()
    log.write_text("d t INFO one\nd t ERROR two\n  its traceback\nd t INFO three\n")
    assert (await machine.cli("logs", "--level", "warning")).out == "d t ERROR two\n  its traceback\n"

    out = io.StringIO()
    following = asyncio.create_task(execute(["logs", "-f", "-n", "1"], machine.environ, out, out))
    await until(out.getvalue)
    with log.open("a") as file:
        file.write("d t INFO four\n")
    log.rename(log.with_suffix(".log.1"))
    log.write_text("d t INFO five\n")
    await until(lambda: "five" in out.getvalue())
    following.cancel()
    await asyncio.wait([following])
    assert (
        out.getvalue() == (await machine.cli("logs", "-n", "3")).out == "d t INFO three\nd t INFO four\nd t INFO five\n"
    )


@on_telegram
@pytest.mark.process
async def test_the_log_is_rotated_and_the_home_is_made_private(world):
    world.home.chmod(0o755)
    world.configure(logging={"max_size_mb": 0.00005, "backup_count": 1})
    await world.start()
    await world.stop()
    assert sorted(path.name for path in (world.home / "logs").iterdir()) == ["gateway.log", "gateway.log.1"]
    assert world.home.stat().st_mode & 0o777 == 0o700
