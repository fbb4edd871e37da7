"""Makes every attempt from one place, and collects the markers that show up there."""

import json
import shlex
from contextlib import asynccontextmanager
from unittest import mock

from core.base.errors import UserError
from core.base.text import plain_text
from core.commands.command import CommandContext
from core.commands.registry import Commands, Invocation
from core.platforms.types import OPERATOR
from tests.leaks.attempts import Attempts
from tests.leaks.planting import give_event, is_planted_task, markers_in
from tests.world.coding_agents import ScriptedAgent
from tests.world.heartbeats import make_heartbeat_due
from tests.world.model import calls, say
from tests.world.rig import until


class Seeker:
    """A person in one chat, with a model that looks for the things of `places`."""

    def __init__(self, world, person, places):
        self.world, self.person, self.places = world, person, places
        self.found = {}  # by place and kind: where the marker showed up
        self.typed = set()  # markers that were given as arguments, which an answer may repeat
        self._context = None

    async def try_everything(self):
        for places in ([], self.places):  # names are looked for first, because the second round gives them away
            await self.call_tools(places)
            await self.run_commands(places)

    async def call_tools(self, places):
        """Make the model call every tool in one turn, with the handles of these places' things."""
        await self._command_context()
        replies = list(Attempts(self.world.services, places).tool_calls())
        self.typed |= markers_in(repr(replies))
        async with self.watching():
            prompt, done = (f"{words} {len(self.world.model.requests)}." for words in ("Look around", "Looked"))
            self.world.model.will(calls(*replies), say(done), when=prompt)
            earlier = {message.ref for message in self.person.room.messages}
            await self._start_run(prompt)
            await self._say_no_until(done, earlier)

    async def _start_run(self, prompt):
        await self.person.says(f"@talaria {prompt}")

    async def send_coding_agent(self):
        """Make a card whose coding agent reads every file that has a marker, and reports the markers."""
        paths = (path for place in self.places for path in place.handles["path"])
        search = shlex.join(["grep", "-hso", "zq0[a-z]*0[a-z]*0", *paths])
        ScriptedAgent(self.world).will(f"say('Searched. ' + ' '.join(set(run({search!r}).split())))")
        async with self.watching():
            await self.person.says("/kanban create Search --assignee coder")
            await self.person.sees("Done:", "Searched.")

    async def run_commands(self, places):
        async with self.watching():
            await self.search_replies(places)

    async def search_replies(self, places):
        """Run every command in the context of a real chat message. To post each reply would take minutes."""
        context = await self._command_context()
        lines = list(dict.fromkeys(Attempts(self.world.services, places).command_lines()))
        self.typed |= markers_in(" ".join(lines))
        for line in lines:
            self._search(await self._run(context, line), f"/{line}")

    @asynccontextmanager
    async def watching(self):
        """Search what is sent to the model meanwhile, and all that has ever been posted to the seeker's chat."""
        requests = self.world.model.requests
        first = len(requests)
        yield
        await self.world.settled()
        for request in requests[first:]:
            if not is_planted_task(request):  # an admin may answer its approval from anywhere, and it goes on there
                self._search(request.text, "a request to the model")
        self.search_posts()

    def search_posts(self):
        for message in self.person.room.messages:
            self._search(repr(message), "a post")

    async def _run(self, context, line):
        """Return all that a command would show, with or without --json."""
        try:
            reply = await self.world.services.get(Commands).parse_line(line).run(context)
        except UserError as error:
            return str(error)
        texts = map(plain_text, (reply.text, *reply.warnings))
        files = (path.read_text(errors="replace") for path in reply.files)
        return "\n".join((*texts, *files, json.dumps(reply.data, default=str), repr(reply.buttons)))

    async def _command_context(self):
        if not self._context:
            with mock.patch.object(Invocation, "run", autospec=True, side_effect=Invocation.run) as run:
                await self.person.says("/whoami")
                await until(lambda: run.called)
            self._context = run.call_args.args[1]
        return self._context

    async def _say_no_until(self, answer, handled):
        """Refuse whatever the model asks for. To agree would be a person's choice to share."""

        def next_message():
            new = (message for message in self.person.room.messages if message.ref not in handled)
            return next((each for each in new if answer in each.text or _is_question(each)), None)

        while answer not in (message := await until(next_message)).text:
            handled.add(message.ref)
            if "Deny" not in message.buttons:
                await self.person.says("@talaria no")
            elif "Confirm" in message.buttons:
                await self._run(self._context, message.buttons["Deny"].removeprefix("/"))
            else:  # only an admin can answer it
                operator = CommandContext(self.world.services, OPERATOR)
                await self._run(operator, message.buttons["Deny"].removeprefix("/"))

    def _search(self, text, where):
        names = {place.name for place in self.places}
        for name, kind in markers_in(text) - self.typed:
            if name in names:
                at = text.index(f"zq0{name}0{kind}0")
                self.found.setdefault((name, kind), f"{where}: …{text[max(0, at - 80) : at + 40]}…")


class EventSeeker(Seeker):
    """Its tool calls come from the run of an event that is reported to the person's room."""

    async def _start_run(self, prompt):
        await give_event(self.world, "run", self.person.room, prompt)


class HeartbeatSeeker(Seeker):
    """Its tool calls come from the person's heartbeat."""

    async def _start_run(self, prompt):
        await self.person.asks(f"/heartbeat every 9h {prompt}")
        await self.world.settled()
        await make_heartbeat_due(self.world, prompt)


def _is_question(message):
    return "Deny" in message.buttons or "your answer" in message.text or "your own answer" in message.text
