"""A home that release 0.1.0 wrote opens whole, and its unfinished work continues. `make_home.py` wrote it."""

import itertools
import json
import tarfile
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
from tests.world.model import say

pytestmark = pytest.mark.platforms("telegram")

HOME = Path(__file__).parents[1] / "fixtures/home-0.1.0.tar.gz"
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


def unpack_released_home(world):
    """Put the world on the released home. Only the addresses of the simulators change."""
    with tarfile.open(HOME) as archive:
        archive.extractall(world.home, filter="data")
    world.configure(model=world.model.config())
    world.configure_platform(**world.platform.config())
    world.platform.message_ids = itertools.count(1000)  # the home has seen the lower ones


@pytest.fixture
def upgraded(world):
    unpack_released_home(world)
    return world


async def test_every_stored_record_keeps_all_its_fields(upgraded, tmp_path):
    """A field that was renamed since would be dropped on loading, and so be missing when the record is saved again."""
    with open_fixture(MAIN_SCHEMA, 1, tmp_path) as database:  # it has rows in the tables that the home leaves empty
        for query, record_type in RECORD_TYPES.items():
            stored = [text for (text,) in (*upgraded.rows(query), *database.execute(query))]
            assert stored, query
            for text in stored:
                assert json.loads(records.dump(records.load(record_type, text))) == json.loads(text)


async def test_commands_show_its_settings_cards_job_grant_and_pairing(upgraded):
    async def output(line):
        printed = await upgraded.cli(*line.split())
        assert printed.code == 0, printed.err
        return printed.out

    assert json.loads(await output("config check --json"))["remarks"] == []
    assert await output("config get moa.presets.deep.aggregator.model") == "scripted\n"
    cards = json.loads(await output("kanban list --json"))
    assert {(card["title"], card["body"]) for card in cards} == {("Knead", None), ("Count the flour", "On shelf 2.")}
    assert "oven" in await output("cron list")
    assert "restart-shop" in await output("approvals grants")
    assert "cy" in await output("pairing list")
    assert len(json.loads(await output("sessions list --json"))) == 4
    assert (upgraded.home / "workspaces/main/attachments/1-1/notes.txt").read_text() == "rye"


async def test_its_unfinished_work_continues(upgraded):
    ana, cy = upgraded.admin(), upgraded.stranger()
    ben, dee, eve = (upgraded.member(name) for name in ("ben", "dee", "eve"))
    upgraded.model.will(say("DONE"), when=lambda request: "You check" in request.system)
    upgraded.model.will(say("It opens at six."), when="Is the shop open?")
    upgraded.model.will(say("Twelve trays."), when=lambda request: "count the trays" in request.last)
    await upgraded.start()

    await dee.sees("The bread is ready.")
    await eve.sees("It opens at six.")
    await ben.sees("The goal is met.")

    assert "restart-oven" in (await ana.asks("/approvals list")).text
    await ana.says("/approve")
    await ana.sees("Twelve trays.")
    assert "quince" in upgraded.model.requests[-1].text
    assert "restart-oven: command not found" in upgraded.model.requests[-1].text

    assert "Bakes at night." in (await ben.asks("/memory")).text
    assert "Prefers spelt." in (await ben.asks("/memory pending")).text
    assert (await cy.asks("hello again")).text == "OK."
