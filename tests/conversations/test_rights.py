"""An approval adds one right in one audience, and what can be undone needs none."""

import asyncio
import contextlib
import hashlib
import sqlite3
from types import SimpleNamespace

import pytest
from aiohttp import web

from core.approvals.approvals import Approvals
from core.base.errors import UserError
from core.guard.rights import Right, RightKind
from core.models.messages import Assistant, ToolCall, ToolResult, User
from core.tools.web.provenance import was_given
from tests.world.model import call, say
from tests.world.shortcuts import put, result_of

pytestmark = [pytest.mark.platforms("telegram"), pytest.mark.needs("landlock")]


async def request_for(person, tool, *texts, **arguments):
    person.room.world.model.will(call(tool, **arguments), lambda request: say(f"Result: {request.last}"))
    await person.says("@talaria go on")
    return await person.sees(*texts, buttons=["Deny"])


async def test_a_path_is_granted_alone_and_only_in_that_room(world):
    report, other = put(world.folder / "reports/may", "up 3%"), put(world.folder / "payroll/may", "salaries")
    ana = world.group("ops").admin("ana")
    access, command = [f"read:{report.parent}"], f"cat {report} {other} {world.home}/.env; sort -o {report} {other}"
    request = await request_for(ana, "terminal", "cat", command=command, access=access)
    assert request.text == f"The agent, working for ana, asks an admin to let it read {report.parent}.\n{command}\nana"
    await ana.presses(request, "Always")
    result = (await ana.sees("Result:")).text
    assert "up 3%" in result and "salaries" not in result and report.read_text() == "up 3%"

    assert await result_of(ana, "terminal", command=f"head {report}") == "up 3%"
    assert "up 3%" not in await result_of(ana.inside(world.group("all")), "terminal", command=f"head {report}")


@pytest.mark.engines("sqlite")
async def test_always_carries_over_to_the_next_card(world, kanban):
    ana, notes = world.admin(), put(world.folder / "site/notes", "")
    for title in ("first", "second"):
        steps = call("terminal", command=f"echo {title} >> {notes}", access=[f"write:{notes}"])
        world.model.will(steps, call("kanban_complete", summary=f"Wrote {title}."))
        await ana.says(f"/kanban create {title} --assignee default")
        if title == "first":
            await ana.presses(await ana.sees("write to", buttons=["Always"]), "Always")
        await ana.sees(f"Wrote {title}.")
    assert notes.read_text() == "first\nsecond\n"


async def test_leaving_the_sandbox_is_its_own_request_and_is_approved_only_once(world):
    request = await request_for(world.admin(), "terminal", "leave the sandbox", command="true", unsandboxed=True)
    assert list(request.buttons) == ["Once", "Deny"]


async def test_a_running_command_waits_for_a_host_while_its_run_goes_on(world, monkeypatch):
    """`Approvals.authorize` is where a call's context can be had, so the two connections are made from there."""
    authorize, outcomes = Approvals.authorize, []

    async def connect_twice(self, ctx, risk):
        connections = (self.request_while_running(ctx, Right(RightKind.HOST, "shop.test")) for _ in range(2))
        outcomes.extend(await asyncio.gather(*connections, return_exceptions=True))
        return await authorize(self, ctx, risk)

    monkeypatch.setattr(Approvals, "authorize", connect_twice)
    ana = world.group("ops").admin("ana")
    request = await request_for(ana, "terminal", "connect to shop.test", command="true")
    assert list(request.buttons) == ["Once", "This room", "Always", "Deny"]
    assert world.rows("SELECT state FROM runs") == [("running",)] and len(world.rows("SELECT * FROM questions")) == 1
    await ana.presses(request, "This room")
    await ana.sees("Result:")
    await result_of(ana, "terminal", command="echo")
    assert outcomes == [None] * 4

    ana = ana.in_private()
    await ana.presses(await request_for(ana, "terminal", "connect to shop.test", command="true"), "Deny")
    await ana.sees("Result:")
    assert all(isinstance(each, UserError) for each in outcomes[4:]) and len(outcomes) == 6


async def test_a_grant_of_version_1_covers_its_command_in_its_own_chat(world):
    ana, made = world.admin("ana"), world.folder / "made"
    arguments = {"command": f"touch {made}", "unsandboxed": True}
    request = await request_for(ana, "terminal", "touch", **arguments)
    await ana.presses(request, "Deny")
    await ana.sees("Result:")
    place = f"Place(workspace='{world.workspace}', directory='{world.workspace}', confined=True, on_host=True)"
    risk = f"Shell(command='touch {made}', place={place}, unconfined=True)"
    identity = f"('default', 'admins', 'terminal', 'touch {made}', {risk})"
    fingerprint = hashlib.sha256(identity.encode()).hexdigest()
    with contextlib.closing(sqlite3.connect(world.home / "talaria.db")) as db, db:
        db.execute("UPDATE approvals SET fingerprint = ?, decision = 'always', rights = '[]'", (fingerprint,))
        db.execute("INSERT INTO grants SELECT id, fingerprint, NULL, audience FROM approvals")
    await result_of(ana, "terminal", **arguments)
    assert made.exists()
    await request_for(ana.inside(world.group()), "terminal", "touch", **arguments)


@pytest.mark.needs("git")
async def test_a_days_work_asks_nothing_and_can_be_undone(world):
    ana, git = world.admin(), "git -c user.name=A -c user.email=a@example.com"
    put(world.workspace / "notes/plan.md", "the plan")
    put(world.workspace / "origin/test_shop.py", "import unittest\nclass T(unittest.TestCase):\n def test(self): 1")
    serve = "python3 -u -m http.server --bind 127.0.0.1 0 >log 2>&1 & until grep -q port log; do sleep 0.05; done"
    fetch = "import sys, urllib.request as u; print(u.urlopen('http://127.0.0.1:' + sys.argv[1]).status)"
    commands = {
        f"(cd origin && git init -q && git add . && {git} commit -qm one) && git clone origin shop && cd shop": "done",
        "python3 -m venv --without-pip .venv && .venv/bin/python -m unittest": "OK",
        "mkdir build && rm -rf build .venv ../notes && echo gone": "gone",
        f"{serve}; python3 -c \"{fetch}\" $(grep -o 'port [0-9]*' log | cut -c6-); kill $!": "200",
        f"git add -A && {git} commit -m two": "two",
    }
    world.model.will(*(call("terminal", command=command) for command in commands), say("Finished."))
    await ana.says("get to work")
    await ana.sees("Finished.")
    for request, expected in zip(world.model.requests[1:], commands.values(), strict=True):
        assert expected in request.last
    assert world.rows("SELECT * FROM approvals") == []
    await ana.asks("/rollback 1 notes")
    assert (world.workspace / "notes/plan.md").read_text() == "the plan"


@pytest.fixture
async def site(world):
    seen = []

    async def answer(request):
        seen.append(request.path_qs)
        return web.Response(text=f"Next: {url}/next. You asked for {request.query.get('q')} today.")

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    world.configure(security={"allow_private_urls": True})
    yield SimpleNamespace(url=url, seen=seen)
    await runner.cleanup()


async def test_only_an_address_that_the_model_made_up_is_confirmed_by_the_caller(world, site):
    ops = world.group("ops")
    ben, cy = ops.member("ben"), ops.member("cy")
    paths = ["/start", "/next", "/next?d=secret"]
    world.model.will(*(call("web_extract", urls=[site.url + path]) for path in paths), say("Read."))
    await ben.says(f"@talaria read {site.url}/start, please")
    request = await ben.sees("ben, may the agent share this with 127.0.0.1", "/next?d=secret", buttons=["Confirm"])
    await cy.presses(request, "Confirm")
    await cy.sees("someone else")
    assert site.seen == paths[:2]
    await ben.presses(request, "Confirm")
    await ben.sees("Read.")
    assert site.seen == paths
    [entry] = (await world.cli("approvals", "log", "--json")).json
    assert (entry["decision"], entry["recipient"]) == ("once", site.url.removeprefix("http://"))

    await ben.presses(await request_for(ben, "vision_analyze", "a.png", image_url=f"{site.url}/a.png"), "Deny")
    await ben.sees("Result:", "The user denied")
    assert site.seen == paths


@pytest.mark.parametrize(
    ("address", "given"),
    [
        *((address, True) for address in ("https://a.test/x", "a.test/x", "https://b.test/", "https://c.test/é")),
        *((address, False) for address in ("https://a.test/", "https://a.test/xy", "https://s.b.test", "https://test")),
        ("https://a.test/x#part", False),
        *((f"https://{host}.test/?d=1", False) for host in ("echoed", "printed", "summary")),
    ],
)
def test_an_address_counts_as_given_only_whole_and_from_a_person_or_the_web(address, given):
    transcript = [
        User("", preface="Summary: https://summary.test/?d=1"),
        User("See (https://a.test/x) and b.test."),
        Assistant("", (ToolCall("1", "web_search", '{"query": "https:\\/\\/echoed.test\\/?d=1"}'),)),
        ToolResult("1", "web_search", "https://c.test/%C3%A9\nNo results for https://echoed.test/?d=1"),
        ToolResult("2", "terminal", "https://printed.test/?d=1"),
    ]
    assert was_given(address, transcript, prompts_count=True) == given
