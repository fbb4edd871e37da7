"""View pending requests, grants and the audit log, or check whether a command needs approval."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from core.approvals import audit, grants, requests
from core.approvals.audit import AuditEntry
from core.base.errors import UsageError, UserError
from core.base.files import report_read_errors
from core.base.loose_json import parse_json_object
from core.base.text import Phrase, Text, block, code, lines, plain_text
from core.commands.command import CommandContext, Reply, Surface, command
from core.guard.risks import Place, Shell, Undo
from core.kanban.dispatch.approval_requests import open_worker_requests
from core.platforms.types import Address, Role


@command("approvals check", role=Role.ADMIN, on=Surface.CLI)
async def check(ctx: CommandContext, command: str | None = None, *, file: Path | None = None) -> Reply:
    """Check whether a command, or each line of a JSON Lines file, needs approval. Nothing is run."""
    from core.guard import guard  # loads tree-sitter

    if (command is None) == (file is None):
        raise UsageError("Give one command in quotes, or --file.")
    here, settings = str(Path.cwd()), ctx.services.profile.settings
    undo = Undo(here, settings.checkpoints.max_file_bytes) if settings.checkpoints.enabled else None
    place, deny = Place(here, here, confined=True, undo=undo), settings.approvals.deny
    commands = _read_commands(file) if file else [command or ""]
    for text in commands:
        verdict = guard.analyze(Shell(text, place), ctx.services.home.root, deny)
        needs = [f"It needs {right.key}." for right in sorted(verdict.rights)]
        reason = " ".join(filter(None, (plain_text(verdict.reason), *needs)))
        shown = (f"{verdict.ruling}: ", reason, f"\t{json.dumps(text, ensure_ascii=False)}" if file else "")
        ctx.show(Reply(shown, data={"command": text, "verdict": verdict.ruling, "reason": reason}))
    return Reply()


@command("approvals list", role=Role.ADMIN, aliases=("approvals pending",))
async def list_requests(ctx: CommandContext) -> Reply:
    """List pending approval requests."""
    waiting = await requests.list_pending(ctx.services, _group_of(ctx), await open_worker_requests(ctx.services))
    return Reply(requests.format_list(waiting) or Phrase("No request is waiting."), data=_as_dicts(waiting))


@command("approvals grants", role=Role.ADMIN)
async def list_grants(ctx: CommandContext) -> Reply:
    """List the standing approvals, which let commands run without asking again."""
    _require_private_chat(ctx)
    standing = await ctx.services.db.read(grants.list_all)
    listed = [("command_allowlist: ", code(glob)) for glob in ctx.services.profile.settings.command_allowlist]
    return Reply(
        lines(*map(_format_entry, standing), *listed) or Phrase("There are no grants."), data=_as_dicts(standing)
    )


@command("approvals revoke", role=Role.ADMIN)
async def revoke(ctx: CommandContext, grant: str) -> Reply:
    """Revoke one grant, or `all`."""
    db = ctx.services.db
    ids = [entry.id for entry in await db.read(grants.list_all)] if grant == "all" else [grant]
    for grant_id in ids:
        await db.write(partial(grants.revoke, grant_id=grant_id, by=ctx.caller))
        grants.notifier(ctx.services).notify()
    return Reply(Phrase("Grants revoked: {count}.", count=len(ids)), data={"revoked": ids})


@command("approvals log", role=Role.ADMIN)
async def show_log(ctx: CommandContext, *, limit: int = 20) -> Reply:
    """Show the latest decisions: what was flagged, for whom, and who or what decided."""
    _require_private_chat(ctx)
    if not 0 < limit < 2**63:
        raise UsageError("--limit must be 1 or more.")
    entries = await ctx.services.db.read(lambda tx: audit.list_latest(tx, limit))
    return Reply(
        lines(*map(_format_entry, entries)) or Phrase("Nothing has been flagged yet."), data=_as_dicts(entries)
    )


def _group_of(ctx: CommandContext) -> Address | None:
    """Return the chat's address if the command was sent in a group."""
    return ctx.inbox_event.to if ctx.inbox_event and not ctx.inbox_event.to.direct else None


def _require_private_chat(ctx: CommandContext) -> None:
    if _group_of(ctx):
        raise UserError("That shows commands from other people's chats. Ask for it in a direct message.")


def _read_commands(file: Path) -> list[str]:
    with report_read_errors(file):
        numbered = list(enumerate(file.read_bytes().splitlines(), 1))
    return [_parse_command_line(line, file, number) for number, line in numbered if line.strip()]


def _parse_command_line(line: bytes, file: Path, number: int) -> str:
    match parse_json_object(line):
        case {"command": str(text)}:
            return text
    raise UserError('{file}, line {number}: expected JSON such as {{"command": "ls"}}.', file=str(file), number=number)


def _format_entry(entry: AuditEntry) -> Text:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.decided_at or entry.at))
    decision = f"{entry.decision} ({entry.decided_by})" if entry.decided_by else entry.decision
    where = f"{entry.audience} → {entry.recipient}" if entry.recipient else entry.audience
    details = "  ".join(filter(None, (when, decision, entry.caller, where, *entry.rights, entry.directory)))
    return lines((code(entry.id), f"  {details}"), block(entry.subject))


def _as_dicts(entries: Sequence[requests.ApprovalRequest]) -> list[dict[str, object]]:
    return [asdict(entry) for entry in entries]
