"""Quick commands: shell lines from the config, which run on the host with no model and no approval."""

import asyncio
import os
from dataclasses import replace

from core.base.errors import UserError
from core.base.text import Phrase, Text, block, lines
from core.commands.command import Reply
from core.services import Services
from core.settings.terminal import QuickCommand
from core.terminals.machine import ProcessSpec, sh_argv
from core.terminals.output import OutputBuffer
from core.terminals.terminals import Terminals

SECONDS = 30
MAX_OUTPUT_BYTES = 12_000


async def run_quick(services: Services, quick: QuickCommand) -> Reply:
    output, errors = OutputBuffer(MAX_OUTPUT_BYTES), OutputBuffer(MAX_OUTPUT_BYTES)
    code = await _run(services, ProcessSpec(sh_argv(quick.command), output.add, errors.add))
    printed, complaint = (services.secrets.mask(each.text().rstrip()) for each in (output, errors))
    data = {"exit_code": code, "stdout": printed, "stderr": complaint}
    if code == 0:
        return Reply(_format_output(printed or complaint) or Phrase("Done, with no output."), data)
    failure = Phrase("Stopped after {seconds} seconds.", seconds=SECONDS)
    if code is not None:
        failure = Phrase("Failed with exit code {code}.", code=code)
    return Reply(lines(_format_output(printed), _format_output(complaint), failure), data, exit_code=code or 1)


async def _run(services: Services, call: ProcessSpec) -> int | None:
    """None if it ran out of time. A daemon that it starts is left running."""
    terminals, exited = services.get(Terminals), asyncio.Queue[int | UserError]()
    call = replace(call, tag=f"{terminals.children.tag_prefix}{os.urandom(4).hex()}:", on_exit=exited.put_nowait)

    async def run() -> None:
        try:
            # Not in a workspace, where the agent could have planted a module or a git hook for it to run.
            await terminals.children.run(call, terminals.variables, directory=services.home.root)
        except UserError as error:
            exited.put_nowait(error)

    running = terminals.process_registry.tasks.start(run())
    try:
        async with asyncio.timeout(SECONDS):
            result = await exited.get()
    except TimeoutError:
        await terminals.children.kill_tagged([call.tag])
        running.cancel()
        return None
    if isinstance(result, UserError):
        raise result
    return result


def _format_output(output: str) -> Text | None:
    """Several lines are usually columns."""
    return block(output) if "\n" in output else output or None
