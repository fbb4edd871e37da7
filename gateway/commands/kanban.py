"""The `kanban` commands that start processes or servers. The others are in `core.builtin.commands.kanban`."""

from pathlib import Path
from typing import Annotated

from core.base.host import Host, HostKind
from core.base.text import Phrase, Text, code, lines
from core.builtin.commands.kanban.context import BoardContext, board_command
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.kanban.cards import queries
from core.platforms.types import Role

MAX_IDS_SHOWN = 20
_REPORT_LABELS = {
    "reclaimed": Phrase("Taken back from lost workers"),
    "promoted": Phrase("Now ready"),
    "crashed": Phrase("Crashed"),
    "timed_out": Phrase("Out of time"),
    "stale": Phrase("Silent for too long"),
    "auto_blocked": Phrase("Blocked after too many failures"),
    "auto_assigned_default": Phrase("Given to the default assignee"),
    "skipped_unassigned": Phrase("Waiting for an assignee"),
    "skipped_nonspawnable": Phrase("Assigned to a profile that is not on this machine"),
    "skipped_per_profile_capped": Phrase("Waiting until their profile has a free worker"),
}

Count = Annotated[int | None, Arg(metavar="N")]


@board_command("dispatch", role=Role.ADMIN)
async def dispatch(
    ctx: BoardContext,
    *,
    dry_run: Annotated[bool, Arg("show what would happen, and change nothing")] = False,
    max_: Annotated[Count, Arg("start at most this many")] = None,
    failure_limit: Count = None,
) -> Reply:
    """Run the dispatcher once. The workers that it starts continue in the background."""
    from gateway.service.dispatcher_process import dispatch_once  # loads pydantic

    report = await dispatch_once(ctx, dry_run=dry_run, max_starts=max_, failure_limit=failure_limit)
    count = len(report["spawned"])
    heading = Phrase("Would start {count}.", count=count) if dry_run else Phrase("Started {count}.", count=count)
    rows: list[Text] = [heading]
    for card in report["spawned"]:
        rows.append(("  ", code(card["task_id"]), f"  {card['assignee']}  {card['workspace']}".rstrip()))
    rows += [
        (label, f": {_format_report_value(report[name])}") for name, label in _REPORT_LABELS.items() if report.get(name)
    ]
    return Reply(lines(*rows), report)


def _format_report_value(value: object) -> str:
    """Format one field of a dispatch report: a count, or a list of cards given as ids or as dicts."""
    if not isinstance(value, list):
        return str(value)
    ids = [card["task_id"] if isinstance(card, dict) else card for card in value]
    text = ", ".join(ids[:MAX_IDS_SHOWN])
    return f"{text}, …" if len(ids) > MAX_IDS_SHOWN else text


@board_command("daemon", role=Role.ADMIN, on=Surface.CLI)
async def daemon(
    ctx: BoardContext,
    *,
    interval: Annotated[float | None, Arg("the longest wait between dispatcher ticks", metavar="SECONDS")] = None,
    max_: Annotated[Count, Arg("running cards per board")] = None,
    failure_limit: Count = None,
    pidfile: Path | None = None,
    verbose: Annotated[bool, Arg("log each card that starts", flags=("-v",))] = False,
    force: Annotated[bool, Arg("ignored: dispatchers can run side by side")] = False,
) -> Reply:
    """Run a dispatcher in the foreground."""
    from gateway.service.dispatcher_process import run_dispatcher  # loads pydantic

    return Reply(exit_code=await run_dispatcher(ctx.services, interval, max_, failure_limit, pidfile, verbose=verbose))


@command("kanban work", role=Role.ADMIN, on=Surface.CLI, hidden=True)
async def work(ctx: CommandContext, suffix: str, *, failure_limit: Count = None) -> Reply:
    """Run the workers that one `kanban dispatch` started, and exit when they finish."""
    from gateway.service.dispatcher_process import run_detached  # loads pydantic

    return Reply(exit_code=await run_detached(ctx.services, Host(HostKind.DETACHED, suffix), failure_limit))


@board_command("mcp", role=Role.ADMIN, on=Surface.CLI)
async def mcp(
    ctx: BoardContext,
    *,
    name: Annotated[str | None, Arg("the author of its cards and comments; defaults to the client's name")] = None,
) -> Reply:
    """Serve the board to an outside agent, over MCP on stdio."""
    from gateway.api.mcp_server import BoardServer  # loads mcp

    await ctx.board.read(queries.board_of, "")  # reject an unknown board at the start, where the client shows it
    await BoardServer(ctx.services, ctx.board.slug if ctx.named else None, name).serve()
    return Reply()
