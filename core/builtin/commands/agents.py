"""The `/agents` command, which lists what is running in a session."""

import time

from core.base.text import Phrase, Text, code, join_text, lines, truncate_line
from core.chat.progress import format_duration
from core.commands.command import CommandContext, Reply, Surface, command
from core.platforms.types import Role
from core.runs import rows
from core.runs.questions import runs_awaiting_approval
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
    session_ids = dict.fromkeys([session, *(run.session for run in runs)])
    processes = [
        (process.id, truncate_line(services.secrets.mask(process.command)), process.shell.started_at)
        for session_id in session_ids
        for process in services.get(Terminals).processes(session_id)
    ]
    tasks = [(run, truncate_line(run.spec.prompt.text.partition("\n\n")[0])) for run in runs]
    awaiting_approval = await services.db.read(runs_awaiting_approval)
    listed: list[tuple[Text, ...]] = []
    for run, task in tasks:
        kind, state = _KINDS.get(run.spec.source, Phrase("Turn")), _STATES.get(run.state, Phrase("running"))
        if run.id in awaiting_approval:
            state = Phrase("waiting for an approval")
        listed.append((kind, task, state, format_duration(now - run.created_at)))
    for process_id, line, started_at in processes:
        listed.append((Phrase("Process"), code(line), process_id, format_duration(now - started_at)))
    data = {
        "runs": [{"id": run.id, "kind": run.spec.source, "state": run.state, "task": task} for run, task in tasks],
        "processes": [{"id": process_id, "command": line} for process_id, line, _ in processes],
    }
    text = lines(*(join_text(" · ", filter(None, columns)) for columns in listed))
    return Reply(text or Phrase("Nothing is running."), data)
