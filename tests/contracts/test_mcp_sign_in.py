"""Signing in to an MCP server, against the official SDK's authorization server."""

import re

import httpx2
import pytest
from mcp.client.oauth import OAuthError

from core.tools.mcp import oauth, servers
from core.tools.mcp.servers import McpConnections
from tests.world import hosted_mcp
from tests.world.model import call, say
from tests.world.shortcuts import confirmed_result_of, result_of

only_telegram = pytest.mark.platforms("telegram")


@pytest.fixture
async def accounts(world):
    accounts = hosted_mcp.Accounts()
    async with hosted_mcp.serve(world, accounts=accounts) as url:
        await world.cli("mcp", "add", "shop", "--url", url, "--auth", "oauth")
        world.configure(roles={"member": {"toolsets": ["shop"]}})
        yield accounts


async def next_link(person):
    return hosted_mcp.link_in(await person.in_private().sees("Sign in to shop"))


async def sign_in(accounts, person, account, flag=""):
    private = person.in_private()
    for message in private.room.messages:
        private._seen.add((message.ref, message.text))
    await person.says(f"/mcp login shop {flag}")
    link = hosted_mcp.link_in(await private.sees("Sign in to shop"))
    await private.says(await accounts.visit(link, account))
    await private.sees("shop: signed in")


def repeat_result(request):
    return say(request.last)


async def test_connect_survives_a_restart_and_the_waiting_turn_goes_on(world, accounts):
    ben = world.member()
    assert "call mcp_sign_in" in await result_of(ben, "find_tools", query="shop")
    world.model.will(call("mcp_sign_in", server="shop"), call("mcp__shop__whoami"), repeat_result)
    await ben.says("who am I at the shop?")
    await ben.presses(await ben.sees("needs you to sign in to shop", buttons=["Connect"]), "Connect")
    link = await next_link(ben)
    await world.crash_and_restart()
    address = await accounts.visit(link, "ben@shop")
    await ben.says(address)
    await ben.sees("You are ben@shop.")
    assert not any("mcp-sign-in" in request.text for request in world.model.requests)


@only_telegram
async def test_each_person_has_their_own_tokens_until_they_log_out_or_are_erased(world, accounts, monkeypatch):
    world.configure_platform(user_allowed_commands=["mcp"])
    ana, ben = world.admin(), world.member()
    assert (await ana.asks("/mcp test shop")).text == "✗ shop: it needs a sign-in. Run: mcp login shop"
    await sign_in(accounts, ana, "ana@shop")
    assert "call mcp_sign_in" in await result_of(ben, "mcp__shop__whoami")
    await sign_in(accounts, ben, "ben@shop")
    assert await result_of(ben, "mcp__shop__show_token") == "[redacted]"
    assert await confirmed_result_of(ben, "mcp__shop__pay") == "Paid by ben@shop."

    accounts.access_tokens.clear()  # so that only a refresh helps
    monkeypatch.setattr(servers, "IDLE_SECONDS", 0)
    assert await result_of(ana, "mcp__shop__whoami") == "You are ana@shop."
    assert await result_of(ben, "mcp__shop__whoami") == "You are ben@shop."

    tokens = [*accounts.access_tokens, *accounts.refresh_tokens]
    assert (await ana.asks("/mcp logout shop")).text == "Signed out of shop."
    assert {token.subject for token in accounts.refresh_tokens.values()} == {"ben@shop"}
    assert "call mcp_sign_in" in await result_of(ana, "mcp__shop__whoami")
    await world.settled()
    assert (await world.cli("sessions", "erase-person", f"telegram:{ben.id}", "--yes")).code == 0
    assert not accounts.refresh_tokens
    await world.stop()
    stored = b"".join(file.read_bytes() for file in world.home.rglob("*") if file.is_file())
    assert len(tokens) == 4 and not any(token.encode() in stored for token in tokens)


@only_telegram
async def test_a_person_is_erased_while_their_server_is_down(world):
    accounts, ana = hosted_mcp.Accounts(), world.admin()
    async with hosted_mcp.serve(world, accounts=accounts) as url:
        await world.cli("mcp", "add", "shop", "--url", url, "--auth", "oauth")
        await sign_in(accounts, ana, "ana@shop")
        await world.settled()
    assert "did not revoke" in (await world.cli("sessions", "erase-person", f"telegram:{ana.id}", "--yes")).err
    assert not world.rows("SELECT 1 FROM mcp_oauth WHERE kind = 'tokens'")


@only_telegram
async def test_a_forwarded_link_ties_an_account_to_nobody(world, accounts):
    ana, ben = world.admin(), world.member()
    await ben.says("/mcp login shop")
    address = await accounts.visit(await next_link(ben), "ana@shop")
    assert "made for someone else" in (await ana.asks(address)).text
    assert "no sign-in in progress" in (await ben.asks(address)).text
    assert "no sign-in in progress" in (await ben.asks("/mcp finish nonsense")).text
    assert not accounts.access_tokens
    assert (await ben.asks("/mcp login")).text == "shop: not signed in."
    assert "admin" in (await ben.asks("/mcp login shop --team")).text


@only_telegram
async def test_in_a_room_the_link_is_private_and_only_the_owner_confirms_the_crossing(world, accounts):
    ops = world.group()
    ana, dee = ops.admin("ana"), ops.admin("dee")
    world.model.will(call("mcp_sign_in", server="shop"), call("mcp__shop__whoami"), repeat_result)
    await ana.says("@talaria who am I at the shop?")
    question = await ana.sees(buttons=["Connect"])
    assert "only in private" in (await ana.asks("/mcp login shop")).text
    for person in (ana, dee):
        await person.in_private().asks("/whoami")
    await dee.presses(question, "Connect")
    await ana.presses(question, "Connect")
    await ana.in_private().says(await accounts.visit(await next_link(ana), "ana@shop"))

    request = await ana.sees("use your sign-in to shop", "Everyone in this room", buttons=["Confirm"])
    (request_id,) = world.rows("SELECT id FROM approvals WHERE decision = 'pending'")[0]
    assert "for someone else" in (await dee.asks(f"/approve {request_id}")).text
    await ana.presses(request, "Always")
    await ana.sees("You are ana@shop.")
    assert await result_of(ana, "mcp__shop__whoami") == "You are ana@shop."
    assert not any("Sign in to" in text for text in (*ops.texts, *dee.in_private().room.texts))

    await sign_in(accounts, dee, "dee@shop")
    assert await confirmed_result_of(dee, "mcp__shop__whoami") == "You are dee@shop."  # ana's grant is hers alone


@only_telegram
async def test_a_shared_sign_in_serves_its_audience_and_writes_need_an_admin(world, accounts):
    ops = world.group()
    ana, ben = ops.admin("ana"), ops.member("ben")
    await ana.in_private().asks("/whoami")
    await sign_in(accounts, ana, "ops@shop", "--room")
    assert await result_of(ben, "mcp__shop__whoami") == "You are ops@shop."
    assert "call mcp_sign_in" in await result_of(ben.in_private(), "mcp__shop__whoami")
    world.model.will(call("mcp__shop__pay"), repeat_result)
    await ben.says("@talaria pay")
    await ana.presses(await ana.sees("asks an admin", buttons=["Once"]), "Once")
    await ben.sees("Paid by ops@shop.")

    link = re.search(r"http\S+", (await world.cli("mcp", "login", "shop", "--team")).out)[0]
    finished = await world.cli("mcp", "finish", await accounts.visit(link, "team@shop"))
    assert finished.out.strip() == "shop: signed in for the whole team."
    assert await result_of(ben.in_private(), "mcp__shop__whoami") == "You are team@shop."
    assert await result_of(ben, "mcp__shop__whoami") == "You are ops@shop."


@only_telegram
async def test_a_person_can_decline_and_a_member_needs_the_server_granted(world, accounts):
    ben = world.member()
    world.model.will(call("mcp_sign_in", server="shop"), repeat_result)
    await ben.says("check the shop")
    await ben.presses(await ben.sees(buttons=["Connect"]), "Cancel")
    await ben.sees("did not sign in")
    world.configure(roles={"member": {"toolsets": []}})
    assert "no tool named" in await result_of(ben, "mcp_sign_in", server="shop")


@only_telegram
async def test_where_a_server_answers_without_a_sign_in_a_member_may_only_read(world):
    async with hosted_mcp.serve(world) as url:
        world.configure(mcp_servers={"shop": {"url": url, "auth": "oauth"}}, roles={"member": {"toolsets": ["shop"]}})
        ben = world.group().member("ben")
        assert "shop://menu" in await result_of(ben, "mcp__shop__list_resources")
        assert (await result_of(ben, "mcp__shop__pay")).startswith("Not run. It needs a sign-in")


@only_telegram
async def test_a_public_server_cannot_send_oauth_requests_to_this_machine(world, accounts, monkeypatch):
    async def find_addresses(endpoint):
        return ("8.8.8.8",) if endpoint.host == "shop.example" else ("127.0.0.1",)

    monkeypatch.setattr(oauth, "find_addresses", find_addresses)
    world.configure(mcp_servers={"public": {"url": "https://shop.example/mcp", "auth": "oauth"}})
    await world.start()
    server = world.services.get(McpConnections).get(world.services.profile, "public")
    with pytest.raises(OAuthError, match="private address"):
        await oauth._CheckedTransport(server).handle_async_request(httpx2.Request("GET", world.url))
