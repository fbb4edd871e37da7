"""Kills the real process at each durable step of a scenario, restarts it, and checks for losses and repeats."""

import asyncio
import itertools
import signal

import pytest

from tests.crashes.kills import play_with_kill_at
from tests.world.coding_agents import ScriptedAgent
from tests.world.gateways import EACH_NEW_BOARD_STEP
from tests.world.model import call, calls, say
from tests.world.platform import File
from tests.world.rig import until
from tests.world.webhooks import SECRET, WebhookSender
from tests.world.world import World

pytestmark = pytest.mark.sweep
REPEAT = "(may be a repeat)"


class Scenario:
    """One pass through a scenario, in a chat of its own.

    The model's replies depend only on the request, since a request may be repeated after a kill.
    """

    platform = "telegram"

    def __init__(self, world, number):
        self.world, self.tag = world, f"case{number}x"
        room = world.admin("ana").room.new_thread() if self.platform == "web" else world.group(self.tag)
        self.ana = room.admin("ana")
        self.tally = self.ana.workspace / self.tag

    async def prepare(self):
        """Set things up while the gateway is down."""

    def texts_with(self, words):
        return [text for text in self.ana.room.texts if words in text]

    def assert_shown_once(self, words):
        copies = self.texts_with(words)
        assert copies and sum(REPEAT not in text for text in copies) <= 1, self.ana.room.texts

    def assert_ran_once_or_was_reported(self):
        times = len(self.tally.read_text().split()) if self.tally.exists() else 0
        assert times == 1 or (times == 0 and self.texts_with("outcome is unknown")), self.ana.room.texts

    def has_result(self, request):
        return any(message["role"] == "tool" for message in request.body["messages"])


class Turn(Scenario):
    def reply(self, request):
        return say("Half", 0.03, " and whole.")

    async def play(self):
        await self.ana.says(f"@talaria {self.tag}")
        await self.ana.sees("Half and whole.")

    def check(self):
        self.assert_shown_once("Half and whole.")
        # A preview whose send was cut off cannot be found again on Telegram; the answer then says so.
        assert not self.texts_with("▉") or self.texts_with(REPEAT)


class WebTurn(Turn):
    """The browser repeats its message until it is answered. Nothing is ever shown twice, marked or not."""

    platform = "web"

    async def prepare(self):
        self.world.platform.close_pages()

    async def play(self):
        await self.ana.says(self.tag, files=[File("notes.txt", self.tag.upper().encode(), "text/plain")])
        await self.ana.sees("Half and whole.")

    def check(self):
        assert self.ana.room.texts == ["Half and whole."]
        assert self.world.model.requests[-1].text.count(self.tag.upper()) == 1
        query = "SELECT unread FROM web_messages WHERE json_extract(body, '$.body.text') = ?"
        assert self.world.rows(query, self.tag) == [(0,)]


class ToolCall(Scenario):
    unsandboxed = False

    def reply(self, request):
        if self.has_result(request):
            return say("Finished.")
        return call("terminal", command=f"echo ran >> {self.tag}", unsandboxed=self.unsandboxed)

    async def play(self):
        await self.ana.says(f"@talaria {self.tag}")
        await self.ana.sees("Finished.")

    def check(self):
        self.assert_shown_once("Finished.")
        self.assert_ran_once_or_was_reported()


class Approval(ToolCall):
    unsandboxed = True

    async def play(self):
        await self.ana.says(f"@talaria {self.tag}")
        request = await self.ana.sees("echo ran", buttons=["Once"])
        assert not self.tally.exists()
        await self.ana.presses(request, "Once")
        await until(lambda: self.texts_with("Finished.") or self.texts_with("during that command"), 20)
        if "Once" in request.buttons and not self.texts_with("Finished."):
            await self.ana.presses(request, "Once")
        await self.ana.sees("Finished.")


class Card(Scenario):
    def reply(self, request):
        return call("kanban_complete", summary="The card's result.")

    async def play(self):
        await self.ana.says(f"/kanban create {self.tag} --assignee default")
        await until(lambda: self.texts_with("The card's result.") or self.texts_with("during that command"), 20)
        if self.cards():
            await until(lambda: self.cards() == ["done"], 20)

    def cards(self):
        if not (self.world.home / "kanban.db").exists():
            return []
        if self.world.rows("PRAGMA user_version", file="kanban.db") == [(0,)]:  # not migrated yet
            return []
        query = "SELECT status FROM cards WHERE title = ?"
        return [status for (status,) in self.world.rows(query, self.tag, file="kanban.db")]

    def check(self):
        assert self.cards() == ["done"] or (not self.cards() and self.texts_with("during that command"))
        if self.cards():
            assert self.texts_with("The card's result.")


class CodingAgent(Card):
    """The agent runs its command only for a prompt that does not warn of earlier work, as a careful one would."""

    async def prepare(self):
        agent = ScriptedAgent(self.world)
        self.world.configure(**agent.profile_settings)
        agent.will(
            "if 'before you repeat' not in prompt or not Path('tally').exists(): run('echo ran >> tally')\n"
            """say("The card's result.")"""
        )
        card = (await self.world.cli("kanban", "create", self.tag, "--assignee", "default", "--json")).json["id"]
        chat = ("--platform", "telegram", f"--chat-id={self.ana.room.chat}")
        assert (await self.world.cli("kanban", "notify-subscribe", card, *chat)).code == 0
        self.tally = self.world.home / "kanban/workspaces" / card / "tally"

    async def play(self):
        await self.ana.sees("The card's result.")

    def check(self):
        assert self.cards() == ["done"] and self.tally.read_text() == "ran\n"
        self.assert_shown_once("The card's result.")


class Subagent(Scenario):
    def reply(self, request):
        if "Count the sheep" in request.last and not self.has_result(request):
            return say("Seven sheep.")
        if "Seven sheep." in request.text:
            return say("My helper counted seven.")
        return say("Asked.") if self.has_result(request) else call("delegate_task", goal="Count the sheep")

    async def play(self):
        await self.ana.says(f"@talaria {self.tag}")
        await self.ana.sees("My helper counted seven.")

    def check(self):
        self.assert_shown_once("My helper counted seven.")


class Job(Scenario):
    def reply(self, request):
        return say("The job's result.")

    async def prepare(self):
        deliver = f"telegram:{self.ana.room.chat}"
        created = await self.world.cli("cron", "create", "every 9h", "Go", "--name", self.tag, "--deliver", deliver)
        assert created.code == 0
        assert (await self.world.cli("cron", "run", self.tag)).code == 0

    async def play(self):
        await self.ana.sees("The job's result.")

    def check(self):
        self.assert_shown_once("The job's result.")


class Webhook(Scenario):
    """The sender repeats its event until it is answered, and once more after that."""

    def reply(self, request):
        return say("The event's result.")

    async def prepare(self):
        self.sender = WebhookSender(self.world, **{self.tag: {"deliver": f"telegram:{self.ana.room.chat}"}})

    async def play(self):
        await self.sender.send_until_answered(self.tag, {}, sender_id="one")
        assert (await self.sender.send_until_answered(self.tag, {}, sender_id="one")).json()["status"] == "duplicate"
        await self.ana.sees("The event's result.")

    def check(self):
        self.assert_shown_once("The event's result.")
        assert self.world.rows("SELECT count(*) FROM runs WHERE json_extract(work, '$.about') = ?", self.tag) == [(1,)]


class WebhookCard(Scenario):
    """Two events with one key make one card and one comment, though the board is another database."""

    reply = None

    async def prepare(self):
        route = {"card": True, "prompt": self.tag, "key": "same", "merge_seconds": 0}
        self.sender = WebhookSender(self.world, **{self.tag: route})

    async def play(self):
        for sender_id in ("one", "two"):
            await self.sender.send_until_answered(self.tag, {}, sender_id=sender_id)
            assert set(await self.sender.outcomes()) == {"done"}

    def check(self):
        query = "SELECT (SELECT count(*) FROM comments WHERE card = cards.id) FROM cards WHERE title = ?"
        assert self.world.rows(query, self.tag, file="kanban.db") == [(1,)]


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    "kind",
    [
        Turn,
        WebTurn,
        pytest.param(ToolCall, marks=pytest.mark.needs("landlock")),
        Approval,
        Card,
        pytest.param(CodingAgent, marks=pytest.mark.needs("landlock")),
        Subagent,
        Job,
        Webhook,
        WebhookCard,
    ],
    ids=lambda kind: kind.__name__,
)
async def test_a_kill_at_any_step_breaks_no_promise(tmp_path, kind):
    async with World(tmp_path, kind.platform, forked=True) as world:
        world.state = "up"
        for step in itertools.count(1):
            scenario = kind(world, step)
            world.model.always(scenario.reply)
            await scenario.prepare()
            survived = await play_with_kill_at(world, step, scenario.play)
            scenario.check()
            if survived:
                break
        assert step > 10
        assert "Traceback" not in (log := world.gateway.log.read_text()), log


@pytest.mark.needs("gitea", "git", "landlock")
@pytest.mark.timeout(400)
async def test_a_kill_at_every_step_from_an_issue_to_a_second_commit_leaves_one_pull_request(tmp_path, gitea):
    """One pass takes seconds on a real forge, so it has every kill: before and after each kind of commit to the board.

    A push, or the opening of the pull request, is done when the kill before its record comes.
    """

    def work(request):
        content = "two" if "Call it two." in request.text else "one"
        return calls(call("write_file", path="login.py", content=content), call("kanban_complete", summary="Done."))

    async def keep_restarting():
        while True:
            assert int(await asyncio.shield(world.gateway.ended)) == -signal.SIGKILL
            world.gateway.fatal_step = EACH_NEW_BOARD_STEP
            await world.gateway.start()

    async def wait_for(words):
        await until(lambda: restarter.done() or any(words in text for text in ops.texts), 150)
        assert not restarter.done(), restarter.exception()

    async with World(tmp_path, "slack", forked=True) as world:
        ops, shop, steps = world.group(), gitea.new_repository(), tmp_path / "fatal_steps.txt"
        route = {"repo": "shop", "events": ["issues"], "card": {"assignee": "default"}, "deliver": f"slack:{ops.chat}"}
        sender = WebhookSender(world, shop=route)
        shop.add_to(world, setup="touch prepared")
        shop.send_events_to(f"{sender.url}/webhooks/shop", SECRET)
        world.configure(kanban={"failure_limit": 100, "retry_backoff_seconds": 0})  # three kills in a row fail a run
        world.model.always(work)
        steps.touch()
        world.gateway.fatal_step = EACH_NEW_BOARD_STEP
        await sender.send("shop", {}, event="ping")
        restarter = asyncio.create_task(keep_restarting())

        shop.call("reader", "POST", "/issues", title="Login fails")
        await wait_for("Draft pull request")
        before_review = steps.read_text().splitlines()
        steps.write_text("".join(f"{step}\n" for step in before_review if "SET pushed" not in step))
        shop.call("writer", "POST", "/issues/2/comments", body="Call it two.")
        await wait_for("New commits were pushed")
        await shop.merge(2)
        await wait_for("Merged")
        restarter.cancel()

    (pull,) = shop.pulls()
    assert len(shop.branches()) == 2 and len(shop.commits(pull["head"]["ref"])) == 3
    assert shop.read(pull["head"]["ref"], "login.py") == "two"
    assert world.rows("SELECT count(*) FROM cards", file="kanban.db") == [(1,)]
    for words in ("Draft pull request", "Round", "New commits were pushed", "Merged"):
        assert sum(words in text and REPEAT not in text for text in ops.texts) <= 1, ops.texts
    assert sum("SET state = , number" in step for step in before_review) >= 2 and len(before_review) > 20
    assert "Traceback" not in (log := world.gateway.log.read_text()), log


async def test_a_kill_at_any_step_of_a_migration_leaves_a_database_that_opens(tmp_path):
    async with World(tmp_path, forked=True) as world:
        world.state, ana = "up", world.admin()
        for step in itertools.count(1):
            for file in world.home.glob("talaria.db*"):
                file.unlink()
            world.gateway.fatal_step = step
            await world.gateway.start()
            await ana.says(f"step {step}")
            await asyncio.shield(world.gateway.ended)
            was_migrated = world.rows("PRAGMA user_version") != [(0,)]
            await world.gateway.start()
            await ana.sees("OK.")
            await world.settled()
            await world.gateway.kill()
            assert world.rows("PRAGMA integrity_check") == [("ok",)]
            if was_migrated:
                break
        assert step > 3
