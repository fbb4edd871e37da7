"""Shortcuts to make the scripted model call a tool, to see what it was sent, and to write and search files."""

import asyncio

from tests.world.model import call, say


async def prompt_for(person, text="hi"):
    """Send a message, and return the first model request that it causes."""
    requests = person.room.world.model.requests
    before = len(requests)
    await person.asks(f"@talaria {text}")
    return requests[before]


async def result_of(person, tool, /, **arguments):
    """Make the model call a tool, and return the result that it gets."""
    model = person.room.world.model
    model.will(call(tool, **arguments), say(done := f"Errand {len(model.requests)} done."))
    await person.says("@talaria run the errand")
    await person.sees(done)
    return model.requests[-1].last


async def confirmed_result_of(person, tool, /, **arguments):
    """Like `result_of`, for a call that the person is asked to confirm."""
    result, _ = await asyncio.gather(result_of(person, tool, **arguments), _confirm(person))
    return result


async def _confirm(person):
    await person.presses(await person.sees(buttons=["Confirm"]), "Confirm")


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def skill(name, description="Does a thing.", body="Follow these steps."):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


def files_containing(world, text):
    return {path.name for path in world.home.rglob("*") if path.is_file() and text.encode() in path.read_bytes()}
