"""The `execute_code` tool, which runs a Python script like any other command."""

from core.approvals.revocations import permissions_of
from core.builtin.tools.terminal import format_result
from core.guard.risks import Code
from core.tools.terminal import open_terminal
from core.tools.tool import Effect, Output, ToolContext, tool


async def _risk(ctx: ToolContext, code: str) -> Code:
    shell = await open_terminal(ctx.execution)
    return Code(code, await shell.place_with_checkpoint(code))


@tool(toolset="code_execution", effect=Effect.UNREPEATABLE, risk=_risk, deferred=True)
async def execute_code(ctx: ToolContext, code: str) -> Output:
    """Run a Python script in the terminal's directory and return what it prints."""
    shell, seconds = await open_terminal(ctx.execution), ctx.execution.profile.settings.terminal.timeout
    note = await shell.checkpoint(code)
    process = await shell.run("python3 -", permissions_of(ctx), seconds=seconds, data=code.encode())
    return format_result(shell, process, seconds, note)
