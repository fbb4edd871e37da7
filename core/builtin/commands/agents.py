"""What is at work for a conversation."""

import time

from core.base.text import Phrase, Text, code, join_text, lines, truncate_line
from core.chat.progress import format_duration
from core.commands.command import CommandContext, Reply, Surface, command
from core.platforms.types import Role
from core.runs import rows
from core.runs.run import RunState, SourceKind
from core.sessions import sessions
from core.terminals.terminals import Terminals

_KINDS = {SourceKind.SUBAGENT: Phrase("Subagent"), SourceKind.BACKGROUND: Phrase("Background task")}
_STATES = {RunState.QUEUED: Phrase("queued"), RunState.WAITING: Phrase("waiting")}


@command("agents", role=Role.MEMBER, on=Surface.CHAT, aliases=("tasks",))
async def agents(ctx: CommandContext) -> Reply:
    """List this session's turns, subagents and processes."""
    services, now = ctx.services, time.time()
    session = await services.db.read(lambda tx: sessions.current(tx, ctx.chat.conversation)) or ""
    runs = await services.db.read(lambda tx: rows.list_open_in_tree(tx, session))
    family = dict.fromkeys([session, *(run.session for run in runs)])
    processes = [
        (each.id, truncate_line(services.secrets.mask(each.command)), each.shell.started_at)
        for member in family
        for each in services.get(Terminals).processes(member)
    ]
    tasks = [(run, truncate_line(run.spec.prompt.text.partition("\n\n")[0])) for run in runs]
    listed: list[tuple[Text, ...]] = [
        *(
            (
                _KINDS.get(run.spec.source, Phrase("Turn")),
                task,
                _STATES.get(run.state, Phrase("running")),
                format_duration(now - run.created_at),
            )
            for run, task in tasks
        ),
        *((Phrase("Process"), code(line), name, format_duration(now - since)) for name, line, since in processes),
    ]
    data = {
        "runs": [{"id": run.id, "kind": run.spec.source, "state": run.state, "task": task} for run, task in tasks],
        "processes": [{"id": name, "command": line} for name, line, _ in processes],
    }
    return Reply(
        lines(*(join_text(" · ", filter(None, each)) for each in listed)) or Phrase("Nothing is running."), data
    )
