"""List, export, rename and erase everyone's sessions."""

import json
import os
import re
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

from adapters import PLATFORMS
from core.base import text_tables
from core.base.errors import UsageError, UserError
from core.base.files import expand_user, report_write_errors
from core.base.text import Phrase, block, bold, code, truncate_line
from core.commands.command import Arg, CommandContext, Reply, RestOfLine, Surface, command
from core.platforms.types import CONSOLE, Role
from core.sessions import session_queries, sessions
from core.storage.sqlite import Row, Tx
from gateway.commands.backup import check_destination
from gateway.tty import prompts
from gateway.tty.printer import terminal_json
from gateway.tty.progress import progress_line

if TYPE_CHECKING:
    from core.maintenance.erase_sessions import EraseResult

Id = Annotated[str, Arg("its id, or the start of it", metavar="ID")]
PlatformName = Annotated[str, Arg(f"{', '.join(PLATFORMS)}, cli, or background for jobs and cards", metavar="PLATFORM")]
Owner = Annotated[str, Arg("such as telegram:111222333", metavar="PERSON")]
Yes = Annotated[bool, Arg("do not ask", flags=("-y",))]


@command("sessions list", role=Role.ADMIN, on=Surface.CLI, aliases=("sessions", "sessions ls"))
async def list_sessions(ctx: CommandContext, *, source: PlatformName = "", owner: Owner = "", limit: int = 20) -> Reply:
    """List sessions, the latest first. --limit 0 lists all."""
    found = await ctx.services.db.read(lambda tx: session_queries.list_recent(tx, _platform(source), owner, limit))
    if not found:
        return Reply(Phrase("There are no sessions."), [])
    text = "\n".join(text_tables.format_table([_columns(row) for row in found]))
    return Reply(block(text), [dict(row) for row in found])


@command("sessions export", role=Role.ADMIN, on=Surface.CLI)
async def export(
    ctx: CommandContext,
    output: Annotated[str, Arg("a new file, or - to print", metavar="FILE")] = "-",
    *,
    session_id: Id = "",
    source: PlatformName = "",
    owner: Owner = "",
) -> Reply:
    """Write sessions with all their messages as JSON, one session a line."""

    def choose(tx: Tx) -> list[Row]:
        return session_queries.list_matching(tx, _platform(source), owner, _find(tx, session_id) if session_id else "")

    db = ctx.services.db
    found = await db.read(choose)
    if output == "-":
        for row in found:
            exported = await db.read(partial(session_queries.export, session=row))
            ctx.show(Reply(json.dumps(exported), exported))
        return Reply()
    check_destination(ctx, expand_user(output))
    with report_write_errors(output), _new_private_file(expand_user(output)) as file, progress_line() as progress:
        for count, row in enumerate(found):
            exported = await db.read(partial(session_queries.export, session=row))
            print(terminal_json(exported), file=file)
            progress(Phrase("Exported {count} of {total}…", count=count, total=len(found)))
    message = Phrase("Wrote {count} sessions to {path}.", count=len(found), path=output)
    return Reply(message, {"path": output, "count": len(found)})


@command("sessions rename", role=Role.ADMIN, on=Surface.CLI)
async def rename(ctx: CommandContext, session: Id, title: RestOfLine) -> Reply:
    """Give a session a title."""
    if not (title := sessions.parse_title(title)):
        raise UsageError("Give the new title.")

    def write(tx: Tx) -> str:
        found = _find(tx, session)
        sessions.set_title(tx, found, title)
        return found

    found = await ctx.services.db.write(write)
    return Reply(
        Phrase("{id} is now called {title}.", id=code(found), title=bold(title)), {"id": found, "title": title}
    )


@command("sessions delete", role=Role.ADMIN, on=Surface.CLI, aliases=("sessions rm",))
async def delete(ctx: CommandContext, session: Id, *, yes: Yes = False) -> Reply:
    """Erase a session, with its subagents' sessions, its files, and its tool and job output."""
    found = await ctx.services.db.read(lambda tx: _find(tx, session))
    prompts.confirm_deletion(Phrase("Erase the session {id}?", id=found), yes=yes)
    return await _erase(ctx, [found], keep_current=False)


@command("sessions prune", role=Role.ADMIN, on=Surface.CLI)
async def prune(
    ctx: CommandContext,
    *,
    older_than: Annotated[str, Arg("days, or such as 12h or 2w; unset: sessions.retention_days", metavar="AGE")] = "",
    source: PlatformName = "",
    owner: Owner = "",
    dry_run: Annotated[bool, Arg("only count them")] = False,
    yes: Yes = False,
) -> Reply:
    """Erase old idle sessions, except each conversation's current one."""
    from core.maintenance.erase_sessions import list_stale  # loads pydantic

    days = _parse_age_in_days(older_than) if older_than else ctx.services.profile.settings.sessions.retention_days

    def choose(tx: Tx) -> list[str]:
        wanted = {row["id"] for row in session_queries.list_matching(tx, _platform(source), owner)}
        return [session for session in list_stale(tx, days) if session in wanted]

    found = await ctx.services.db.read(choose)
    message = Phrase("{count} sessions have been idle for {days} days.", count=len(found), days=f"{days:g}")
    if dry_run or not found:
        return Reply(message, {"deleted": [], "stale": found})
    prompts.confirm_deletion((message, " ", Phrase("Erase them?")), yes=yes)
    return await _erase(ctx, found, keep_current=True)


@command("sessions erase-person", role=Role.ADMIN, on=Surface.CLI)
async def erase_person(ctx: CommandContext, person: Owner, *, yes: Yes = False) -> Reply:
    """Erase one person's sessions, jobs, cards, files, workspaces, memories, skills and sign-ins."""
    from core.maintenance import erase_person  # loads pydantic

    if not re.fullmatch(r"[a-z][a-z0-9_]*:[^\s/]+", person):
        raise UsageError("Give a platform and a user's id, such as telegram:111222333.")
    prompts.confirm_deletion(Phrase("Erase everything that is stored for {person}?", person=person), yes=yes)
    with progress_line() as progress:
        return _report(await erase_person.erase_person(ctx.services, person, progress))


async def _erase(ctx: CommandContext, chosen: list[str], *, keep_current: bool) -> Reply:
    from core.maintenance.erase_sessions import erase  # loads pydantic

    with progress_line() as progress:
        return _report(await erase(ctx.services, chosen, keep_current=keep_current, progress=progress))


def _report(erased: "EraseResult") -> Reply:
    busy = [Phrase("{id} was left, as a turn is running in it.", id=code(session)) for session in erased.busy]
    message = Phrase("Erased {count} sessions.", count=len(erased.sessions))
    warnings = (*busy, *erased.warnings)
    return Reply(
        message, {"deleted": erased.sessions, "busy": erased.busy}, warnings=warnings, exit_code=1 if warnings else 0
    )


def _find(tx: Tx, typed: str) -> str:
    """Return the id of the one session whose id is, or starts with, `typed`."""
    found = session_queries.ids_starting_with(tx, typed, limit=2)
    if not found:
        raise UserError(
            "There is no session {id}. {command} lists them.", id=typed, command=code("talaria sessions list")
        )
    if len(found) > 1 and found[0] != typed:
        raise UserError("More than one id starts with {id}.", id=typed)
    return found[0]


def _platform(source: str) -> str:
    return CONSOLE if source.lower() == "cli" else source.lower()


def _parse_age_in_days(age: str) -> float:
    if not (parts := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([hdw]?)", age.strip().lower())):
        raise UsageError("“{age}” is not an age. Give days, or one such as 12h or 2w.", age=age)
    return float(parts[1]) * {"h": 1 / 24, "w": 7}.get(parts[2], 1)


def _columns(row: Row) -> list[str]:
    when, label = datetime.fromtimestamp(row["active_at"]), truncate_line(row["title"] or row["preview"] or "", 40)
    return [row["id"], f"{when:%Y-%m-%d %H:%M}", row["owner"], f"{row['messages']:>4}", label]


def _new_private_file(path: Path) -> TextIO:
    return open(path, "x", encoding="utf-8", opener=partial(os.open, mode=0o600))
