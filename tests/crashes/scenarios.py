"""The stories of the crash sweep: one or more for each source of runs."""

from dataclasses import replace

from tests.world.coding_agents import ScriptedAgent
from tests.world.heartbeats import make_heartbeat_due
from tests.world.model import call, say
from tests.world.platform import File
from tests.world.rig import until
from tests.world.shortcuts import put
from tests.world.webhooks import WebhookSender

REPEAT = "(may be a repeat)"
CUT_OFF = "during that command"


class Scenario:
    """One pass through a scenario, in a chat of its own.

    The model's replies depend only on the request, since a request may be repeated after a kill.
    """

    platform, needs = "telegram", ()

    @classmethod
    def set_up(cls, world, github):
        """Change the settings before the first start, and return what all the passes share."""

    def __init__(self, world, number, shared):
        self.world, self.tag, self.shared = world, f"case{number}x", shared
        room = world.admin("ana").room.new_thread() if self.platform == "web" else world.group(self.tag)
        self.ana = room.admin("ana")
        self.tally = self.ana.workspace / self.tag

    async def prepare(self):
        """Do what comes before the steps that are counted."""

    async def wait_for_any(self, *phrases):
        await until(lambda: any(map(self.texts_with, phrases)))

    def count_runs(self, source):
        """Return how many runs of this source have the pass's tag in their prompt."""
        query = "SELECT count(*) FROM runs WHERE work ->> 'source' = ? AND instr(work ->> 'prompt', ?)"
        return self.world.rows(query, source, self.tag)[0][0]

    def texts_with(self, words):
        return [text for text in self.ana.room.texts if words in text]

    def assert_shown_once(self, words):
        copies = self.texts_with(words)
        assert copies and sum(REPEAT not in text for text in copies) <= 1, self.ana.room.texts

    def assert_ran_once_or_was_reported(self):
        times = len(self.tally.read_text().split()) if self.tally.exists() else 0
        assert times == 1 or (times == 0 and self.texts_with("outcome is unknown")), self.ana.room.texts

    def assert_command_ran_once_or_was_reported(self, source, *results):
        if not (runs := self.count_runs(source)):
            self.assert_shown_once(CUT_OFF)
        for words in results if runs else ():
            self.assert_shown_once(words)
        assert runs <= 1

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


class FirstTurn(Turn):
    """Its steps count from the gateway's start."""

    async def prepare(self):
        await self.world.crash(between_sends=False)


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
        assert {request.text.count(self.tag.upper()) for request in self.world.model.requests} - {0} == {1}
        query = "SELECT unread FROM web_messages WHERE json_extract(body, '$.body.text') = ?"
        assert self.world.rows(query, self.tag) == [(0,)]


class ToolCall(Scenario):
    unsandboxed, needs = False, ("landlock",)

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
    unsandboxed, needs = True, ()

    async def play(self):
        await self.ana.says(f"@talaria {self.tag}")
        request = await self.ana.sees("echo ran", buttons=["Once"])
        assert not self.tally.exists()
        await self.ana.presses(request, "Once")
        await self.wait_for_any("Finished.", CUT_OFF)
        if "Once" in request.buttons and not self.texts_with("Finished."):
            await self.ana.presses(request, "Once")
        await self.ana.sees("Finished.")


class BackgroundCommand(Scenario):
    """The session is woken once: by the command's end, or because that was lost."""

    needs = ("landlock",)

    def reply(self, request):
        if "[Your background command" in request.text:
            return say("It has ended.")
        if self.has_result(request):
            return say("Started.")
        return call("terminal", command=f"echo ran >> {self.tag}", background=True)

    async def play(self):
        await self.ana.says(f"@talaria {self.tag}")
        await self.wait_for_any("It has ended.", "outcome is unknown")

    def check(self):
        wakings = self.count_runs("chat") - 1
        assert wakings == 1 or (wakings == 0 and self.texts_with("outcome is unknown"))
        assert not self.tally.exists() or self.tally.read_text() in ("", "ran\n")
        if wakings:
            self.assert_shown_once("It has ended.")


class BackgroundTask(Scenario):
    def reply(self, request):
        return say("The task's result.")

    async def play(self):
        await self.ana.says(f"/background {self.tag}")
        await self.wait_for_any("The task's result.", CUT_OFF)

    def check(self):
        self.assert_command_ran_once_or_was_reported("background", "Started in the", "The task's result.")


class Goal(Scenario):
    def reply(self, request):
        return say("DONE" if "You check" in request.system else "The work's result.")

    async def play(self):
        await self.ana.says(f"/goal {self.tag}")
        await self.wait_for_any("The work's result.", CUT_OFF)

    def check(self):
        self.assert_command_ran_once_or_was_reported("goal", "The work's result.", "The goal is met.")


class Heartbeat(Scenario):
    def reply(self, request):
        return say("The heartbeat's result.")

    async def prepare(self):
        await self.ana.asks(f"/heartbeat every 9h {self.tag}")
        await self.world.settled()

    async def play(self):
        await make_heartbeat_due(self.world, self.tag)
        await self.ana.sees("The heartbeat's result.")

    def check(self):
        self.assert_shown_once("The heartbeat's result.")
        assert self.count_runs("heartbeat") == 1


class Card(Scenario):
    def reply(self, request):
        return call("kanban_complete", summary="The card's result.")

    async def play(self):
        await self.ana.says(f"/kanban create {self.tag} --assignee default")
        await self.wait_for_any("The card's result.", CUT_OFF)
        if self.cards():
            await self.ana.sees("The card's result.")

    def cards(self):
        if not (self.world.home / "kanban.db").exists():
            return []
        if self.world.rows("PRAGMA user_version", file="kanban.db") == [(0,)]:  # not migrated yet
            return []
        query = "SELECT status FROM cards WHERE title = ?"
        return [status for (status,) in self.world.rows(query, self.tag, file="kanban.db")]

    def check(self):
        assert self.cards() in (["done"], [])
        self.assert_shown_once("The card's result." if self.cards() else CUT_OFF)


class CodingAgent(Card):
    """The agent runs its command only for a prompt that does not warn of earlier work, as a careful one would."""

    needs = ("landlock",)

    @classmethod
    def set_up(cls, world, github):
        agent = ScriptedAgent(world)
        world.configure(**agent.profile_settings)
        agent.will(
            "if 'before you repeat' not in prompt or not Path('tally').exists(): run('echo ran >> tally')\n"
            """say("The card's result.")"""
        )

    async def prepare(self):
        card = self.card = (await self.world.cli("kanban", "create", self.tag, "--json")).json["id"]
        chat = ("--platform", "telegram", f"--chat-id={self.ana.room.chat}")
        assert (await self.world.cli("kanban", "notify-subscribe", card, *chat)).code == 0
        self.tally = self.world.home / "kanban/workspaces" / card / "tally"

    async def play(self):
        assert (await self.world.cli("kanban", "assign", self.card, "default")).code == 0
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

    async def play(self):
        assert (await self.world.cli("cron", "run", self.tag)).code == 0
        await self.ana.sees("The job's result.")

    def check(self):
        self.assert_shown_once("The job's result.")


class Webhook(Scenario):
    """The sender repeats its event until it is answered, and once more after that."""

    @classmethod
    def set_up(cls, world, github, **options):
        route = {"prompt": "{tag}", "deliver": "telegram", "deliver_extra": {"chat_id": "{chat}"}}
        return WebhookSender(world, story=route | options)

    def reply(self, request):
        return say("The event's result.")

    async def send(self, name="one"):
        payload = {"tag": self.tag, "chat": self.ana.room.chat}
        response = await self.shared.send_until_answered("story", payload, sender_id=self.tag + name)
        return response.json()

    async def play(self):
        self.event = (await self.send())["id"]
        assert (await self.send())["status"] == "duplicate"
        await self.shared.outcomes()

    @property
    def outcome(self):
        return self.world.rows("SELECT state, detail FROM webhook_events WHERE id = ?", self.event)[0]

    def check(self):
        self.assert_shown_once("The event's result.")
        assert self.count_runs("webhook") == 1


class WebhookPost(Webhook):
    """Its route has a script, and no model."""

    needs = ("landlock",)

    @classmethod
    def set_up(cls, world, github):
        put(world.home / "scripts/count.sh", "cat >> tally; echo counted")
        return super().set_up(world, github, deliver_only=True, script="count.sh", prompt="{tag} {script_output}")

    def check(self):
        times = sum(file.read_text().count(self.tag) for file in self.world.home.rglob("tally"))
        state, detail = self.outcome
        if state == "done":
            assert times == 1
            self.assert_shown_once(f"{self.tag} counted")
        else:
            assert times <= 1 and "outcome is unknown" in detail and not self.ana.room.texts


class WebhookComment(Webhook):
    """Its answer is a comment on a pull request."""

    @classmethod
    def set_up(cls, world, github):
        github.add_to(world)
        pull_request = {"repo": "acme/shop", "pr_number": "7"}
        sender = super().set_up(world, github, deliver="github_comment", deliver_extra=pull_request)
        sender.forge = github
        return sender

    def reply(self, request):
        return say(self.tag)

    def check(self):
        comments = [each for each in self.shared.forge.requests if each.body == {"body": self.tag}]
        state, detail = self.outcome
        assert (len(comments), state) == (1, "done") or (len(comments) <= 1 and "may not have arrived" in detail)
        assert self.count_runs("webhook") == 1


class WebhookCard(Webhook):
    """Two events with one key make one card and one comment, though the board is another database."""

    @classmethod
    def set_up(cls, world, github):
        return WebhookSender(world, story={"card": True, "prompt": "{tag}", "key": "{tag}", "merge_seconds": 0})

    async def play(self):
        for name in ("one", "two"):
            await self.send(name)
            assert set(await self.shared.outcomes()) == {"done"}

    def check(self):
        query = "SELECT (SELECT count(*) FROM comments WHERE card = cards.id) FROM cards WHERE title = ?"
        assert self.world.rows(query, self.tag, file="kanban.db") == [(1,)]


class Alert(Scenario):
    """Another bot posts in a watched room, and the answer goes in a thread under that."""

    platform = "slack"

    def reply(self, request):
        return say("The alert's result.")

    async def prepare(self):
        self.world.configure(webhook={"routes": {"story": {"watch": f"slack:{self.ana.room.chat}"}}})

    async def play(self):
        alert = await self.ana.room.stranger("monitor", bot=True).says(self.tag)
        self.ana = self.ana.inside(replace(self.ana.room, thread=alert))
        await self.ana.sees("The alert's result.")

    def check(self):
        self.assert_shown_once("The alert's result.")
        assert self.count_runs("webhook") == 1


SCENARIOS = (
    *(FirstTurn, WebTurn, ToolCall, Approval, BackgroundCommand, BackgroundTask, Goal, Subagent, Job, Heartbeat),
    *(Card, CodingAgent, Webhook, WebhookPost, WebhookComment, WebhookCard, Alert),
)
