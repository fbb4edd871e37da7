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

TIMEOUT_SECONDS = 30
MAX_OUTPUT_BYTES = 12_000


async def run_quick(services: Services, quick: QuickCommand) -> Reply:
    """Run a quick command's shell line, and return its output with secrets masked."""
    output, errors = OutputBuffer(MAX_OUTPUT_BYTES), OutputBuffer(MAX_OUTPUT_BYTES)
    code = await _run(services, ProcessSpec(sh_argv(quick.command), output.add, errors.add))
    stdout, stderr = (services.secrets.mask(buffer.text().rstrip()) for buffer in (output, errors))
    data = {"exit_code": code, "stdout": stdout, "stderr": stderr}
    if code == 0:
        return Reply(_format_output(stdout or stderr) or Phrase("Done, with no output."), data)
    failure = Phrase("Stopped after {seconds} seconds.", seconds=TIMEOUT_SECONDS)
    if code is not None:
        failure = Phrase("Failed with exit code {code}.", code=code)
    return Reply(lines(_format_output(stdout), _format_output(stderr), failure), data, exit_code=code or 1)


async def _run(services: Services, spec: ProcessSpec) -> int | None:
    """Return the exit code, or None after a timeout. A daemon that the command starts is left running."""
    terminals, exited = services.get(Terminals), asyncio.Queue[int | UserError]()
    spec = replace(spec, tag=f"{terminals.children.tag_prefix}{os.urandom(4).hex()}:", on_exit=exited.put_nowait)

    async def run() -> None:
        try:
            # It must not run in a workspace, where the agent could have planted a module or a git hook for it to run.
            await terminals.children.run(spec, terminals.variables, directory=services.home.root)
        except UserError as error:
            exited.put_nowait(error)

    running = terminals.process_registry.tasks.start(run())
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            result = await exited.get()
    except TimeoutError:
        await terminals.children.kill_tagged([spec.tag])
        running.cancel()
        return None
    if isinstance(result, UserError):
        raise result
    return result


def _format_output(output: str) -> Text | None:
    """Put output of several lines in a code block, because it is usually aligned in columns."""
    return block(output) if "\n" in output else output or None
