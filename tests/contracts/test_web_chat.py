"""The web chat's server: signing in, who sees what, and what is kept. Telegram is on beside it."""

import asyncio
import json
import shutil
import socket
import time
from types import SimpleNamespace

import pytest

from core.maintenance import housekeeping
from core.platforms.incoming import Quote
from core.sessions import upload_limits, web_sign_ins
from tests.world.model import Gate, call, say
from tests.world.platform import File
from tests.world.rig import until
from tests.world.shortcuts import prompt_for
from tests.world.web_page import Visitor

pytestmark = pytest.mark.platforms("telegram")


def stored_bytes(world):
    return (
        b"".join(path.read_bytes() for path in world.home.glob("web-files/*"))
        + repr(
            [world.rows(f"SELECT * FROM {table}") for table in ("web_messages", "web_sign_ins", "outbox", "inbox")]
        ).encode()
    )


# Signing in


async def test_a_link_works_once_survives_a_preview_and_is_stored_only_as_a_hash(world, web_page):
    link = await web_page.link_for(ben := world.member())
    code = link.partition("#link=")[2]
    assert (await web_page.request("GET", link.removeprefix(web_page.url))).status == 200
    checked = await web_page.request("POST", "api/sign-in/check", json={"code": code})
    assert await checked.json() == {"id": f"telegram:{ben.id}", "name": "ben"}
    assert (await web_page.request("GET", "api/me", code)).status == 401

    used, again = sorted(await asyncio.gather(web_page.redeem(link), web_page.redeem(link)), key=lambda r: r.status)
    assert (used.status, again.status) == (200, 410)
    visitor = Visitor(web_page, (await used.json())["token"])
    me = {"id": f"telegram:{ben.id}", "name": "ben", "admin": False, "chat": True, "commands": None}
    assert await visitor.get("me") == me
    assert (await web_page.redeem(f"#link={visitor.token}")).status == 410
    await world.settled()
    assert not any(secret.encode() in stored_bytes(world) for secret in (code, visitor.token))
    assert code not in Quote("1", "talaria", f"Open {link}").text


async def test_links_and_sign_ins_expire(world, web_page, monkeypatch):
    link, visitor = await web_page.link_for(), await web_page.sign_in()
    now = time.time()
    monkeypatch.setattr(web_sign_ins, "time", SimpleNamespace(time=lambda: now))
    now += 16 * 60
    assert ((await web_page.redeem(link)).status, (await visitor.request("GET", "me")).status) == (410, 200)
    now += 30 * 86400
    assert (await visitor.request("GET", "me")).status == 401
    await world.services.db.write(lambda tx: housekeeping.delete_old_rows(tx, now))
    assert world.rows("SELECT * FROM web_sign_ins") == []


async def test_a_link_is_given_only_in_private_to_its_own_person(world, web_page):
    ana = world.admin()
    assert "private chat" in (await world.group().admin("ana").asks("/web")).text
    assert "Only the terminal" in (await ana.asks(f"/web link telegram:{world.member().id}")).text
    assert "may not use the bot" in (await world.cli("web", "link", "web:nobody")).err
    await until(lambda: world.gateway.printed)
    assert world.rows("SELECT person FROM web_sign_ins") == [("console:operator",)]  # printed at the start
    visitor = await web_page.sign_in(ana)
    async with visitor.watching() as chat:
        await visitor.says("/web")
        await chat.shows("You are signed in here.")


async def test_someone_with_no_chat_account_is_admitted_from_the_terminal(world, web_page):
    await web_page.wait_until_served()
    await world.cli("people", "set", "web:dee", "role", "member")
    used = await web_page.redeem((await world.cli("web", "link", "web:dee", "--json")).json["url"])
    me = await Visitor(web_page, (await used.json())["token"]).get("me")
    assert (me["id"], me["admin"]) == ("web:dee", False)


async def test_beside_another_platform_the_page_is_off_unless_it_is_asked_for(world):
    assert "The web page is off." in (await world.admin().asks("/web")).text
    assert list(world.services.adapters) == ["telegram"]


@pytest.mark.parametrize("how", ["sign-out", "/web sign-out", "blocked", "unlisted", "erased"])
async def test_an_open_stream_ends_with_its_sign_in(world, web_page, how):
    visitor = await web_page.sign_in(ben := world.member())
    person = f"telegram:{ben.id}"
    endings = {
        "sign-out": lambda: visitor.request("POST", "sign-out"),
        "/web sign-out": lambda: ben.asks(how),
        "blocked": lambda: world.cli("people", "set", person, "role", "blocked"),
        "unlisted": lambda: asyncio.to_thread(world.configure_platform, allow_from=["1"]),
        "erased": lambda: world.cli("sessions", "erase-person", person, "--yes"),
    }
    async with visitor.watching() as chat:
        poll = asyncio.create_task(visitor.request("GET", "changes?wait=30"))
        await endings[how]()
        await until(chat.reading.done)
        assert (await poll).status == 401
    world.configure_platform(allow_from=[ben.id])
    await world.cli("people", "unset", person, "role")
    assert (await visitor.says("back again")).status == 401


async def test_only_a_known_host_and_origin_are_served(world, web_page):
    world.configure(platforms={"web": {"public_url": "https://Team.example:443/talaria"}})
    visitor = await web_page.sign_in()

    async def status(**headers):
        return (await visitor.request("GET", "me", headers=headers)).status

    assert await status(Host="team.example", Origin="https://team.example") == 200
    assert await status(Origin="https://team.example") == await status(Origin=web_page.url.rstrip("/")) == 200
    assert await status(Host="team.example.org") == await status(Origin="null") == 403
    assert await status(Host="team.example", Origin="http://team.example") == 403
    assert await status(Origin="http://127.0.0.1:1") == 403
    assert (await web_page.link_for()).startswith("https://Team.example:443/talaria/#link=")


async def test_a_busy_port_is_named_and_taken_once_it_is_free(world, web_page, caplog):
    with socket.create_server(("127.0.0.1", web_page.port)):
        assert (await world.admin().asks("hello")).text == "OK."
        await until(lambda: f"port {web_page.port}: Address already in use" in caplog.text)
        assert "platforms.web.port" in caplog.text and world.gateway.printed == []
    await web_page.wait_until_served()
    await until(lambda: world.gateway.printed)
    assert "#link=" not in caplog.text


async def test_a_service_prints_no_link(world, web_page):
    world.environ["TALARIA_DETACHED"] = "1"
    await web_page.sign_in(world.admin())
    assert world.gateway.printed == []


# Being oneself


async def test_a_person_has_the_role_budget_tools_and_commands_of_their_own_platform(world, web_page):
    world.configure(platform_toolsets={"telegram": ["todo", "clarify"]})
    world.configure_platform(user_allowed_commands=["web", "usage"])
    visitor = await web_page.sign_in(ben := world.member())
    in_telegram = await prompt_for(ben)
    async with visitor.watching() as chat:
        await visitor.says("hello")
        await chat.shows("OK.")
        assert world.model.requests[-1].tools == in_telegram.tools
        await visitor.says("/title Mine")
        await chat.shows("Only an admin")
    assert world.rows("SELECT DISTINCT person FROM spending") == [(f"telegram:{ben.id}",)]
    assert world.rows("SELECT DISTINCT audience FROM sessions") == [(f"person:telegram:{ben.id}",)]
    offered = {command["name"] for command in await visitor.get("chat/commands")}
    assert offered >= {"usage", "web sign-out"} and not offered & {"title", "kanban create", "people"}


async def test_a_member_reaches_nobody_elses_session_message_or_file(world, web_page):
    ana, ben = await web_page.sign_in(world.admin()), await web_page.sign_in(world.member())
    async with ana.watching() as hers, ben.watching() as his:
        await ana.says("The merger is on.", key="same", files=[File("terms.txt", b"ten million")])
        await ben.says("Lunch?", key="same")
        await asyncio.gather(hers.shows("OK."), his.shows("OK."))
        (file,) = (await hers.shows("merger"))["files"]
        assert (await ana.request("GET", f"chat/files/{file['ref']}")).body == b"ten million"
        assert (await ben.request("GET", f"chat/files/{file['ref']}")).status == 404
        assert "No session of yours" in await ben.presses(f"/resume {hers.view['session']}", thread="other")
    async with ben.watching(session=hers.view["session"]) as stolen:
        assert (stolen.view["session"], stolen.messages) == (None, {})
    assert his.texts == ["Lunch?", "OK."] and "merger" not in json.dumps(his.events + stolen.events)


async def test_a_session_from_telegram_is_listed_read_and_continued(world, web_page):
    visitor = await web_page.sign_in(ben := world.member())
    world.model.will(say("It is **Oslo**."))
    await ben.asks("Where is the offsite?")
    await world.group().member("ben").asks("@talaria said in a room")
    async with visitor.watching() as chat:
        (session,) = chat.sessions
    assert (session["title"], session["platform"]) == ("Where is the offsite?", "telegram")
    async with visitor.watching(session=session["id"]) as chat:
        assert (chat.view["thread"], chat.texts) == (None, ["Where is the offsite?", "It is Oslo."])
        assert await visitor.presses(f"/resume {session['id']}") == ""
        await visitor.says("And when?")
        await chat.shows("OK.")
        assert chat.view["thread"] == "main" and "Oslo" in world.model.requests[-1].text
    await world.settled()
    async with visitor.watching() as chat:
        assert [text[:7] for text in chat.texts] == ["Where i", "It is O", "Resumed", "And whe", "OK."]


async def test_an_admins_notices_stay_on_their_platform_and_the_operator_gets_them_here(world, web_page):
    ana, ben = world.admin(), world.member()
    hers, operator = await web_page.sign_in(ana), await web_page.sign_in()
    for visitor in (hers, operator):
        await visitor.says("hello")
    await until(lambda: len(world.model.requests) == 2)
    world.configure(roles={"member": {"toolsets": ["terminal"]}}, approvals={"mode": "manual"})
    world.model.will(call("terminal", command="echo asked", unsandboxed=True), when="run it")
    async with operator.watching(thread="") as notices:
        await ben.says("run it")
        await ana.sees("echo asked", buttons=["Deny"])
        assert (await notices.shows("echo asked"))["buttons"]


# What is kept


async def test_a_repeated_message_is_stored_and_answered_once(world, web_page):
    visitor = await web_page.sign_in()
    answers = await asyncio.gather(*(visitor.says("once", key="k") for _ in range(3)))
    await world.restart()
    await web_page.wait_until_served()
    answers.append(await visitor.says("once", key="k"))
    assert len({answer.body for answer in answers}) == 1
    await world.settled()
    async with visitor.watching() as chat:
        assert chat.texts == ["once", "OK."]


async def test_two_chats_run_at_once_and_each_is_stopped_alone(world, web_page):
    visitor, gate = await web_page.sign_in(), Gate()
    world.model.always(lambda request: say("Half", gate, " and whole."))
    async with visitor.watching(thread="a") as first, visitor.watching(thread="b") as second:
        await visitor.says("one", thread="a")
        await visitor.says("two", thread="b")
        await asyncio.gather(first.shows("Half"), second.shows("Half"))
        assert first.view["busy"]
        await visitor.presses("/stop", thread="a")
        await first.shows("Stopped.")
        gate.open()
        await second.shows("Half and whole.")
        await until(lambda: first.texts == ["one", "Stopped."] and not first.view["busy"])


@pytest.mark.parametrize("what", ["session", "person"])
async def test_erasing_takes_the_messages_and_their_files(world, web_page, what):
    visitor = await web_page.sign_in(ben := world.member())
    world.model.will(
        call("write_file", path="a.txt", content="zebra out"), call("send_file", path="a.txt"), say("zebra")
    )
    async with visitor.watching() as chat:
        await visitor.says("zebra in", files=[File("b.txt", b"zebra file")])
        await until(lambda: "zebra" in chat.texts)
        await world.settled()
        assert len(list(world.home.glob("web-files/*"))) == 2
        words = ("delete", chat.view["session"]) if what == "session" else ("erase-person", f"telegram:{ben.id}")
        assert (await world.cli("sessions", *words, "--yes")).code == 0
        await until(lambda: chat.reading.done() or not chat.messages)
    assert b"zebra" not in stored_bytes(world)


async def test_housekeeping_deletes_only_the_files_that_no_message_has(world, web_page):
    visitor = await web_page.sign_in()
    await visitor.says("", files=[File("kept.txt", b"kept")])
    (world.home / "web-files" / "stray-0").write_text("stray")
    await housekeeping.delete_stray_web_files(world.services, time.time() + 2 * 86400)
    assert [path.read_text() for path in world.home.glob("web-files/*")] == ["kept"]


async def test_the_terminal_posts_to_the_chat_while_the_gateway_is_down(world, web_page):
    visitor = await web_page.sign_in()
    await world.stop()
    assert (await world.cli("send", "--to", "web:console.operator", "Backup done.")).code == 0
    assert "nobody has signed in" in (await world.cli("send", "--to", "web:typo", "Lost.")).err
    await world.start()
    await web_page.wait_until_served()
    async with visitor.watching(thread="") as chat:
        assert chat.texts == [chat.sessions[0]["title"]] == ["Backup done."]


async def test_a_backup_has_the_messages_and_files_and_no_sign_in(world, web_page):
    visitor = await web_page.sign_in()
    await visitor.says("keep this", files=[File("kept.txt", b"kept")])
    await world.settled()
    assert (await world.cli("backup", "--output", str(archive := world.folder / "backup.zip"))).code == 0
    await world.stop()
    shutil.rmtree(world.home)
    assert (await world.cli("import", str(archive))).code == 0
    await world.start()
    restored = await web_page.sign_in()
    assert (await visitor.request("GET", "me")).status == 401
    async with restored.watching() as chat:
        (file,) = (await chat.shows("keep this"))["files"]
    assert (await restored.request("GET", f"chat/files/{file['ref']}")).body == b"kept"


async def test_one_person_can_keep_only_so_many_streams_open(world, web_page, monkeypatch):
    monkeypatch.setattr("adapters.web.adapter.MAX_OPEN_PAGES", 1)
    visitor, other = await web_page.sign_in(), await web_page.sign_in(world.member())
    async with visitor.watching(), other.watching():
        assert (await visitor.request("GET", "chat/events")).status == 503


async def test_earlier_messages_come_on_request(world, web_page):
    visitor = await web_page.sign_in()
    await visitor.says("first")
    await world.settled()
    async with visitor.watching(thread="main", count=1) as last, visitor.watching() as whole:
        assert (last.texts, last.view["earlier"]) == (["OK."], True)
        assert (whole.texts, whole.view["earlier"]) == (["first", "OK."], False)


async def test_a_bad_message_is_refused_with_its_cause_and_nothing_is_stored(world, web_page):
    visitor = await web_page.sign_in()
    multipart = {"Content-Type": "multipart/form-data; boundary=b"}
    refusals = {
        "is empty": visitor.says(" "),
        "too long": visitor.says("x" * 2**20),
        "thread:": visitor.says("hi", thread="a|b"),
        "10 files": visitor.says("hi", files=[File("a", b"a")] * 11),
        "20 MB in all": visitor.says("hi", files=[File("a", b"a" * 11 * 2**20)] * 2),
        "multipart form": visitor.request("POST", "chat/messages", json={}),
        "well-formed": visitor.request("POST", "chat/messages", data=b"--b\r\nbroken", headers=multipart),
        "action:": visitor.request("POST", "chat/presses", json={"key": "k", "thread": "", "action": "/" * 65}),
    }
    for cause, request in refusals.items():
        response = await request
        assert (response.status, cause in response.body.decode()) == (422, True), (cause, response.body)
    assert world.rows("SELECT * FROM web_messages") == []


async def test_uploads_cannot_fill_the_disk(world, web_page, monkeypatch):
    world.configure(message_limits={"megabytes_per_day": 1})
    monkeypatch.setattr(upload_limits, "time", SimpleNamespace(time=lambda: 0))
    ben, film = await web_page.sign_in(world.member()), File("film.bin", b"\0" * 600_000)
    with monkeypatch.context() as full:
        full.setattr(upload_limits, "bytes_above_reserve", lambda *_: 1000)
        refused = await ben.says("keep this", files=[film])
    assert (refused.status, b"disk is nearly full" in refused.body) == (422, True)
    async with ben.watching() as chat:
        assert (await ben.says("keep this", files=[film])).status == 200  # the refused one did not count
        await chat.shows("OK.")  # nor does the agent's copy
    for refused in (await ben.says("/help", files=[film]), await ben.says("x" * 600_000)):
        assert (refused.status, b"1 MB in a day" in refused.body) == (422, True)
    assert len(list(world.home.glob("web-files/*"))) == 1


async def test_a_member_cannot_set_up_a_model_and_nobody_can_replace_one(world, web_page):
    choice = {"base_url": f"{world.url}/model/v1", "model": "other"}
    admin, member = await web_page.sign_in(), await web_page.sign_in(world.member())
    assert await (await admin.request("POST", "first-run", json=choice)).json() == {"saved": False}
    world.configure(model={"provider": "openrouter", "base_url": "", "api_key": ""})
    assert await member.get("first-run") == {"needed": True}
    assert b"Only an admin" in (await member.request("POST", "first-run", json=choice)).body
    assert world.model.requests == []
