"""Truncates large tool results, and saves the full text where the file and terminal tools can read it."""

import asyncio
from pathlib import Path

from core.base.errors import UserError
from core.base.text import mark_cut
from core.terminals import stored_files
from core.terminals.terminals import Terminals
from core.terminals.workspaces import output_folder
from core.tools.tool import ToolContext


async def truncate_output(ctx: ToolContext, text: str) -> str:
    """Return the text, or if it exceeds the `tool_output` limits, its start and end and where the rest is."""
    limits = ctx.execution.profile.settings.tool_output
    if len(text.encode(errors="replace")) <= limits.max_bytes and text.count("\n") < limits.max_lines:
        return text
    # Mask first, because truncating could split a secret.
    masked = await asyncio.to_thread(ctx.execution.services.secrets.mask, text)
    data = masked.encode(errors="replace")
    max_bytes, max_lines = limits.max_bytes, limits.max_lines
    # The first 60% and the last 30% of each limit.
    head = b"\n".join(data[: max_bytes * 6 // 10].split(b"\n")[: max_lines * 6 // 10])
    tail = b"\n".join(data[len(head) :][-max_bytes * 3 // 10 :].split(b"\n")[-max_lines * 3 // 10 :])
    cut = head.decode(errors="ignore"), tail.decode(errors="ignore"), f"{len(data) - len(head) - len(tail)} bytes"
    try:
        return mark_cut(*cut, whole=await save_output(ctx, output_path(ctx, ".txt"), data))
    except UserError as error:
        return f"{mark_cut(*cut, whole=None)}\n[It could not be saved: {error}]"


def output_path(ctx: ToolContext, suffix: str) -> Path:
    """Return where on the gateway's host to keep a file of this call's output."""
    execution = ctx.execution
    folder = output_folder(execution.profile, execution.caller, execution.audience) / execution.session.id
    return folder / f"{ctx.key.replace(':', '-')}{suffix}"


async def save_output(ctx: ToolContext, path: Path, data: bytes) -> str:
    """Save a file at its `output_path`, and return the path by which the model's tools know it."""
    execution = ctx.execution
    profile, caller, audience = execution.profile, execution.caller, execution.audience
    files = await execution.services.get(Terminals).files(profile, caller, audience, execution.spec.workspace)
    return await stored_files.save(profile, files, path, data)
