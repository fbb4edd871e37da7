"""Adds `/roll` to every chat, and `talaria roll` to the terminal."""

import random

from talaria.api import CommandContext, Reply, Role, UsageError, command


@command("roll", role=Role.MEMBER)
async def roll(ctx: CommandContext, sides: int = 6) -> Reply:
    """Roll a die."""
    if sides < 1:
        raise UsageError("A die needs at least one side.")
    result = random.randint(1, sides)
    return Reply(f"{ctx.caller.name} rolled {result}.", data={"result": result})
