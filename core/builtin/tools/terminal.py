"""Tools that run shell commands and manage background processes."""

import os
import re
from typing import Literal

from core.approvals.revocations import permissions_of
from core.base.errors import UserError
from core.base.text import mark_cut
from core.delegation.process_watcher import ProcessWatcher
from core.guard.rights import Right
from core.guard.risks import Shell
from core.terminals.process_registry import BackgroundProcess
from core.terminals.shell_process import ShellProcess
from core.terminals.terminals import Terminals
from core.tools.terminal import Terminal, open_terminal
from core.tools.tool import Effect, Output, ToolContext, tool

MAX_TIMEOUT_SECONDS = 3600
OUTPUT_TAIL_CHARACTERS = 4000
_RIGHT = re.compile(r"(read|write):.+|host:([\w.-]+|\[[\w:.]+\])(:\d+)?|service:\d+|credential:[\w.-]+", re.ASCII)
_DENIED = re.compile(r"permission denied|operation not permitted|EACCES|EPERM|cross-device link", re.IGNORECASE)
_LOOKUP_FAILED = re.compile(r"could not resolve host|failure in name resolution|EAI_AGAIN|ENOTFOUND", re.IGNORECASE)
_SANDBOX_HINT = (
    "[The sandbox may be the cause. A command can write to the workspace and $TMPDIR, and read those, system folders"
    ' and toolchains. To ask an admin for a path, run it by `terminal` with access=["read:PATH"] or ["write:FOLDER"].'
    " Credentials, Unix sockets, UDP and other processes need unsandboxed=true.]"
)
_LOOKUP_HINT = (
    "[The sandbox has no DNS. Other hosts are reached only through the proxy in $HTTPS_PROXY. If that is unset, or the"
    " program cannot use a proxy, as with ssh, ask an admin with unsandboxed=true.]"
)


async def _risk(
    ctx: ToolContext, command: str, workdir: str | None, access: list[str] | None, unsandboxed: bool
) -> Shell:
    shell = await open_terminal(ctx.execution)
    rights = frozenset([await _parse_right(shell, text) for text in access or ()])
    return Shell(command, await shell.place_with_checkpoint(command, workdir), unsandboxed and shell.sandboxed, rights)


async def _parse_right(shell: Terminal, text: str) -> Right:
    if not _RIGHT.fullmatch(text):
        raise UserError("{text} is not read:PATH, write:PATH, host:NAME, service:PORT or credential:NAME.", text=text)
    right = Right.from_key(text)
    if not right.is_path:
        return Right(right.kind, right.target.lower())
    target = await shell.files.resolve(right.target)
    shell.files.check_not_private(right.target, target)
    if shell.sandboxed and not os.path.lexists(target):
        raise UserError("{path} does not exist. Ask for a folder that does.", path=right.target)
    return Right(right.kind, target)


@tool(toolset="terminal", effect=Effect.UNREPEATABLE, risk=_risk)
async def terminal(
    ctx: ToolContext,
    command: str,
    timeout: int | None = None,
    workdir: str | None = None,
    background: bool = False,
    access: list[str] | None = None,
    unsandboxed: bool = False,
) -> Output:
    """Run a shell command. cd and export persist. access (read:PATH, write:PATH) and unsandboxed ask an admin."""
    execution, terminals = ctx.execution, ctx.execution.services.get(Terminals)
    shell = await open_terminal(ctx.execution)
    note = await shell.checkpoint(command)
    if background:
        terminals.process_registry.check_limit(execution.session.id, execution.caller.id)
        shell_process = await shell.start(command, permissions_of(ctx), workdir=workdir)
        started = terminals.process_registry.add(execution.session.id, execution.caller.id, shell_process)
        is_watched = await execution.services.get(ProcessWatcher).watch(execution, started)
        wake_note = "You will be woken when it ends." if is_watched else "You will not be told when it ends."
        return Output(f"Started {started.id}. Follow it with the `process` tool. {wake_note}{note}")
    seconds = _effective_timeout(ctx, timeout)
    shell_process = await shell.run(command, permissions_of(ctx), seconds=seconds, workdir=workdir)
    return format_result(shell, shell_process, seconds, note)


async def _input_risk(ctx: ToolContext, action: str, session_id: str, data: str) -> Shell | None:
    """Treat input to a process as a command to authorize, because the process may be a shell."""
    if action not in ("write", "submit"):
        return None
    spec = _get_process(ctx, session_id).shell.spec
    shell = await open_terminal(ctx.execution)
    return Shell(data, await shell.place_with_checkpoint(data, spec.directory), unconfined=spec.unconfined)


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
        rows = [f"{entry.id} {_format_status(entry.shell)} {entry.command}" for entry in _caller_processes(ctx)]
        return "\n".join(rows) or "No processes."
    background_process = _get_process(ctx, session_id)
    shell_process = background_process.shell
    if action in ("write", "submit", "close"):
        if not shell_process.running:
            raise UserError("That process has ended.")
        shell_process.write({"write": data.encode(), "submit": f"{data}\n".encode(), "close": None}[action])
        return "Sent."
    if action == "kill":
        await shell_process.kill()
    await shell_process.wait(_effective_timeout(ctx, timeout) if action == "wait" else 0)
    if not shell_process.running:
        await ctx.execution.services.get(ProcessWatcher).mark_reported(ctx.execution, background_process)
    output = ctx.execution.services.secrets.mask_unfinished(shell_process.output.text())
    if action != "log" and (excess := len(output) - OUTPUT_TAIL_CHARACTERS) > 0:
        output = mark_cut("", output[excess:], f"{excess} characters", whole="the process's log")
    return "\n".join((output, _format_status(shell_process), *_refusal_notes(shell_process))).lstrip("\n")


def format_result(shell: Terminal, shell_process: ShellProcess, seconds: float, note: str) -> Output:
    """Format a command's output for the model, with its exit status and any hint about the sandbox."""
    text = shell_process.output.text().rstrip("\n")
    notes = []
    if shell_process.code is None:
        notes.append(f"[stopped after {seconds:g} s; raise timeout or use background]")
    elif shell_process.code or not text:
        notes.append(f"[exit {shell_process.code}]")
    notes += _refusal_notes(shell_process)
    if shell.sandboxed and not (shell_process.spec.unconfined or shell_process.refusals.reasons):
        hints = ((_DENIED, _SANDBOX_HINT), (_LOOKUP_FAILED, _LOOKUP_HINT))
        notes += [hint for pattern, hint in hints if pattern.search(text[-OUTPUT_TAIL_CHARACTERS:])]
    if shell_process.spec.unconfined and shell_process.code:
        notes.append("[This ran outside the sandbox, without the variables exported inside it.]")
    return Output("\n".join(filter(None, (text, *notes))) + note, failed=shell_process.code != 0)


def _refusal_notes(shell_process: ShellProcess) -> list[str]:
    return [f"[{reason}]" for reason in shell_process.refusals.reasons]


def _effective_timeout(ctx: ToolContext, requested: int | None) -> float:
    default = ctx.execution.profile.settings.terminal.timeout
    if requested is None or requested <= 0:
        return default
    return min(requested, max(default, MAX_TIMEOUT_SECONDS))


def _caller_processes(ctx: ToolContext) -> list[BackgroundProcess]:
    execution = ctx.execution
    return [
        background_process
        for background_process in execution.services.get(Terminals).process_registry.list_in([execution.session.id])
        if background_process.owner == execution.caller.id
    ]


def _get_process(ctx: ToolContext, name: str) -> BackgroundProcess:
    for background_process in _caller_processes(ctx):
        if background_process.id == name:
            return background_process
    raise UserError("There is no process {name}. Background processes end when the gateway stops.", name=name)


def _format_status(shell_process: ShellProcess) -> str:
    if shell_process.running:
        return "[running]"
    return "[killed]" if shell_process.code is None else f"[exit {shell_process.code}]"
