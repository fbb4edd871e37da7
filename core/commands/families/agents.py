"""What is at work for a conversation."""

import time

from core.chat import sessions
from core.chat.progress import duration
from core.chat.vocabulary import Role
from core.commands.command import CommandContext, Reply, Surface, command
from core.runs import rows
from core.runs.run import SourceKind, State
from core.terminals.terminals import Terminals
from core.text import Phrase, Text, code, excerpt, joined, lines

_KINDS = {SourceKind.SUBAGENT: Phrase("Subagent"), SourceKind.BACKGROUND: Phrase("Background task")}
_STATES = {State.QUEUED: Phrase("queued"), State.WAITING: Phrase("waiting")}


@command("agents", role=Role.MEMBER, on=Surface.CHAT, aliases=("tasks",))
async def agents(ctx: CommandContext) -> Reply:
    """List this session's turns, subagents and processes."""
    services, now = ctx.services, time.time()
    session = await services.db.read(lambda tx: sessions.current(tx, ctx.chat.conversation)) or ""
    runs = await services.db.read(lambda tx: rows.open_under(tx, session))
    family = dict.fromkeys([session, *(run.session for run in runs)])
    processes = [
        (each.id, excerpt(services.secrets.mask(each.command)), each.job.started_at)
        for member in family
        for each in services.get(Terminals).processes(member)
    ]
    tasks = [(run, excerpt(run.work.prompt.text.partition("\n\n")[0])) for run in runs]
    listed: list[tuple[Text, ...]] = [
        *(
            (
                _KINDS.get(run.work.source, Phrase("Turn")),
                task,
                _STATES.get(run.state, Phrase("running")),
                duration(now - run.created_at),
            )
            for run, task in tasks
        ),
        *((Phrase("Process"), code(line), name, duration(now - since)) for name, line, since in processes),
    ]
    data = {
        "runs": [{"id": run.id, "kind": run.work.source, "state": run.state, "task": task} for run, task in tasks],
        "processes": [{"id": name, "command": line} for name, line, _ in processes],
    }
    return Reply(lines(*(joined(" · ", filter(None, each)) for each in listed)) or Phrase("Nothing is running."), data)
