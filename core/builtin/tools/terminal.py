"""Shell commands, waited for or left in the background."""

import re
from typing import Literal

from core.base.errors import UserError
from core.guard.risks import Shell
from core.terminals.process_registry import BackgroundProcess
from core.terminals.shell_process import ShellProcess
from core.terminals.terminals import Terminals
from core.tools.terminal import Terminal, open_terminal
from core.tools.tool import Effect, Output, ToolContext, tool

MAX_TIMEOUT_SECONDS = 3600
OUTPUT_TAIL_CHARACTERS = 4000
_DENIED = re.compile(r"permission denied|operation not permitted|EACCES|EPERM|cross-device link", re.IGNORECASE)
_SANDBOX_HINT = (
    "[The sandbox may be the cause: it allows writes only in the workspace and $TMPDIR, and hides credentials, the"
    " gateway's files, sockets and other processes. To ask an admin, run it by `terminal` with unsandboxed=true.]"
)


async def _risk(ctx: ToolContext, command: str, workdir: str | None, unsandboxed: bool) -> Shell:
    shell = await open_terminal(ctx.execution)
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
    execution, terminals = ctx.execution, ctx.execution.services.get(Terminals)
    shell = await open_terminal(ctx.execution)
    note = await shell.checkpoint_before(Shell(command, await shell.place(workdir)))
    if background:
        terminals.process_registry.check_limit(execution.session.id, execution.caller.id)
        job = await shell.start(command, workdir=workdir, approved=ctx.approved)
        started = terminals.process_registry.add(execution.session.id, execution.caller.id, job)
        return Output(f"Started {started.id}. Follow it with the `process` tool.{note}")
    seconds = _effective_timeout(ctx, timeout)
    job = await shell.run(command, seconds=seconds, workdir=workdir, approved=ctx.approved)
    return format_result(shell, job, seconds, note)


async def _input_risk(ctx: ToolContext, action: str, session_id: str, data: str) -> Shell | None:
    """The process may be a shell, so what is typed into it is judged as a command."""
    if action not in ("write", "submit"):
        return None
    order = _get_process(ctx, session_id).shell.spec
    shell = await open_terminal(ctx.execution)
    return Shell(data, await shell.place(order.directory), unconfined=order.unconfined)


@tool(toolset="terminal", effect=Effect.UNREPEATABLE, risk=_input_risk, deferred=True)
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
        return (
            "\n".join(f"{each.id} {_format_status(each.shell)} {each.command}" for each in _caller_processes(ctx))
            or "No processes."
        )
    job = _get_process(ctx, session_id).shell
    if action in ("write", "submit", "close"):
        if not job.running:
            raise UserError("That process has ended.")
        job.write({"write": data.encode(), "submit": f"{data}\n".encode(), "close": None}[action])
        return "Sent."
    if action == "kill":
        await job.kill()
    await job.wait(_effective_timeout(ctx, timeout) if action == "wait" else 0)
    output = ctx.execution.services.secrets.mask_unfinished(job.output.text())
    return f"{output if action == 'log' else output[-OUTPUT_TAIL_CHARACTERS:]}\n{_format_status(job)}".lstrip("\n")


def format_result(shell: Terminal, job: ShellProcess, seconds: float, note: str) -> Output:
    text = job.output.text().rstrip("\n")
    notes = []
    if job.code is None:
        notes.append(f"[stopped after {seconds:g} s; raise timeout or use background]")
    elif job.code or not text:
        notes.append(f"[exit {job.code}]")
    if shell.sandboxed and not job.spec.unconfined and _DENIED.search(text[-OUTPUT_TAIL_CHARACTERS:]):
        notes.append(_SANDBOX_HINT)
    if job.spec.unconfined and job.code:
        notes.append("[This ran outside the sandbox, without the variables exported inside it.]")
    return Output("\n".join(filter(None, (text, *notes))) + note, failed=job.code != 0)


def _effective_timeout(ctx: ToolContext, asked: int | None) -> float:
    usual = ctx.execution.profile.settings.terminal.timeout
    return min(asked, max(usual, MAX_TIMEOUT_SECONDS)) if asked and asked > 0 else usual


def _caller_processes(ctx: ToolContext) -> list[BackgroundProcess]:
    execution = ctx.execution
    return [
        each
        for each in execution.services.get(Terminals).process_registry.list_in([execution.session.id])
        if each.owner == execution.caller.id
    ]


def _get_process(ctx: ToolContext, name: str) -> BackgroundProcess:
    for each in _caller_processes(ctx):
        if each.id == name:
            return each
    raise UserError("There is no process {name}. Background processes end when the gateway stops.", name=name)


def _format_status(job: ShellProcess) -> str:
    return "[running]" if job.running else "[killed]" if job.code is None else f"[exit {job.code}]"
