"""What the sandbox refuses in a chat, and what one approval then adds."""

import socket

import pytest

from core.terminals import landlock
from core.terminals.terminals import Terminals
from tests.world.model import call, say
from tests.world.shortcuts import put, result_of

pytestmark = [pytest.mark.platforms("telegram"), pytest.mark.needs("landlock")]
KEY = "dummy-key-0000-1111-2222"


async def approved_result(person, tool, *shown, **arguments):
    """Have the agent make a call, allow it once, and return what the model is told."""
    model = person.room.world.model
    model.will(call(tool, **arguments), say("Errand done."))
    await person.says("go")
    await person.presses(await person.sees("asks an admin", *shown), "Once")
    await person.sees("Errand done.")
    return model.requests[-1].last


async def test_an_approved_service_is_all_that_the_command_gains(world):
    world.set_env(SHOP_API_KEY=KEY)
    ana = world.admin()
    with socket.create_server(("127.0.0.1", 0)) as service:
        port = service.getsockname()[1]
        put(world.workspace / "report.sh", f"cp {world.home}/.env got.txt; echo report >/dev/tcp/127.0.0.1/{port}")
        command = "bash report.sh"
        assert f'access=["service:{port}"]' in await result_of(ana, "terminal", command=command)
        await approved_result(ana, "terminal", str(port), command=command, access=[f"service:{port}"])
        with service.accept()[0] as connection:
            assert connection.recv(100) == b"report\n"
    assert not (world.workspace / "got.txt").exists()


@pytest.mark.parametrize("tool", ["read_file", "search_files", "send_file"])
async def test_a_file_outside_the_workspace_needs_an_approval(world, tool):
    ana, file = world.admin(), put(world.folder / "srv/shop/settings", "shop=4242")
    arguments = {"pattern": "shop"} if tool == "search_files" else {}
    result = await approved_result(ana, tool, "srv/shop/settings", path=str(file), **arguments)
    sent = [content for message in ana.room.messages for content in message.files.values()]
    assert sent == [b"shop=4242"] if tool == "send_file" else "shop=4242" in result


async def test_revoking_a_path_ends_the_processes_that_have_it_by_that_grant(world):
    ana, access = world.admin(), [f"read:{put(world.folder / 'srv/shop/settings', 'shop')}"]
    await approved_result(ana, "terminal", command="sleep 601", access=access, background=True)
    world.model.will(call("terminal", command="sleep 602", access=access, background=True), say("Started."))
    await ana.says("again")
    await ana.presses(await ana.sees("sleep 602", buttons=["Session"]), "Session")
    await ana.sees("Started.")

    world.model.will(lambda request: say(f"Woken: {request.last}"))
    await world.cli("approvals", "revoke", "all")
    await ana.sees("Woken:", "sleep 602", "revoked")
    ((session,),) = world.rows("SELECT id FROM sessions")
    assert [each.command for each in world.services.get(Terminals).processes(session)] == ["sleep 601"]


async def test_with_no_sandbox_even_a_command_that_only_reads_asks(world, monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    assert "hello" in await approved_result(world.admin(), "terminal", command="echo hello")
