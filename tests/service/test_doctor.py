"""`talaria doctor`."""

import sys

import pytest

from tests.world.gateways import PROJECT
from tests.world.host import free_port
from tests.world.machines import sshd
from tests.world.model import fail, say
from tests.world.world import World

on_telegram = pytest.mark.platforms("telegram")


async def failed_checks(machine):
    """Run `talaria doctor`, and return the message of each failed check by its area."""
    report = await machine.cli("doctor", "--json")
    found = {each["area"]: each["message"] for each in report.json if each["ok"] is False}
    assert report.code == bool(found)
    return {area: text for area, text in found.items() if "Linux" not in text}  # an older kernel is not under test


async def only_failed_check(machine):
    """Run `talaria doctor` as a real process, and return the one failed check that it must print."""
    broken = await machine.process("doctor")
    [failure] = (line for line in broken.out.splitlines() if "✗" in line)
    assert (broken.code, broken.err, "its-password" in broken.out) == (1, "", False)
    return failure


@pytest.mark.needs("git")
async def test_doctor_finds_nothing_wrong_with_a_healthy_home(world, machine):
    world.group()
    world.model.will(say("ready"))
    assert await failed_checks(machine) == {}


@on_telegram
@pytest.mark.needs("git")
async def test_doctor_names_each_fix(world, machine):
    await machine.cli("gateway", "install")
    world.platform.api.privacy_mode = True
    world.model.will(fail(401, "That key is wrong."))
    world.home.chmod(0o755)
    world.configure(terminal={"sandbox": "off"})
    found = await failed_checks(machine)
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
    found = await failed_checks(machine)
    assert "has @ana, which is no user id" in found["Settings"] and "restore a backup" in found["Storage"]
    machine.environ["DEEPSEEK_API_KEY"] = "only-in-this-shell"
    printed = (await machine.cli("doctor")).out
    assert "talaria.db is sound" in printed and f"Put these in {machine.env}: DEEPSEEK_API_KEY" in printed

    world.configure_platform(allow_admin_from=[], group_allow_admin_from=[])
    world.set_env(TELEGRAM_ALLOWED_USERS="*")
    assert "Nobody is an admin" in (await failed_checks(machine))["Settings"]

    world.set_env(MATRIX_HOMESERVER=world.url, MATRIX_USER_ID="talaria", MATRIX_PASSWORD="")
    assert "off on matrix. Add MATRIX_PASSWORD" in (await machine.cli("doctor")).out

    machine.config.write_text("a: [")
    assert "line" in (await failed_checks(machine))["Settings"]


@on_telegram
@pytest.mark.engines("postgres")
@pytest.mark.needs("git", "landlock")
async def test_doctor_checks_postgresql(world, machine, kanban):
    healthy = await machine.cli("doctor")
    assert healthy.code == 0 and "✓ postgresql://" in healthy.out, healthy.out

    world.configure(kanban={"database_url": f"postgresql://talaria:its-password@127.0.0.1:{free_port()}/board"})
    assert "kanban.database_url" in await only_failed_check(machine)


@on_telegram
@pytest.mark.needs("git", "landlock")
async def test_doctor_checks_mcp_servers(world, machine):
    server = {"command": sys.executable, "args": ["-P", str(PROJECT / "tests/world/mcp_server.py")]}
    world.configure(mcp_servers={"shop": server})
    healthy = await machine.cli("doctor")
    assert healthy.code == 0 and "✓ MCP server shop" in healthy.out, healthy.out

    world.configure(mcp_servers={"shop": {"command": "no-such-server"}})
    assert "no program no-such-server" in await only_failed_check(machine)


@on_telegram
@pytest.mark.needs("ssh", "ssh-keygen", "sshd")
async def test_doctor_checks_a_remote_backend(world, machine, tmp_path):
    (server_folder := tmp_path / "far").mkdir()
    with sshd(server_folder) as backend:
        world.configure(terminal=backend)
        healthy = await machine.cli("doctor")
    assert healthy.code == 0 and "✓ The ssh backend" in healthy.out, healthy.out

    assert "ssh" in await only_failed_check(machine)


@pytest.mark.parametrize("variable", ["DISCORD_BOT_TOKEN", "SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "MATRIX_ACCESS_TOKEN"])
async def test_doctor_names_a_token_that_was_pasted_on_two_lines(tmp_path, variable):
    platform = variable.partition("_")[0].lower()
    async with World(tmp_path, "slack" if platform == "slack" else "discord") as world:
        world.configure(platforms={"matrix": {"base_url": world.url}})
        world.set_env(**{variable: '"pasted-on\ntwo-lines"'})
        assert f"{variable} has a line break" in " ".join((await world.cli("doctor")).out.split())
