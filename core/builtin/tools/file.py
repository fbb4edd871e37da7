"""Tools that read, write and search files, on the terminal's machine and inside its sandbox."""

import asyncio
from dataclasses import replace
from typing import Literal

from core.base.errors import UserError
from core.base.files import is_under
from core.base.secrets import MASK
from core.base.text import truncate
from core.guard.rights import Right, RightKind
from core.guard.risks import Access, FileWrite
from core.terminals.edits import replace_text
from core.terminals.terminals import Terminals
from core.tools.terminal import Terminal, granted_files, open_terminal, read_risk
from core.tools.tool import Effect, ToolContext, tool

MAX_PATCH_BYTES = 10_000_000
MAX_MATCH_LENGTH = 400


async def _write_risk(ctx: ToolContext, path: str) -> FileWrite | Access | None:
    terminal = await open_terminal(ctx.execution)
    files = terminal.files
    target = await files.resolve(path)
    files.check_not_private(path, target)
    if files.workspace_only:
        return None  # members get no approval request: `write` rejects paths outside their workspace
    allowed = files.can_write(target)
    if allowed and terminal.sandboxed and not is_under(target, files.paths.workspace):
        return None  # the sandbox's own temporary folder
    if not allowed:
        return Access(frozenset({Right(RightKind.WRITE, target)}))
    return FileWrite(target, await terminal.place_with_checkpoint(path))


@tool(toolset="file", effect=Effect.READ_ONLY, risk=read_risk, limits_own_output=True)
async def read_file(ctx: ToolContext, path: str, offset: int = 1, limit: int = 500) -> str:
    """Read a text file's numbered lines."""
    first, limit = max(offset, 1), max(limit, 1)
    max_chars = ctx.execution.profile.settings.file_read_max_chars
    files = await granted_files(ctx)
    # Read one extra line and one extra character, of up to four bytes, to detect that there is more.
    data = await files.read_lines(path, first, limit + 1, 4 * max_chars + 4)
    if b"\0" in data:
        raise UserError("{path} is not UTF-8 text.", path=path)
    if not data:
        return "[empty file]" if first == 1 else f"[the file ends before line {first}]"
    # Mask first, because truncating could split a secret.
    text = ctx.execution.services.secrets.mask(data.decode("utf-8-sig", errors="replace"))
    rows = text[:max_chars].removesuffix("\n").split("\n")
    note = ""
    if len(text) > max_chars and len(rows) == 1:
        note = f"\n[line {first} is cut at {max_chars} characters]"
    elif len(text) > max_chars or len(rows) > limit:
        rows = rows[: min(limit, len(rows) - 1)]
        note = f"\n[more from offset {first + len(rows)}]"
    rows = [row.removesuffix("\r") for row in rows]
    return "\n".join(f"{number}|{row}" for number, row in enumerate(rows, first)) + note


@tool(toolset="file", effect=Effect.REPEATABLE, risk=_write_risk)
async def write_file(ctx: ToolContext, path: str, content: str) -> str:
    """Create or overwrite a file."""
    terminal, data = await open_terminal(ctx.execution), content.encode()
    async with ctx.execution.services.get(Terminals).edit_lock(await terminal.files.resolve(path)):
        if MASK in content and await _contains_secret(ctx, terminal, path):
            raise UserError("That would write {mask} over a secret in {path}. Use patch.", mask=MASK, path=path)
        return f"Wrote {len(data)} bytes to {await _write(ctx, terminal, path, data)}"


async def _patch_risk(ctx: ToolContext, path: str) -> FileWrite | Access | None:
    """A patch can be reversed from its own arguments, so it does not matter whether the checkpoint holds the file."""
    risk = await _write_risk(ctx, path)
    return replace(risk, place=replace(risk.place, undo=None)) if isinstance(risk, FileWrite) else risk


@tool(toolset="file", effect=Effect.UNREPEATABLE, risk=_patch_risk)
async def patch(ctx: ToolContext, path: str, old_string: str, new_string: str, replace_all: bool = False) -> str:
    """Replace exact, unique text in a file."""
    terminal = await open_terminal(ctx.execution)
    async with ctx.execution.services.get(Terminals).edit_lock(await terminal.files.resolve(path)):
        data = await terminal.files.with_rights(ctx.rights).read(path, MAX_PATCH_BYTES)
        text = data.decode(errors="surrogateescape")
        text, count = await asyncio.to_thread(replace_text, text, old_string, new_string, everywhere=replace_all)
        return f"Replaced {count} in {await _write(ctx, terminal, path, text.encode(errors='surrogateescape'))}"


@tool(toolset="file", effect=Effect.READ_ONLY, risk=read_risk)
async def search_files(
    ctx: ToolContext,
    pattern: str,
    target: Literal["content", "files"] = "content",
    path: str = ".",
    file_glob: str = "",
    limit: int = 50,
) -> str:
    """Search contents by regex, or list files by glob."""
    files, limit = await granted_files(ctx), max(limit, 1)
    if target == "files":
        rows = await files.find(path, pattern if set(pattern) & set("*?[") else f"*{pattern}*")
    else:
        rows = [
            f"{match.path}:{match.line}:{match.text.rstrip()}" for match in await files.grep(path, pattern, file_glob)
        ]
    mask = ctx.execution.services.secrets.mask  # applied first, because truncating could split a secret
    shown = "\n".join(truncate(mask(row.removeprefix(f"{files.directory}/")), MAX_MATCH_LENGTH) for row in rows[:limit])
    if len(rows) > limit:
        return f"{shown}\n[at least {len(rows) - limit} more]"
    return shown or "No matches."


async def _contains_secret(ctx: ToolContext, terminal: Terminal, path: str) -> bool:
    """Whether the file contains a secret. The model has seen only a mask there, and would write the mask back."""
    try:
        old = await terminal.files.with_rights(ctx.rights).read(path, MAX_PATCH_BYTES)
    except UserError:
        return False
    return ctx.execution.services.secrets.found_in(old)


async def _write(ctx: ToolContext, terminal: Terminal, path: str, data: bytes) -> str:
    note = await terminal.checkpoint(path)
    return await terminal.files.with_rights(ctx.rights).write(path, data) + note
