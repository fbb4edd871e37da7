"""A home that release 0.1.0 wrote opens whole, on either engine or from a backup. `make_home.py` wrote it."""

import contextlib
import itertools
import json
import re
import sqlite3
import subprocess
from pathlib import Path

import pytest

from core.agent.memory import MemoryChange
from core.cron.jobs import Job
from core.delivery.outbox import OutboxMessage
from core.models.advice import Advice
from core.models.messages import Assistant, ToolResult, User
from core.platforms.types import Address
from core.runs.questions import QuestionBody
from core.runs.run import RunSpec
from core.sessions.inbox_event import InboxEvent
from core.sessions.transcript import CallStarted
from core.storage import records
from core.storage.schema import MAIN_SCHEMA
from tests.migration.test_old_databases import open_fixture
from tests.world.boards import finish, on
from tests.world.model import call, say
from tests.world.rig import until

pytestmark = pytest.mark.platforms("telegram")

FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORD_TYPES = {
    "SELECT body FROM advice": Advice,
    "SELECT body FROM entries WHERE kind = 'assistant'": Assistant,
    "SELECT body FROM entries WHERE kind = 'result'": ToolResult,
    "SELECT body FROM entries WHERE kind = 'started'": CallStarted,
    "SELECT body FROM entries WHERE kind = 'user'": User,
    "SELECT body FROM inbox WHERE body IS NOT NULL": InboxEvent,
    "SELECT body FROM jobs": Job,
    "SELECT body FROM questions": QuestionBody,
    "SELECT change FROM held_memories": MemoryChange,
    "SELECT parcel FROM card_posts": OutboxMessage,
    "SELECT parcel FROM outbox": OutboxMessage,
    "SELECT address FROM restarts": Address,
    "SELECT work FROM runs": RunSpec,
}


def unpack_released_home(world, engine_name="sqlite"):
    archive = FIXTURES / f"home-0.1.0-{engine_name}.tar.gz"
    subprocess.run(["tar", "--extract", "--file", archive, "--directory", world.home], check=True)
    # An upgrade leaves the home where it is. This one has moved, and a worker's run names its folder in full.
    with contextlib.closing(sqlite3.connect(world.home / "talaria.db")) as database, database:
        runs = " ".join(work for (work,) in database.execute("SELECT work FROM runs"))
        old_home = re.search(r'"workspace":"([^"]+)/kanban/workspaces/', runs)[1]
        database.execute("UPDATE runs SET work = replace(work, ?, ?)", (old_home, str(world.home)))
    connect_to_simulators(world)


def connect_to_simulators(world):
    """Change nothing in the released home but the addresses of the simulators."""
    world.configure(model=world.model.config())
    world.configure_platform(**world.platform.config())
    world.platform.message_ids = itertools.count(1000)  # the home has seen the lower ones


@pytest.fixture
async def upgraded(world, engine, engine_name):
    """The world on the released home, once for each database engine of the board."""
    unpack_released_home(world, engine_name)
    if engine:
        await engine.empty()
        await engine.restore(world.home / "board.sql")
        world.configure(kanban={"database_url": engine.url})
    return world


@pytest.fixture
async def restored(world):
    """The world on the release's backup of that home."""
    printed = await world.cli("import", "--force", str(FIXTURES / "backup-0.1.0.zip"))
    assert printed.code == 0, printed.err
    connect_to_simulators(world)
    return world


@pytest.mark.engines("sqlite")
async def test_every_stored_record_keeps_all_its_fields(upgraded, tmp_path):
    """A field that was renamed since would be dropped on loading, and so be missing when the record is saved again."""
    with open_fixture(MAIN_SCHEMA, 1, tmp_path) as database:  # it has rows in the tables that the home leaves empty
        for query, record_type in RECORD_TYPES.items():
            stored = [text for (text,) in (*upgraded.rows(query), *database.execute(query))]
            assert stored, query
            for text in stored:
                assert json.loads(records.dump(records.load(record_type, text))) == json.loads(text)


async def check_settings_cards_jobs_grant_and_pairing(world):
    async def output(line):
        printed = await world.cli(*line.split())
        assert printed.code == 0, printed.err
        return printed.out

    assert json.loads(await output("config check --json"))["remarks"] == []
    assert await output("config get moa.presets.deep.aggregator.model") == "scripted\n"
    cards = {card["title"]: card["body"] for card in json.loads(await output("kanban list --json"))}
    assert cards == {"Knead": None, "Bake": None, "Count the flour": "On shelf 2."}
    jobs = await output("cron list")
    assert "oven" in jobs and "stock" in jobs
    assert "restart shop" in await output("approvals grants")
    assert "cy" in await output("pairing list")
    assert len(json.loads(await output("sessions list --json"))) == 7
    assert (world.home / "workspaces/main/attachments/1-1/notes.txt").read_text() == "rye"


async def test_commands_show_all_that_it_holds(upgraded):
    await check_settings_cards_jobs_grant_and_pairing(upgraded)


async def test_commands_show_all_that_its_backup_holds(restored):
    await check_settings_cards_jobs_grant_and_pairing(restored)


async def start_and_see_work_go_on(world):
    """Script the rest of the unfinished work, and check the part that goes on after an upgrade and an import alike."""
    # People get their ids in the order in which they are first named, which must be the release's.
    ana, _, dee, eve = world.admin(), *(world.member(name) for name in ("ben", "dee", "eve"))
    world.model.will(say("DONE"), when=lambda request: "You check" in request.system)
    world.model.will(say("It opens at six."), when="Is the shop open?")
    world.model.will(say("Twelve trays."), when=lambda request: "count the trays" in request.last)
    world.model.will(say("Nine sacks."), when=lambda request: "Count the stock." in request.last)
    world.model.will(call("read_file", path="dough.txt"), finish, when=on("Knead"))
    world.model.will(finish, when=on("Bake"))
    await world.start()

    await dee.sees("The bread is ready.")
    await eve.sees("It opens at six.")
    await ana.sees("Finished Knead.")
    assert "rye" in last_request_about(world, "Knead").last


def last_request_about(world, title):
    return next(filter(on(title), reversed(world.model.requests)))


async def test_its_unfinished_work_continues(upgraded):
    await start_and_see_work_go_on(upgraded)
    ana, ben, cy = upgraded.admin(), upgraded.member(), upgraded.stranger()
    await ben.sees("The goal is met.")
    await ana.sees("Nine sacks.")

    await upgraded.settled()
    waiting = (await ana.asks("/approvals list")).text
    assert "restart oven" in waiting and "restart mixer" in waiting
    await ana.says("/approve all")
    for command in ("restart oven", "restart mixer"):  # each would now run in another folder than was approved
        await ana.presses(await ana.sees(command, buttons=["Once"]), "Once")
    await ana.sees("Finished Bake.")
    assert "supervisorctl: command not found" in last_request_about(upgraded, "Bake").last
    await ana.sees("Twelve trays.")
    [request] = [request for request in upgraded.model.requests if "count the trays" in request.last]
    assert "quince" in request.text and "supervisorctl: command not found" in request.text

    await upgraded.settled()
    assert "Bakes at night." in (await ben.asks("/memory")).text
    assert "Prefers spelt." in (await ben.asks("/memory pending")).text
    assert (await cy.asks("hello again")).text == "OK."


async def test_after_its_backup_is_imported_turns_are_stopped_and_cards_are_worked_again(restored):
    await start_and_see_work_go_on(restored)
    ana = restored.admin()
    await ana.sees("Finished Bake.")

    await restored.settled()
    assert not any("command not found" in request.last for request in restored.model.requests)
    await ana.says("What was the code word?")
    await until(lambda: "code word?" in restored.model.requests[-1].last)
    assert "quince" in restored.model.requests[-1].text
