"""Quick commands: shell lines from the config, which run on the host with no model and no approval."""

import asyncio
import os
from dataclasses import replace

from core.commands.command import Reply
from core.refusal import Refusal
from core.services import Services
from core.settings.terminal import QuickCommand
from core.terminals.machine import Call, script
from core.terminals.output import Capture
from core.terminals.terminals import Terminals
from core.text import Phrase, Text, block, lines

SECONDS = 30
OUTPUT_BYTES = 12_000


async def run_quick(services: Services, quick: QuickCommand) -> Reply:
    output, errors = Capture(OUTPUT_BYTES), Capture(OUTPUT_BYTES)
    code = await _run(services, Call(script(quick.command), output.add, errors.add))
    printed, complaint = (services.secrets.mask(each.text().rstrip()) for each in (output, errors))
    data = {"exit_code": code, "stdout": printed, "stderr": complaint}
    if code == 0:
        return Reply(_shown(printed or complaint) or Phrase("Done, with no output."), data)
    failure = Phrase("Stopped after {seconds} seconds.", seconds=SECONDS)
    if code is not None:
        failure = Phrase("Failed with exit code {code}.", code=code)
    return Reply(lines(_shown(printed), _shown(complaint), failure), data, exit_code=code or 1)


async def _run(services: Services, call: Call) -> int | None:
    """None if it ran out of time. A daemon that it starts is left running."""
    terminals, exited = services.get(Terminals), asyncio.Queue[int | Refusal]()
    call = replace(call, job=f"{terminals.children.name}{os.urandom(4).hex()}:", exited=exited.put_nowait)

    async def run() -> None:
        try:
            # Not in a workspace, where the agent could have planted a module or a git hook for it to run.
            await terminals.children.run(call, terminals.variables, directory=services.home.root)
        except Refusal as refusal:
            exited.put_nowait(refusal)

    running = terminals.background.tasks.start(run())
    try:
        async with asyncio.timeout(SECONDS):
            result = await exited.get()
    except TimeoutError:
        await terminals.children.end([call.job])
        running.cancel()
        return None
    if isinstance(result, Refusal):
        raise result
    return result


def _shown(output: str) -> Text | None:
    """Several lines are usually columns."""
    return block(output) if "\n" in output else output or None
