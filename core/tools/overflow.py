"""Cuts a large result down to its two ends, and keeps the whole where the file and terminal tools can read it."""

import asyncio

from core.refusal import Refusal
from core.runs.run import Run
from core.services import Services
from core.terminals.machine import collect, script
from core.terminals.terminals import Terminals
from core.tools.scratch import DAYS_KEPT
from core.tools.tool import ToolContext

FOLDER = ".tool-output"
_TIDY = f"""find "$1/{FOLDER}" -maxdepth 1 -name '*.txt' -mtime +{DAYS_KEPT} -exec rm -f {{}} +"""


async def fitted(ctx: ToolContext, text: str) -> str:
    limits = ctx.turn.profile.settings.tool_output
    if len(text.encode(errors="replace")) <= limits.max_bytes and text.count("\n") < limits.max_lines:
        return text
    masked = await asyncio.to_thread(ctx.turn.services.secrets.mask, text)  # before a cut can part a secret
    data, size, count = masked.encode(errors="replace"), limits.max_bytes, limits.max_lines
    head = b"\n".join(data[: size * 6 // 10].split(b"\n")[: count * 6 // 10])
    tail = b"\n".join(data[len(head) :][-size * 3 // 10 :].split(b"\n")[-count * 3 // 10 :])
    note = f"[{len(data) - len(head) - len(tail)} bytes left out. {await _keep(ctx, data)}]"
    return "\n".join((head.decode(errors="ignore"), note, tail.decode(errors="ignore")))


async def forget(services: Services, run: Run) -> None:
    """Remove what a run's calls left, and its summary if it was a subagent, on whichever machine it is."""
    work = run.work
    profile = services.profiles.get(work.profile or services.home.profile)
    files = await services.get(Terminals).files(profile, work.caller, work.workspace)
    removal = f'rm -f "$1/{FOLDER}/{run.id}"-*.txt "$1/{FOLDER}/subagent-{run.id}.txt"'
    if (await collect(files.machine.run, *script(removal, files.directory))).code:
        raise Refusal("Remove the files in {folder} yourself.", folder=f"{files.directory}/{FOLDER}")


async def _keep(ctx: ToolContext, data: bytes) -> str:
    turn = ctx.turn
    try:
        files = await turn.services.get(Terminals).files(turn.profile, turn.caller, turn.work.workspace)
        await files.write(f"{FOLDER}/.gitignore", b"*\n")
        await collect(files.machine.run, *script(_TIDY, files.directory))
        return "The whole is in " + await files.write(f"{FOLDER}/{ctx.key.replace(':', '-')}.txt", data)
    except Refusal as refusal:
        return f"It could not be saved: {refusal}"
