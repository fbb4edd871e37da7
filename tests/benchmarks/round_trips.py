"""The model calls and the bytes that ten everyday tasks take: `python -m tests.benchmarks.round_trips`.

The model is a script for each task that makes no mistakes and knows only what its requests show. It looks up a tool
whose schema it has not seen, and puts several calls in one answer only if the prompt says that they run in order.
"""

import asyncio
import json
import re
import tempfile
from pathlib import Path

from tests.world.media import document
from tests.world.model import call, calls, say
from tests.world.platform import File
from tests.world.world import World

DONE = "That is done."


class Model:
    """Plays one script, which is a generator that yields replies and gets the next request for each."""

    def __init__(self, script):
        self._steps, self._found = script(self), {}

    def __call__(self, request):
        self.request = request
        return next(self._steps, say(DONE))

    @property
    def offered(self):
        return {tool["function"]["name"]: tool["function"] for tool in self.request.body["tools"]}

    def schema(self, name):
        """Return a tool's schema, at the cost of a call if it has not been shown."""
        if name not in self.offered | self._found:
            listed = self.offered["find_tools"]["description"]
            assert name in listed or f"{name.partition('_')[0]}_*" in listed
            yield call("find_tools", query=name)
            self._found[name] = json.loads(self.request.last.splitlines()[0])
        return (self.offered | self._found)[name]

    def uses(self, tool, /, **arguments):
        """Call a tool, and return its result."""
        yield (yield from self._prepare(tool, arguments))
        return self.request.last

    def uses_in_order(self, *steps):
        """Make calls that must run in this order, and need no result of each other's. Return the last result."""
        replies = []
        for tool, arguments in steps:
            replies.append((yield from self._prepare(tool, arguments)))
        yield from [calls(*replies)] if "run in order" in self.request.system else replies
        return self.request.last

    def _prepare(self, tool, arguments):
        schema = yield from self.schema(tool)
        assert arguments.keys() <= schema["parameters"]["properties"].keys()
        return call(tool, **arguments) if tool in self.offered else call("use_tool", name=tool, arguments=arguments)


async def ask(world, person, text, script, **more):
    """Have the script answer a message, and return the requests that it took."""
    await world.start_unless_stopped()
    await world.settled()
    first = len(world.model.requests)
    world.model.always(Model(script))
    await person.says(text, **more)
    await person.sees(DONE)
    return world.model.requests[first:]


async def reminder(world):
    def script(model):
        job = yield from model.uses("cronjob", action="create", schedule="30m", prompt="Remind Ana to call the bank.")
        assert "next_run_at" in job

    return await ask(world, world.admin(), "Remind me in half an hour to call the bank", script)


async def question_about_a_document(world):
    def script(model):
        if "Either party" not in (text := model.request.last):
            text = yield from model.uses("read_file", path=re.search(r"saved as (\S+\.pdf)", text)[1])
        assert "Either party" in text

    contract = File("contract.pdf", document("contract.pdf"))
    return await ask(world, world.admin(), "What does this say about notice?", script, files=[contract])


async def small_fix_in_a_repository(world):
    def script(model):
        path = (yield from model.uses("search_files", pattern="def total")).partition(":")[0]
        assert "max(prices)" in (yield from model.uses("read_file", path=path))
        fix = {"path": path, "old_string": "max(prices)", "new_string": "sum(prices)"}
        test = {"command": "cd shop && grep -q 'sum(prices)' cart.py && echo passed"}
        assert "passed" in (yield from model.uses_in_order(("patch", fix), ("terminal", test)))

    (world.workspace / "shop").mkdir(parents=True)
    (world.workspace / "shop/cart.py").write_text("def total(prices):\n    return max(prices)\n")
    return await ask(world, world.admin(), "The cart's total is wrong. Fix it, and check the fix", script)


async def catching_up_on_a_room(world):
    def script(model):
        assert "moved to Thursday" in (yield from model.uses("chat_history", since="today"))

    await (room := world.group()).member("ben").says("The release has moved to Thursday")
    return await ask(world, room.admin("ana"), "@talaria what did I miss today?", script)


async def summary_of_a_page(world):
    def script(model):
        assert "rises overnight" in (yield from model.uses("web_extract", urls=[address]))

    world.configure(security={"allow_private_urls": True})
    world.pages["rye"] = f"<html><body><article>{'<p>Rye dough rises overnight in a cool room.</p>' * 20}</article>"
    address = f"{world.url}/pages/rye"
    return await ask(world, world.admin(), f"Sum up {address}", script)


async def fact_to_remember(world):
    def script(model):
        assert "Done" in (yield from model.uses("memory", action="add", target="user", content="Is vegetarian."))

    return await ask(world, world.admin(), "Remember that I am vegetarian", script)


async def earlier_decision(world):
    def script(model):
        assert "Hetzner" in (yield from model.uses("session_search", query="hosting"))

    world.configure(approvals={"destructive_slash_confirm": False})
    await world.admin().asks("For hosting we chose Hetzner")
    await world.admin().asks("/new")
    return await ask(world, world.admin(), "What did we decide about hosting?", script)


async def card_for_the_board(world):
    def script(model):
        if listed := re.search(r"[Pp]rofiles[^:.]*: (\w+)", model.request.system):
            assignee = listed[1]
        else:
            assignee = next(iter(json.loads((yield from model.uses("kanban_list")))["profiles"]))
        card = json.loads((yield from model.uses("kanban_create", title="Renew the certificate", assignee=assignee)))
        assert card["ok"] and "warning" not in card

    world.configure(kanban={"dispatch_in_gateway": False})  # the card's own work is not counted
    return await ask(world, world.admin(), "Put renewing the certificate on the board", script)


async def message_to_another_room(world):
    def script(model):
        target = "#ops"
        if "#NAME" not in (yield from model.schema("send_message"))["description"]:
            target = re.search(r"(\S+): the room ops", (yield from model.uses("list_chats")))[1]
        assert "Delivered" in (yield from model.uses("send_message", target=target, message="The deploy is over."))

    async def confirm(ana):
        await ana.presses(await ana.sees("The deploy is over.", buttons=["Confirm"]), "Confirm")

    await world.group("ops").admin("ana").asks("@talaria hello")
    requests, _ = await asyncio.gather(
        ask(world, world.admin(), "Tell #ops that the deploy is over", script), confirm(world.admin())
    )
    return requests


async def file_to_make_and_send(world):
    def script(model):
        rota = {"path": "rota.csv", "content": "day,name\nMonday,Ana\nTuesday,Ben\n"}
        sent = yield from model.uses_in_order(("write_file", rota), ("send_file", {"path": "rota.csv"}))
        assert "Delivered" in sent

    return await ask(world, world.admin(), "Send me a CSV rota: Ana on Monday, Ben on Tuesday", script)


TASKS = (
    *(reminder, question_about_a_document, small_fix_in_a_repository, catching_up_on_a_room, summary_of_a_page),
    *(fact_to_remember, earlier_decision, card_for_the_board, message_to_another_room, file_to_make_and_send),
)


async def main():
    all_requests = []

    def report(name, requests):
        print(f"{name:28} {len(requests):3} calls {sum(len(request.raw) for request in requests):8,} bytes", flush=True)

    for task in TASKS:
        with tempfile.TemporaryDirectory() as folder:
            async with World(Path(folder)) as world:
                all_requests += (requests := await task(world))
        report(task.__name__.replace("_", " "), requests)
    report("all", all_requests)


if __name__ == "__main__":
    asyncio.run(main())
