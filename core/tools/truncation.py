"""Truncates large tool results, and saves the full text where the file and terminal tools can read it."""

import asyncio

from core.base.errors import UserError
from core.runs.run import Run
from core.services import Services
from core.terminals.machine import run_and_capture, sh_argv
from core.terminals.terminals import Terminals
from core.tools.scratch import RETENTION_DAYS
from core.tools.tool import ToolContext

FOLDER = ".tool-output"
_DELETE_OLD_SCRIPT = f"""find "$1/{FOLDER}" -maxdepth 1 -name '*.txt' -mtime +{RETENTION_DAYS} -exec rm -f {{}} +"""


async def truncate_output(ctx: ToolContext, text: str) -> str:
    """Return the text, or if it exceeds the `tool_output` limits, its start and end and where the rest is."""
    limits = ctx.execution.profile.settings.tool_output
    if len(text.encode(errors="replace")) <= limits.max_bytes and text.count("\n") < limits.max_lines:
        return text
    # Mask first, because truncating could split a secret.
    masked = await asyncio.to_thread(ctx.execution.services.secrets.mask, text)
    data = masked.encode(errors="replace")
    max_bytes, max_lines = limits.max_bytes, limits.max_lines
    # The first 60% and the last 30% of each limit.
    head = b"\n".join(data[: max_bytes * 6 // 10].split(b"\n")[: max_lines * 6 // 10])
    tail = b"\n".join(data[len(head) :][-max_bytes * 3 // 10 :].split(b"\n")[-max_lines * 3 // 10 :])
    note = f"[{len(data) - len(head) - len(tail)} bytes left out. {await _save_full_output(ctx, data)}]"
    return "\n".join((head.decode(errors="ignore"), note, tail.decode(errors="ignore")))


async def delete_saved_output(services: Services, run: Run) -> None:
    """Delete a run's saved tool output, and its summary if it was a subagent, from the machine that it used."""
    spec = run.spec
    profile = services.profiles.get(spec.profile or services.home.profile)
    files = await services.get(Terminals).files(profile, spec.caller, spec.workspace)
    removal = f'rm -f "$1/{FOLDER}/{run.id}"-*.txt "$1/{FOLDER}/subagent-{run.id}.txt"'
    if (await run_and_capture(files.machine.run, *sh_argv(removal, files.directory))).code:
        raise UserError("Remove the files in {folder} yourself.", folder=f"{files.directory}/{FOLDER}")


async def _save_full_output(ctx: ToolContext, data: bytes) -> str:
    """Save the output in the workspace, and return a sentence that tells the model where it is."""
    execution = ctx.execution
    try:
        files = await execution.services.get(Terminals).files(
            execution.profile, execution.caller, execution.spec.workspace
        )
        await files.write(f"{FOLDER}/.gitignore", b"*\n")
        await run_and_capture(files.machine.run, *sh_argv(_DELETE_OLD_SCRIPT, files.directory))
        return "The whole is in " + await files.write(f"{FOLDER}/{ctx.key.replace(':', '-')}.txt", data)
    except UserError as error:
        return f"It could not be saved: {error}"
