import asyncio
import contextlib
import io
import sqlite3
import sys

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from core.chat.connections import Connections
from gateway.cli import execute
from tests.world.gateways import PROJECT
from tests.world.host import free_port
from tests.world.machines import sshd
from tests.world.model import Gate, fail, say
from tests.world.platform import Fault
from tests.world.rig import until
from tests.world.shortcuts import result_of

on_telegram = pytest.mark.platforms("telegram")


async def faults(machine):
    report = await machine.cli("doctor", "--json")
    found = {each["area"]: each["message"] for each in report.json if each["ok"] is False}
    assert report.code == bool(found)
    return {area: text for area, text in found.items() if "Linux" not in text}  # an older kernel is not under test


@pytest.mark.needs("git")
async def test_doctor_finds_nothing_wrong_with_a_sound_home(world, machine):
    world.group()
    world.model.will(say("ready"))
    assert await faults(machine) == {}


@on_telegram
@pytest.mark.needs("git")
async def test_doctor_names_each_fix(world, machine):
    await machine.cli("gateway", "install")
    world.platform.api.privacy_mode = True
    world.model.will(fail(401, "That key is wrong."))
    world.home.chmod(0o755)
    world.configure(terminal={"sandbox": "off"})
    found = await faults(machine)
    fixes = {
        "Telegram": "/setprivacy",
        "Models": "key",
        "Storage": "chmod 700",
        "Service": "enable-linger",
        "Tools": "sandbox",
    }
    assert found.keys() == fixes.keys()
    assert all(fix in found[area] for area, fix in fixes.items()), found

    (world.home / "kanban.db").write_text("This is no database.")
    world.set_env(TELEGRAM_ALLOWED_USERS="5001, @ana")
    found = await faults(machine)
    assert "has @ana, which is no user id" in found["Settings"] and "restore a backup" in found["Storage"]
    assert "talaria.db is sound" in (await machine.cli("doctor")).out

    world.configure_platform(allow_admin_from=[], group_allow_admin_from=[])
    world.set_env(TELEGRAM_ALLOWED_USERS="*")
    assert "Nobody is an admin" in (await faults(machine))["Settings"]

    machine.config.write_text("a: [")
    assert "line" in (await faults(machine))["Settings"]


@on_telegram
@pytest.mark.engines("postgres")
@pytest.mark.needs("git", "landlock")
async def test_doctor_tries_postgresql(world, machine, kanban):
    sound = await machine.cli("doctor")
    assert sound.code == 0 and "✓ postgresql://" in sound.out, sound.out

    world.configure(kanban={"database_url": f"postgresql://talaria:its-password@127.0.0.1:{free_port()}/board"})
    assert "kanban.database_url" in await only_fault(machine)


@on_telegram
@pytest.mark.needs("git", "landlock")
async def test_doctor_tries_mcp_servers(world, machine):
    server = {"command": sys.executable, "args": ["-P", str(PROJECT / "tests/world/mcp_server.py")]}
    world.configure(mcp_servers={"shop": server})
    sound = await machine.cli("doctor")
    assert sound.code == 0 and "✓ MCP server shop" in sound.out, sound.out

    world.configure(mcp_servers={"shop": {"command": "no-such-server"}})
    assert "no program no-such-server" in await only_fault(machine)


@on_telegram
@pytest.mark.needs("ssh", "ssh-keygen", "sshd")
async def test_doctor_tries_a_remote_backend(world, machine, tmp_path):
    (far := tmp_path / "far").mkdir()
    with sshd(far) as backend:
        world.configure(terminal=backend)
        sound = await machine.cli("doctor")
    assert sound.code == 0 and "✓ The ssh backend" in sound.out, sound.out

    assert "ssh" in await only_fault(machine)


async def only_fault(machine):
    """Run `talaria doctor` as a real process, and return the one failed check that it must print."""
    broken = await machine.process("doctor")
    [fault] = (line for line in broken.out.splitlines() if "✗" in line)
    assert (broken.code, broken.err, "its-password" in broken.out) == (1, "", False)
    return fault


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
    await until(lambda: "Not connected to telegram" in world.gateway.log.read_text(), 20)

    reports = [
        await world.cli(*words.split()) for words in ("logs", "status", "gateway status --json", "doctor", "config")
    ]
    assert "Not connected to telegram" in reports[0].out
    texts = [each.out + each.err for each in reports] + [
        path.read_text() for path in world.home.glob("[lr]*/gateway.*")
    ]
    assert not [text for text in (*texts, world.gateway.log.read_text()) if "hunter2" in text or "is-refused" in text]


@on_telegram
@pytest.mark.process
async def test_diagnostics_and_a_held_lock_lose_nothing(world):
    people = [world.member(f"user{number}") for number in range(8)]
    world.model.always(lambda _: say("Done."))
    await world.start()
    with contextlib.closing(sqlite3.connect(world.home / "talaria.db", isolation_level=None, timeout=20)) as other:
        other.execute("BEGIN IMMEDIATE")
        answers = asyncio.gather(*(person.asks("hi") for person in people))
        await until(lambda: len(world.platform.api.unconfirmed) == 8)
        for _ in range(10):
            assert (await world.cli("status")).code == 0
        other.execute("COMMIT")
        while not answers.done():
            assert "talaria.db is sound" in (await world.cli("doctor")).out
        assert [each.text for each in await answers] == ["Done."] * 8
        assert other.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@on_telegram
@pytest.mark.process
@pytest.mark.parametrize("sandbox", ["on", "off"])
async def test_a_file_tool_cannot_make_the_gateway_drop_its_database_locks(world, sandbox):
    world.configure(terminal={"sandbox": sandbox}, approvals={"mode": "off"})
    ana, database = world.admin(), world.home / "talaria.db"
    for path in (database, f"{database}-shm"):
        assert "SQLite format" not in await result_of(ana, "read_file", path=str(path))
    with contextlib.closing(sqlite3.connect(database)) as other:  # the last to close deletes the -wal, if it can lock
        assert other.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert database.with_suffix(".db-wal").exists()
    assert (await ana.asks("still there?")).text == "OK."


async def test_a_command_with_no_log_masks_its_warnings(machine):
    machine.env.write_text("SHOP_API_KEY=hunter2-hunter2\n")
    script = "import logging, gateway.cli as t; t.run(['status']); logging.getLogger().warning('hunter2-hunter2!')"
    assert (await machine.run(sys.executable, "-c", script)).err == "[redacted]!\n"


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


async def test_send_needs_no_gateway_and_no_model(world):
    ops, name = world.group(), world.platform.name
    assert "no home channel" in (await world.cli("send", "--to", name, "hi")).err
    assert (await world.cli("send", "--to", f"{name}:{ops.chat}", "disk *90%* full", "@everyone")).code == 0
    assert [(each.text.replace("\u200b", ""), each.pings) for each in ops.messages] == [
        ("disk *90%* full @everyone", [])
    ]


@on_telegram
@pytest.mark.process
async def test_send_goes_through_a_running_gateway_and_reports_a_refusal(world, machine):
    ops = world.group()
    world.configure_platform(home_channel=ops.chat)
    await world.start()
    assert (await machine.run("sh", "-c", f"echo piped | {sys.executable} -m talaria send --to telegram")).code == 0
    assert ops.texts == ["piped"]
    assert "refused the message" in (await world.cli("send", "--to", "telegram:-404", "hi")).err
    assert (await world.cli("status", "--json")).json["work"]["undeliverable"] == 1


async def test_bash_completes_commands_flags_and_choices(machine):
    script = (await machine.cli("completion", "bash")).out
    for typed, offered in (("gatew", "gateway"), ("-p x gateway install --s", "--system"), ("completion f", "fish")):
        ask = f"COMP_WORDS=(talaria {typed}); COMP_CWORD={len(typed.split())}; _talaria; echo ${{COMPREPLY[@]}}"
        assert (await machine.run("bash", "-c", f"{script}\n{ask}")).out == f"{offered}\n"


@on_telegram
async def test_health_and_metrics(world):
    port = free_port()
    world.configure(monitoring={"port": port}, prices={world.model.config()["default"]: {"input": 1, "output": 2}})
    world.configure(auxiliary={"title_generation": {"enabled": False}}, streaming={"enabled": False})
    ana, gate = world.admin(), Gate()
    world.model.will(say(gate, "Done."))
    world.platform.fail_next("send", Fault.THROTTLED)

    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:

        async def metrics():
            families = text_string_to_metric_families((await client.get("/metrics")).text)
            return {
                (each.name, *sorted(each.labels.values())): each.value for family in families for each in family.samples
            }

        await ana.says("hi")
        await gate.reached()
        assert (await metrics())["talaria_queue_depth", "running"] == 1
        gate.open()
        await ana.sees("Done.")
        await metrics()
        await world.services.db.run("DELETE FROM runs")
        now = await metrics()
        ((tokens, dollars),) = world.rows("SELECT input + output, dollars FROM spending")
        assert sum(count for key, count in now.items() if key[0] == "talaria_tokens_total") == tokens
        assert sum(count for key, count in now.items() if key[0] == "talaria_cost_dollars_total") == dollars > 0
        assert now["talaria_turn_seconds_count", "done"] == now["talaria_throttles_total", "telegram"] == 1

        assert (await client.get("/healthz")).status_code == 200
        world.platform.api.rival = True
        await world.platform.drop_connections()
        await until(lambda: "polling" in world.services.get(Connections).by_platform["telegram"].trouble)
        deaf = await client.get("/healthz")
        assert (deaf.status_code, "polling with this token" in deaf.text) == (503, True)


@on_telegram
@pytest.mark.process
async def test_the_log_is_rotated_and_the_home_is_closed(world):
    world.home.chmod(0o755)
    world.configure(logging={"max_size_mb": 0.00005, "backup_count": 1})
    await world.start()
    await world.stop()
    assert sorted(path.name for path in (world.home / "logs").iterdir()) == ["gateway.log", "gateway.log.1"]
    assert world.home.stat().st_mode & 0o777 == 0o700
