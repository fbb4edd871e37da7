"""Secrets reach no model, chat, log or stored file. The test key has no known prefix, so only its value can match."""

import pytest

from tests.world.model import Gate, call, fail, say
from tests.world.rig import until

KEY = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
pytestmark = pytest.mark.platforms("telegram")


@pytest.fixture(autouse=True)
def key(world):
    world.set_env(SHOP_API_KEY=KEY)
    world.workspace.mkdir(parents=True)
    (world.workspace / "notes.txt").write_text(f"the key is {KEY}\n")


def leaks(world, secret=KEY[:13]):
    """Return the places that contain the secret. By default, look for the start of the key."""
    files = [file for file in world.home.rglob("*") if file.is_file() and file.name not in (".env", "notes.txt")]
    places = {str(file): file.read_bytes().decode(errors="replace") for file in files}
    places["model"] = " ".join(str(request.raw) for request in world.model.requests)
    shown = (*world.platform.messages, *world.platform.drafts)
    places["chat"] = " ".join(text for each in shown for text in (each.text, *each.frames, *each.buttons))
    return [name for name, text in places.items() if secret in text]


async def test_child_processes_inherit_no_secret(world):
    inherited = ("CLOUD_TOKEN", "PGPASSWORD", "MYSQL_PWD", "GITHUB_PAT", "OPENROUTER_API_KEY_2")
    world.environ |= dict.fromkeys(inherited, "short")
    world.configure(quick_commands={"env": {"type": "exec", "command": "env"}})
    world.model.will(call("terminal", command="env"), lambda request: say(request.last))
    ana = world.admin()
    await ana.asks("/env")
    await ana.says("show the environment")
    await world.settled()
    for text in (ana.room.texts[0], world.model.requests[-1].last):
        assert "PATH=" in text
        assert not any(name in text for name in (*inherited, "SHOP_API_KEY", "TELEGRAM_BOT_TOKEN", "[redacted]"))


@pytest.mark.parametrize(
    "server",
    [
        {"url": "https://mcp.example.com/?lang=en&tavilyApiKey=31415926535"},
        {"command": "serve", "args": ["--api-key", "31415926535", "--lang", "english-only"]},
        {"command": "serve", "args": ["--access-token=31415926535"]},
        {"command": "serve", "env": {"SMTP_PASS": 31415926535}},
    ],
)
async def test_a_key_is_masked_wherever_it_is_in_an_mcp_servers_settings(world, server):
    world.configure(mcp_servers={"shop": server})
    await world.admin().asks("is 31415926535 english-only?")
    assert "is [redacted] english-only?" in world.model.requests[0].text


@pytest.mark.parametrize(
    "reading", [call("terminal", command="cat notes.txt"), call("read_file", path="notes.txt")], ids=["shell", "file"]
)
async def test_a_key_in_a_tools_result_reaches_nobody(world, reading):
    world.model.will(reading, lambda request: say(f"It says: {request.last}"))
    ana = world.admin()
    await ana.says("read my notes")
    await ana.sees("It says:", "the key is [redacted]")
    await world.settled()
    assert leaks(world) == []


async def test_a_key_that_is_streamed_in_pieces_is_in_no_preview(world):
    gate = Gate()
    world.model.will(say(f"It is {KEY[:20]}", gate, f"{KEY[20:]}, I think.", reasoning=f"Perhaps {KEY}"))
    ana = world.admin()
    await ana.says("guess the key")
    await ana.sees("It is", unfinished=True)
    gate.open()
    await ana.sees("It is [redacted], I think.")
    await world.settled()
    assert leaks(world) == []


@pytest.mark.parametrize(
    "attempt",
    [
        call("write_file", path="copy.txt", content=f"key: {KEY}"),
        call("use_tool", name="write_file", arguments={"path": "copy.txt", "content": KEY}),
        call("send_file", path="notes.txt"),
    ],
    ids=["call", "deferred call", "file"],
)
async def test_a_call_or_file_with_a_key_is_refused_and_not_altered(world, attempt):
    world.model.will(attempt, say("Done."))
    await world.admin().asks("pass the key on")
    await world.settled()
    assert "one of the gateway's secrets" in world.model.requests[-1].last
    assert [file.name for file in world.workspace.iterdir()] == ["notes.txt"]
    assert not any(message.files for message in world.platform.messages)
    assert leaks(world) == []


async def test_a_password_that_is_a_plain_word_changes_no_text_or_file(world):
    world.set_env(POSTGRES_PASSWORD="postgres")
    ben = world.member()
    world.model.will(call("write_file", path="compose.yaml", content="image: postgres:17"), say("Wrote postgres."))
    await ben.says("which postgres image do we use?")
    await ben.sees("Wrote postgres.")
    assert "which postgres image" in world.model.requests[0].last
    assert (ben.workspace / "compose.yaml").read_text() == "image: postgres:17"


async def test_a_key_that_someone_pastes_is_not_kept_or_passed_on(world):
    await world.admin().asks(f"is {KEY} right?")
    await world.settled()
    assert "is [redacted] right?" in world.model.requests[0].text
    assert leaks(world) == []


@pytest.mark.process
async def test_the_log_holds_no_key_and_nothing_that_people_wrote(world):
    world.model.will(fail(401, f"Incorrect key {KEY}"))
    ana = world.admin()
    await ana.asks("my password is tulip-anvil-93")
    await world.stop()
    logs = world.gateway.log.read_text() + (world.home / "logs/gateway.log").read_text()
    assert "Incorrect key [redacted]" in logs and "tulip-anvil" not in logs and KEY not in logs
    assert leaks(world) == []


@pytest.mark.process
async def test_a_rejected_token_is_in_no_log_or_status(world):
    token = f"4242:{KEY.replace('-', '')}"
    world.set_env(TELEGRAM_BOT_TOKEN=token)
    world.state = "up"
    await world.gateway.start()
    await until(lambda: "TELEGRAM_BOT_TOKEN" in world.gateway.log.read_text())
    status = await world.cli("gateway", "status")
    assert token[5:] not in status.out + status.err + world.gateway.log.read_text()
    assert leaks(world, token[5:]) == []


async def test_a_file_that_was_read_masked_is_not_written_back_over_its_secret(world):
    rewrite = {"content": "The key is [redacted]\n"}
    world.model.will(
        call("write_file", path="notes.txt", **rewrite), call("write_file", path="copy.txt", **rewrite), say("Done.")
    )
    await world.admin().says("tidy the notes")
    await until(lambda: len(world.model.requests) == 3)
    assert "Use patch" in world.model.requests[1].last
    assert (world.workspace / "notes.txt").read_text() == f"the key is {KEY}\n"
    assert (world.workspace / "copy.txt").read_text() == rewrite["content"]
