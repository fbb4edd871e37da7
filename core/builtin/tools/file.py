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
from core.parsers.encodings import UTF_8, decode, encoding_of
from core.parsers.file_types import DOCUMENT_EXTENSIONS, NOTEBOOK, extension_of, is_document, media_type_of
from core.terminals.edits import replace_text
from core.terminals.terminals import Terminals
from core.tools.documents import MAX_DOCUMENT_BYTES, read_document
from core.tools.paging import format_lines, split_lines
from core.tools.terminal import Terminal, granted_files, open_terminal, read_risk
from core.tools.tool import Effect, ToolContext, tool

WHOLE_READ_BYTES = 1_000_000  # of a larger text file, only the lines that were asked for are fetched
MAX_PATCH_BYTES = 10_000_000
MAX_MATCH_LENGTH = 400
MAX_UNREADABLE_SHARE = 0.05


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
    """Read a text file, PDF or office document as numbered lines."""
    first, limit = max(offset, 1), max(limit, 1)
    max_chars = ctx.execution.profile.settings.file_read_max_chars
    files = await granted_files(ctx)
    data = await files.read_start(path, WHOLE_READ_BYTES + 1)
    is_whole = len(data) <= WHOLE_READ_BYTES
    if is_document(path, data):
        data = data if is_whole else await files.read(path, MAX_DOCUMENT_BYTES)
        return await read_document(ctx, path, data, first, limit, max_chars)
    encoding, skipped = await asyncio.to_thread(_text_encoding, path, data), first - 1
    if not is_whole and encoding.startswith(("utf-16", "utf-32")):  # their lines cannot be counted in bytes
        data = await files.read(path)
    elif not is_whole:
        # Read one extra line and one extra character, of up to four bytes, to detect that there is more.
        data, skipped = await files.read_lines(path, first, limit + 1, 4 * max_chars + 4), 0
        encoding = await asyncio.to_thread(_text_encoding, path, data)
    mask = ctx.execution.services.secrets.mask
    lines = await asyncio.to_thread(lambda: split_lines(mask(data.decode(encoding, errors="replace"))))
    note = "" if encoding.startswith("utf") else f"\n[read as {encoding}, the likeliest encoding]"
    return format_lines(lines[skipped : skipped + limit + 1], first, limit, max_chars) + note


@tool(toolset="file", effect=Effect.REPEATABLE, risk=_write_risk)
async def write_file(ctx: ToolContext, path: str, content: str) -> str:
    """Create or overwrite a file."""
    terminal, data = await open_terminal(ctx.execution), content.encode()
    async with ctx.execution.services.get(Terminals).edit_lock(await terminal.files.resolve(path)):
        await _check_overwrite(ctx, terminal, path, content)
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
        data, count = await asyncio.to_thread(_patch_bytes, path, data, old_string, new_string, replace_all)
        return f"Replaced {count} in {await _write(ctx, terminal, path, data)}"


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
    return shown or ("No matches." if target == "files" else "No matches. PDFs and office documents are not searched.")


def _text_encoding(path: str, data: bytes) -> str:
    """Return the encoding of a text file. Raises `UserError` for a binary one."""
    encoding = encoding_of(data)
    text = data.decode(encoding, errors="replace") if b"\0" in data else ""
    # An export or a log can hold a stray NUL and still be text.
    if "\0" in text and text.count("\0") + text.count("\ufffd") > len(text) * MAX_UNREADABLE_SHARE:
        kind = media_type_of(data) or "binary"
        advice = " Use vision_analyze." if kind.startswith("image/") else ""
        raise UserError("{path} is {kind}, not text.{advice}", path=path, kind=kind, advice=advice)
    return encoding


def _patch_bytes(path: str, data: bytes, old: str, new: str, everywhere: bool) -> tuple[bytes, int]:
    """Replace text in the file's own encoding, leaving every other byte as it was."""
    if is_document(path, data) and extension_of(path) not in (NOTEBOOK, ".rtf"):  # those two are plain text inside
        raise UserError("{path} is a document, which patch would destroy.", path=path)
    encoding = _text_encoding(path, data)
    try:
        text = data.decode(encoding, errors="surrogateescape")
        if encoding == UTF_8 or text.encode(encoding, errors="surrogateescape") == data:  # UTF-8 always comes back
            text, count = replace_text(text, old, new, everywhere=everywhere)
            return text.encode(encoding, errors="surrogateescape"), count
        cause = "other parts of it would change"
    except UnicodeError as error:
        cause = str(error)
    raise UserError(
        "{path} is in {encoding}, and cannot be saved so: {cause}. write_file would save all of it as UTF-8.",
        path=path,
        encoding=encoding,
        cause=cause,
    )


async def _check_overwrite(ctx: ToolContext, terminal: Terminal, path: str, content: str) -> None:
    """Refuse to write back what `read_file` showed in place of the real content: a mask, or a document's text."""
    if MASK not in content and extension_of(path) not in DOCUMENT_EXTENSIONS:
        return
    try:
        old = await terminal.files.with_rights(ctx.rights).read_start(path, MAX_PATCH_BYTES)
    except UserError:
        return
    if is_document(path, old) and not is_document(path, content.encode()):
        raise UserError("{path} is a document, which plain text would destroy. Write to another name.", path=path)
    if MASK in content and ctx.execution.services.secrets.found_in((await asyncio.to_thread(decode, old)).encode()):
        raise UserError("That would write {mask} over a secret in {path}. Use patch.", mask=MASK, path=path)


async def _write(ctx: ToolContext, terminal: Terminal, path: str, data: bytes) -> str:
    note = await terminal.checkpoint(path)
    return await terminal.files.with_rights(ctx.rights).write(path, data) + note
