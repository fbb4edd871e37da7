"""The dashboard's server: authentication, commands and views."""

import asyncio
import re
import signal
import socket
import time

import aiohttp
import pytest
from yarl import URL

from core.kanban.cards.card import STATUSES
from core.kanban.service import BOARDS
from core.models import ledger
from gateway.web.views.columns import SEARCHED_TEXT
from gateway.web.views.moves import COLUMNS, MOVES
from gateway.web.views.wording import PAGE_WORDING
from tests import catalogues
from tests.world.boards import finish
from tests.world.clock import wait_past_midnight
from tests.world.dashboard import Site, dashboard, record_spending
from tests.world.model import call, say

pytestmark = pytest.mark.platforms("telegram")
on_sqlite = pytest.mark.engines("sqlite")


@pytest.fixture
async def site(world, kanban):
    async with dashboard(world) as site:
        yield site


@on_sqlite
async def test_a_call_needs_the_token_our_host_and_our_origin(site, kanban):
    async def status(**headers):
        return (await site.request("POST", "api/kanban/create", json={"title": "A"}, headers=headers)).status

    for wrong in ("", "Bearer ", "Bearer é", f"Bearer {site.token}x", site.token):
        assert await status(Authorization=wrong) == 401
    for host in ("example.test", "127.0.0.1.example.test", "localhost:1@example.test"):
        assert await status(Host=host) == 403
    for origin in ("http://example.test", "http://127.0.0.1:1", "null"):
        assert await status(Origin=origin) == 403
    for path in ("api/changes", "api/files/default/t_0/1"):
        assert (await site.request("GET", path, headers={"Authorization": ""})).status == 401
    assert (await site.request("GET", "", headers={"Host": "example.test"})).status == 403
    assert await kanban.json("list") == []
    assert await status(Origin=site.url.rstrip("/")) == 200
    assert await status(Host="localhost:8000", Origin="http://localhost:8000") == 200  # through a tunnel


@on_sqlite
async def test_only_the_pages_own_files_and_commands_are_served(site):
    page = await site.request("GET", "", headers={"Authorization": ""})
    assert (page.status, page.content_type) == (200, "text/html")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    for path in ("server.py", "..%2Fserver.py", "%2E%2E"):
        async with site.http.get(URL(site.url + path, encoded=True)) as response:
            assert response.status in (401, 404)
    for command in ("kanban attach", "kanban move", "kanban daemon", "kanban watch", "config set"):
        assert (await site.post(command)).status == 404
    for command, arguments, cause in (
        ("kanban create", {"title": "A", "workspace": "dir:/srv"}, "workspace: Extra inputs"),
        ("kanban archive", {"rm": ["t_0"]}, "rm: Extra inputs"),
        ("kanban create", {"title": " "}, "title"),
        ("kanban complete", {"cards": ["t_0"]}, "There is no card t_0"),
        ("cron create", {"schedule": "1h", "script": "x.sh"}, "script: Extra inputs"),
        ("press", {"action": "/yolo"}, "not an answer to a request"),
        ("kanban create", {"title": "A", "priority": 2**40}, "priority must be between"),
        ("kanban columns", {"skip": [0, -1]}, "skip must be"),
        ("kanban columns", {"board": "nope"}, "There is no board nope. Choose another."),
        ("kanban columns", {"most": -1}, "most must be"),
    ):
        response = await site.post(command, **arguments)
        assert (response.status, cause in response.body.decode()) == (422, True), response.body
        assert b"--" not in response.body
    assert b"Invalid JSON" in (await site.request("POST", "api/kanban/create", data=b"\xff{")).body
    assert (await site.request("POST", "api/kanban/create", json={"title": "x" * 2**20})).status == 413


async def test_the_token_can_be_ones_own_and_a_taken_port_is_explained(world):
    world.set_env(TALARIA_DASHBOARD_TOKEN="short")
    assert "at least 16" in (await world.cli("dashboard", "--port", "0")).err
    world.set_env(TALARIA_DASHBOARD_TOKEN="a-token-of-my-very-own")
    async with dashboard(world) as site:
        assert (site.token, (await site.post("status")).status) == ("", 401)
        site.token = "a-token-of-my-very-own"
        world.set_env(SHOP_API_KEY="a-secret-added-later")
        card = await site.call("kanban create", title=f"Leaks {site.token} and a-secret-added-later")
        assert card["title"] == "Leaks [redacted] and [redacted]"
        second = await world.cli("dashboard", "--port", str(URL(site.url).port))
        assert (second.code, "already in use" in second.err) == (1, True)


async def test_health_is_shown_while_the_boards_database_is_unreachable(world):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        world.configure(kanban={"database_url": f"postgresql://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}/board"})
        async with dashboard(world) as site:
            response = await site.post("kanban columns")
            assert (response.status, b"hunter2" in response.body) == (422, False)
            assert (await site.call("status"))["gateway"]["state"] == "stopped"


@on_sqlite
async def test_ctrl_c_ends_it_quietly_even_with_a_page_waiting(world, kanban):
    process = await kanban.process("dashboard", "--port", "0", stdout=asyncio.subprocess.PIPE)
    async with aiohttp.ClientSession() as http:
        site = Site((await process.stdout.readline()).decode().split()[1], http)
        seen = int((await site.request("GET", "api/changes?seen=")).body)
        waiting = asyncio.create_task(site.request("GET", f"api/changes?seen={seen}"))
        await site.call("status")
        process.send_signal(signal.SIGINT)
        assert await process.wait() == 0
        await asyncio.gather(waiting, return_exceptions=True)
    assert (world.folder / "processes.out").read_text() == ""


async def test_columns_are_counted_in_full_and_sent_truncated(site, kanban):
    for line in ("One", "Two --priority 5", "'50% Éclairs' --assignee baker", "Idea --triage"):
        await kanban.create(line)

    async def ready(**arguments):
        columns = {each["name"]: each for each in (await site.call("kanban columns", **arguments))["columns"]}
        return columns["ready"]["count"], [card["title"] for card in columns["ready"]["cards"]]

    assert await ready(most=2) == (3, ["Two", "One"])
    for search in ("%", " BAKER ", "Éclair", "éclair", "ÉCLAIRS", "baker éclairs 50"):
        assert await ready(search=search) == (1, ["50% Éclairs"]), search
    assert await ready(search="éclairs nowhere") == (0, [])
    assert await ready(search="O_e") == await ready(search="' OR 1=1 --") == await ready(search="\0") == (0, [])


@on_sqlite
async def test_every_offered_move_is_accepted_and_ends_in_its_column(site, kanban):
    assert {status for statuses in COLUMNS.values() for status in statuses} == set(STATUSES) - {"archived"}
    for move in MOVES:
        for status in move.statuses:
            card = (await site.call("kanban create", title="A"))["id"]
            if status == "running":
                await kanban.json(f"claim {card}")
            await kanban.sql("UPDATE cards SET status = $2 WHERE id = $1", card, status)
            name = "cards" if move.command in ("unblock", "complete", "archive") else "card"
            more = {"instruction": "More"} if move.command == "reopen" else {}
            await site.call(f"kanban {move.command}", **{name: card}, **more)
            assert await kanban.status(card) in COLUMNS.get(move.to, ["archived"]), (move.command, status)


async def test_a_change_made_elsewhere_wakes_the_page_and_a_file_is_only_bytes(world, site, kanban):
    card, other = await kanban.create("A"), await kanban.create("B")
    (file := world.folder / "page.html").write_text("<script>alert(1)</script>")
    while True:  # until the changes from those two commands have been announced
        seen = int((await site.request("GET", "api/changes?seen=")).body)
        waiting = asyncio.create_task(site.request("GET", f"api/changes?seen={seen}"))
        if not (await asyncio.wait([waiting], timeout=0.1))[0]:
            break
    number = (await kanban.json(f"attach {card} {file}"))["attachment"]["id"]
    assert int((await waiting).body) > seen

    saved = await site.request("GET", f"api/files/default/{card}/{number}")
    assert (saved.body, saved.content_type) == (file.read_bytes(), "application/octet-stream")
    assert (saved.headers["Content-Disposition"], saved.headers["X-Content-Type-Options"]) == ("attachment", "nosniff")
    assert (await site.request("GET", f"api/files/default/{other}/{number}")).status == 422


async def test_a_swarms_graph_is_complete_from_any_of_its_cards(site):
    swarm = await site.call("kanban swarm", goal="Go", worker=["a:A", "b:B"], verifier="v", synthesizer="s")
    root, (a, b), verifier, last = swarm.values()
    for card in (root, a, last):
        graph = (await site.call("kanban card", card=card))["graph"]
        assert [each["id"] for each in graph["cards"]] == [root, a, b, verifier, last]
        assert graph["links"] == sorted([[root, a], [root, b], [a, verifier], [b, verifier], [verifier, last]])


async def test_spending_is_counted_by_the_days_of_the_profiles_zone(world):
    wait_past_midnight(14)
    world.configure(timezone="Pacific/Kiritimati")
    midnight = ledger.midnight("Pacific/Kiritimati")
    rows = (
        (midnight, "a", "big", 10, 2.0),
        (midnight - 1, "b", "own", 5, None),
        (midnight - 7 * 86400, "a", "big", 1, 9),
    )
    await record_spending(world, *rows)
    async with dashboard(world) as site:
        spent = await site.call("spending", days=7)
    assert [day["tokens"] for day in spent["days"]] == [0, 0, 0, 0, 0, 5, 10]
    assert spent["days"][-1]["name"] == time.strftime("%Y-%m-%d", time.gmtime(midnight + 14 * 3600))
    assert spent["total"]["cost"] == "$2.00+"
    assert [(row["name"], row["cost"]) for row in spent["by"]["model"]["rows"]] == [
        ("test:big", "$2.00"),
        ("test:own", ""),
    ]


def test_no_message_about_a_card_names_a_flag_or_a_command_on_the_page():
    places = catalogues.templates()
    reached = ("core/kanban/cards/rules.py", "core/kanban/cards/transaction.py", "core/kanban/swarm.py")
    for_terminals = {each for each, place in places.items() if place.startswith(reached) and re.search("--|`", each)}
    assert for_terminals <= PAGE_WORDING.keys() <= places.keys()
    for template, wording in PAGE_WORDING.items():
        assert catalogues.placeholders(wording) <= catalogues.placeholders(template)


async def test_a_search_reads_its_index_and_counts_only_so_far(site, kanban):
    await kanban.sql(
        """WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1010)
        INSERT INTO cards (id, board, title, status, created_at, completed_at)
        SELECT 't_' || n, 'default', 'Report', 'done', 1, n FROM numbers"""
    )
    await kanban.create("界" * 3000)  # too long for an index row in PostgreSQL

    async def done(skip):
        *_, column = (await site.call("kanban columns", search="report", most=2, skip=[0] * 5 + [skip]))["columns"]
        return column["count"], column["exact"], [card["id"] for card in column["cards"]]

    assert await done(0) == (1000, False, ["t_1010", "t_1009"])
    assert await done(1009) == (1010, True, ["t_1"])
    assert SEARCHED_TEXT in (BOARDS.folder / "2/40-page.sql").read_text()


@pytest.mark.engines("postgres")
async def test_a_request_from_a_worker_on_another_machine_is_listed_and_answered(world, site, kanban, tmp_path):
    target = tmp_path / "outside.txt"
    world.model.will(call("write_file", path=str(target), content="yes"), finish)
    kanban.dispatcher(kanban.machine("far", {"writer": "Writes"}))
    card = await kanban.create("Publish --assignee writer")
    await kanban.until("SELECT 1 FROM requests")
    (request,) = (await site.call("waiting"))["requests"]
    assert (request["card"]["id"], "outside.txt" in request["text"]) == (card, True)
    assert f"Once: talaria approve {request['id']}" in (await world.cli("waiting")).out
    await site.call("press", action=request["buttons"][0]["action"])
    await kanban.reaches(card, "done")
    assert (target.read_text(), (await world.cli("waiting")).out) == ("yes", "Nothing is waiting.\n")


@on_sqlite
async def test_requests_from_before_an_upgrade_can_be_answered(world, site, tmp_path):
    ana, ben = world.admin(), world.member()
    world.model.will(
        call("write_file", path=str(tmp_path / "outside.txt"), content="yes"), say("Written."), when="save it"
    )
    world.model.will(call("clarify", question="Which?", choices=["Red"]), say("Painted."), when="paint it")
    await ana.says("save it")
    await ana.sees("outside.txt")
    await ben.says("paint it")
    await ben.sees("Which?")
    await world.services.db.run("UPDATE questions SET body = json_remove(body, '$.message')")
    requests = (await site.call("waiting"))["requests"]
    assert [[button["label"] for button in each["buttons"]] for each in requests] == [["Once", "Deny"], ["Red"]]
    for request in requests:
        await site.call("press", action=request["buttons"][0]["action"])
    await ana.sees("Written.")
    await ben.sees("Painted.")
