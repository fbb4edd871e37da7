"""Shell commands, waited for or left in the background."""

import re
from typing import Literal

from core.approvals.risks import Shell
from core.refusal import Refusal
from core.terminals.background import Process
from core.terminals.jobs import Job
from core.terminals.terminal import Terminal, open_terminal
from core.terminals.terminals import Terminals
from core.tools.tool import Effect, Output, ToolContext, tool

LONGEST_WAIT = 3600
POLLED_CHARACTERS = 4000
_DENIED = re.compile(r"permission denied|operation not permitted|EACCES|EPERM|cross-device link", re.IGNORECASE)
_SANDBOX_HINT = (
    "[The sandbox may be the cause: it allows writes only in the workspace and $TMPDIR, and hides credentials, the"
    " gateway's files, sockets and other processes. To ask an admin, run it by `terminal` with unsandboxed=true.]"
)


async def _risk(ctx: ToolContext, command: str, workdir: str | None, unsandboxed: bool) -> Shell:
    shell = await open_terminal(ctx.turn)
    return Shell(command, await shell.place(workdir), unconfined=unsandboxed and shell.sandboxed)


@tool(toolset="terminal", effect=Effect.UNREPEATABLE, risk=_risk)
async def terminal(
    ctx: ToolContext,
    command: str,
    timeout: int | None = None,
    workdir: str | None = None,
    background: bool = False,
    unsandboxed: bool = False,
) -> Output:
    """Run a shell command. cd and export persist. unsandboxed asks an admin."""
    turn, terminals = ctx.turn, ctx.turn.services.get(Terminals)
    shell = await open_terminal(ctx.turn)
    note = await shell.checkpoint_before(Shell(command, await shell.place(workdir)))
    if background:
        terminals.background.check_room(turn.session.id, turn.caller.id)
        job = await shell.start(command, workdir=workdir, approved=ctx.approved)
        started = terminals.background.add(turn.session.id, turn.caller.id, job)
        return Output(f"Started {started.id}. Follow it with the `process` tool.{note}")
    seconds = _seconds(ctx, timeout)
    job = await shell.run(command, seconds=seconds, workdir=workdir, approved=ctx.approved)
    return outcome(shell, job, seconds, note)


async def _input_risk(ctx: ToolContext, action: str, session_id: str, data: str) -> Shell | None:
    """The process may be a shell, so what is typed into it is judged as a command."""
    if action not in ("write", "submit"):
        return None
    order = _named(ctx, session_id).job.order
    shell = await open_terminal(ctx.turn)
    return Shell(data, await shell.place(order.directory), unconfined=order.lifted)


@tool(toolset="terminal", effect=Effect.UNREPEATABLE, risk=_input_risk, rare=True)
async def process(
    ctx: ToolContext,
    action: Literal["list", "poll", "log", "wait", "kill", "write", "submit", "close"],
    session_id: str = "",
    data: str = "",
    timeout: int | None = None,
) -> str:
    """Manage background processes. poll shows the latest output and log all of it. write sends data to stdin, submit
    adds a newline, close ends stdin."""
    if action == "list":
        return "\n".join(f"{each.id} {_status(each.job)} {each.command}" for each in _own(ctx)) or "No processes."
    job = _named(ctx, session_id).job
    if action in ("write", "submit", "close"):
        if not job.running:
            raise Refusal("That process has ended.")
        job.write({"write": data.encode(), "submit": f"{data}\n".encode(), "close": None}[action])
        return "Sent."
    if action == "kill":
        await job.kill()
    await job.wait(_seconds(ctx, timeout) if action == "wait" else 0)
    output = ctx.turn.services.secrets.mask_unfinished(job.output.text())
    return f"{output if action == 'log' else output[-POLLED_CHARACTERS:]}\n{_status(job)}".lstrip("\n")


def outcome(shell: Terminal, job: Job, seconds: float, note: str) -> Output:
    text = job.output.text().rstrip("\n")
    notes = []
    if job.code is None:
        notes.append(f"[stopped after {seconds:g} s; raise timeout or use background]")
    elif job.code or not text:
        notes.append(f"[exit {job.code}]")
    if shell.sandboxed and not job.order.lifted and _DENIED.search(text[-POLLED_CHARACTERS:]):
        notes.append(_SANDBOX_HINT)
    if job.order.lifted and job.code:
        notes.append("[This ran outside the sandbox, without the variables exported inside it.]")
    return Output("\n".join(filter(None, (text, *notes))) + note, failed=job.code != 0)


def _seconds(ctx: ToolContext, asked: int | None) -> float:
    usual = ctx.turn.profile.settings.terminal.timeout
    return min(asked, max(usual, LONGEST_WAIT)) if asked and asked > 0 else usual


def _own(ctx: ToolContext) -> list[Process]:
    turn = ctx.turn
    return [
        each for each in turn.services.get(Terminals).background.of([turn.session.id]) if each.owner == turn.caller.id
    ]


def _named(ctx: ToolContext, name: str) -> Process:
    for each in _own(ctx):
        if each.id == name:
            return each
    raise Refusal("There is no process {name}. Background processes end when the gateway stops.", name=name)


def _status(job: Job) -> str:
    return "[running]" if job.running else "[killed]" if job.code is None else f"[exit {job.code}]"
