"""View pending requests, grants and the audit log, or check whether a command needs approval."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from core.approvals import audit, grants, requests
from core.approvals.audit import Entry
from core.approvals.risks import Place, Shell
from core.board.requests import unanswered_on_board
from core.chat.vocabulary import Address, Role
from core.commands.command import CommandContext, Reply, Surface, command
from core.files import reading
from core.loose_json import object_in
from core.refusal import Misuse, Refusal
from core.text import Phrase, Text, block, code, lines, plain


@command("approvals check", role=Role.ADMIN, on=Surface.CLI)
async def check(ctx: CommandContext, command: str | None = None, *, file: Path | None = None) -> Reply:
    """Check whether a command, or each line of a JSON Lines file, needs approval. Nothing is run."""
    from core.approvals import guard  # the other commands start faster without the parser

    if (command is None) == (file is None):
        raise Misuse("Give one command in quotes, or --file.")
    here, deny = str(Path.cwd()), ctx.services.profile.settings.approvals.deny
    for text in _commands_in(file) if file else [command or ""]:
        verdict = guard.judge(Shell(text, Place(here, here, confined=True)), ctx.services.home.root, deny)
        shown = (f"{verdict.ruling}: ", verdict.reason, f"\t{json.dumps(text, ensure_ascii=False)}" if file else "")
        ctx.show(Reply(shown, data={"command": text, "verdict": verdict.ruling, "reason": plain(verdict.reason)}))
    return Reply()


@command("approvals list", role=Role.ADMIN, aliases=("approvals pending",))
async def list_requests(ctx: CommandContext) -> Reply:
    """List pending approval requests."""
    waiting = await requests.waiting(ctx.services, _group_of(ctx), await unanswered_on_board(ctx.services))
    return Reply(requests.listing(waiting) or Phrase("No request is waiting."), data=_data(waiting))


@command("approvals grants", role=Role.ADMIN)
async def list_grants(ctx: CommandContext) -> Reply:
    """List the standing approvals, which let commands run without asking again."""
    _keep_from_groups(ctx)
    standing = await ctx.services.db.read(grants.standing)
    listed = [("command_allowlist: ", code(glob)) for glob in ctx.services.profile.settings.command_allowlist]
    return Reply(lines(*map(_shown, standing), *listed) or Phrase("There are no grants."), data=_data(standing))


@command("approvals revoke", role=Role.ADMIN)
async def revoke(ctx: CommandContext, grant: str) -> Reply:
    """Revoke one grant, or `all`."""
    db = ctx.services.db
    ids = [each.id for each in await db.read(grants.standing)] if grant == "all" else [grant]
    for each in ids:
        await db.write(partial(grants.revoke, grant_id=each, by=ctx.caller))
    return Reply(Phrase("Grants revoked: {count}.", count=len(ids)), data={"revoked": ids})


@command("approvals log", role=Role.ADMIN)
async def show_log(ctx: CommandContext, *, limit: int = 20) -> Reply:
    """Show the latest decisions: what was flagged, for whom, and who or what decided."""
    _keep_from_groups(ctx)
    if not 0 < limit < 2**63:
        raise Misuse("--limit must be 1 or more.")
    entries = await ctx.services.db.read(lambda tx: audit.latest(tx, limit))
    return Reply(lines(*map(_shown, entries)) or Phrase("Nothing has been flagged yet."), data=_data(entries))


def _group_of(ctx: CommandContext) -> Address | None:
    return ctx.visit.to if ctx.visit and not ctx.visit.to.direct else None


def _keep_from_groups(ctx: CommandContext) -> None:
    if _group_of(ctx):
        raise Refusal("That shows commands from other people's chats. Ask for it in a direct message.")


def _commands_in(file: Path) -> list[str]:
    with reading(file):
        numbered = list(enumerate(file.read_bytes().splitlines(), 1))
    return [_command_on(line, file, number) for number, line in numbered if line.strip()]


def _command_on(line: bytes, file: Path, number: int) -> str:
    match object_in(line):
        case {"command": str(text)}:
            return text
    raise Refusal('{file}, line {number}: expected JSON such as {{"command": "ls"}}.', file=str(file), number=number)


def _shown(entry: Entry) -> Text:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.decided_at or entry.at))
    decision = f"{entry.decision} ({entry.decided_by})" if entry.decided_by else entry.decision
    return lines((code(entry.id), f"  {when}  {decision}  {entry.caller}  {entry.directory}"), block(entry.subject))


def _data(entries: Sequence[requests.Request]) -> list[dict[str, object]]:
    return [asdict(entry) for entry in entries]
