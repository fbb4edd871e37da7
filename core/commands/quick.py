"""Quick commands: shell lines from the config, which run on the host with no model and no approval."""

import asyncio
import os

from core.commands.command import Reply
from core.services import Services
from core.settings.terminal import QuickCommand
from core.terminals.machine import Call, script
from core.terminals.output import Capture
from core.terminals.workspaces import default_workspace, shared_workspace
from core.text import Phrase, Text, block, lines

SECONDS = 30
OUTPUT_BYTES = 12_000


async def run_quick(services: Services, quick: QuickCommand) -> Reply:
    terminals, output, errors = services.terminals, Capture(OUTPUT_BYTES), Capture(OUTPUT_BYTES)
    job = f"{terminals.children.name}{os.urandom(4).hex()}."
    directory = shared_workspace(services.profile)
    if not directory.is_dir():
        directory = default_workspace(services.profile)
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    call = Call(script(quick.command), output.add, errors.add, job=job)
    code, failure = 124, Phrase("Stopped after {seconds} seconds.", seconds=SECONDS)
    try:
        async with asyncio.timeout(SECONDS):
            code = await terminals.children.run(call, terminals.variables, directory=directory)
        failure = Phrase("Failed with exit code {code}.", code=code)
    except TimeoutError:
        await terminals.children.end([job])
    printed, complaint = (services.secrets.mask(each.text().rstrip()) for each in (output, errors))
    data = {"exit_code": code, "stdout": printed, "stderr": complaint}
    if code:
        return Reply(lines(_shown(printed), _shown(complaint), failure), data, exit_code=code)
    return Reply(_shown(printed or complaint) or Phrase("Done, with no output."), data)


def _shown(output: str) -> Text | None:
    """Several lines are usually columns."""
    return block(output) if "\n" in output else output or None
