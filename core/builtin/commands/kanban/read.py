"""The commands that show boards and cards, and the handler of the board's buttons."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated, Literal

from core.base.errors import UsageError
from core.base.text import Phrase, Text, bold, code, lines
from core.builtin.commands.kanban import formatting
from core.builtin.commands.kanban.context import BoardContext, CardId, board_command
from core.commands.command import Arg, Reply, Surface
from core.commands.listing import more_in_private
from core.kanban.cards import creation, queries, rules
from core.kanban.cards.card import Card, Json
from core.kanban.cards.queries import SortOrder, StatusFilter
from core.kanban.cards.transaction import BoardTx
from core.kanban.chat import views
from core.kanban.diagnostics import DispatchInfo, find_problems
from core.kanban.service import BoardService
from core.platforms.types import Role
from core.storage.tasks import wait_for_event

MAX_CARDS_IN_CHAT = 40
MAX_DIAGNOSTICS_IN_CHAT = 25

StateType = Annotated[Literal["status", "outcome"] | None, Arg("with --state-name, show only those runs")]
Interval = Annotated[float, Arg("the longest wait between checks", metavar="SECONDS")]


@board_command("")
async def overview(ctx: BoardContext, *, page: int = 1) -> Reply:
    """Show the board's columns."""
    return await _overview_reply(ctx, page)


@board_command("press", on=Surface.CHAT, hidden=True)
async def press(
    ctx: BoardContext, action: Literal["details", "start", "resume", "cancel", "page"], card: CardId, page: int = 1
) -> Reply:
    """Handle a press of one of the board's buttons. The card's id determines the board."""
    ctx = replace(ctx, board=replace(ctx.board, slug=await ctx.board.read(queries.board_of, card)))
    if action == "page":
        return replace(await _overview_reply(ctx, page), in_place=True)
    if action == "details":
        return await _detail_reply(ctx, card, lambda run: True)
    if action == "cancel":
        await ctx.board.write(rules.cancel, card)
        return Reply(Phrase("{name} cancelled {card}.", name=ctx.caller.name, card=code(card)))
    if action == "start":
        await ctx.board.write(
            rules.start, card, ctx.services.profile.settings.kanban.default_assignee or ctx.profile.name
        )
    else:
        await ctx.board.write(rules.resume, card)
    return Reply()


@board_command("list", aliases=("ls",))
async def list_cards(
    ctx: BoardContext,
    *,
    assignee: str | None = None,
    mine: Annotated[bool, Arg("only the active profile's cards")] = False,
    status: StatusFilter | None = None,
    tenant: str | None = None,
    session: str | None = None,
    workflow_template_id: str | None = None,
    step_key: str | None = None,
    archived: Annotated[bool, Arg("include archived cards")] = False,
    sort: SortOrder = "priority",
    limit: Annotated[int | None, Arg("list at most this many", metavar="N")] = None,
) -> Reply:
    """List cards."""
    creation.check_range("--limit", limit)
    profile = assignee.strip().lower() if assignee else None
    if mine:
        # No card is assigned to "", so asking for two different profiles lists nothing.
        profile = ctx.services.home.profile if profile in (None, ctx.services.home.profile) else ""
    if ctx.inbox_event and (limit is None or limit > MAX_CARDS_IN_CHAT):
        limit = MAX_CARDS_IN_CHAT + 1  # the extra card shows that there are more
    cards = await ctx.board.read(
        queries.select,
        status=status,
        archived=archived,
        order=sort,
        limit=limit,
        assignee=profile,
        tenant=tenant,
        session_id=session,
        workflow_template_id=workflow_template_id,
        current_step_key=step_key,
    )
    data = [card.json() for card in cards]
    elsewhere = more_in_private(ctx, await ctx.board.read(queries.count_more_in_private))
    if not cards:
        return Reply(lines(Phrase("No cards match."), elsewhere), data)
    if not ctx.inbox_event:
        return Reply(formatting.format_table(cards), data)
    more = (
        Phrase("There are more cards. Filter them with --status, or page through /kanban.")
        if len(cards) > MAX_CARDS_IN_CHAT
        else None
    )
    return Reply(lines(*map(views.status_line, cards[:MAX_CARDS_IN_CHAT]), more, elsewhere), data)


@board_command("show")
async def show(
    ctx: BoardContext, card: CardId, *, state_type: StateType = None, state_name: str | None = None
) -> Reply:
    """Show a card, what it waits for, and its history."""
    return await _detail_reply(ctx, card, _run_filter(state_type, state_name))


@board_command("runs")
async def runs(
    ctx: BoardContext, card: CardId, *, state_type: StateType = None, state_name: str | None = None
) -> Reply:
    """List the attempts at a card."""
    found = list(filter(_run_filter(state_type, state_name), await ctx.board.read(queries.runs, card)))
    return Reply(lines(*map(formatting.format_attempt, found)) or Phrase("No runs."), found)


@board_command("context")
async def context(ctx: BoardContext, card: CardId) -> Reply:
    """Show the context that a card's worker receives."""

    from core.kanban.dispatch import briefing

    worker_briefing = await ctx.board.read(briefing.for_card, card)
    return Reply(worker_briefing.text, worker_briefing.card.json() | {"context": worker_briefing.text})


@board_command("tail", on=Surface.CLI)
async def tail(ctx: BoardContext, card: CardId, *, interval: Interval = 1) -> Reply:
    """Print a card's events, then each new one."""
    seen = 0

    async def poll() -> None:
        nonlocal seen
        for event in await ctx.board.read(queries.events, card, seen):
            seen = event["id"]
            ctx.show(Reply(formatting.format_event(event), event))

    return await _follow(ctx, poll, interval)


@board_command("watch", on=Surface.CLI)
async def watch(
    ctx: BoardContext,
    *,
    assignee: str | None = None,
    tenant: str | None = None,
    kinds: Annotated[str, Arg("event kinds, separated by commas")] = "",
    interval: Interval = 0.5,
) -> Reply:
    """Print the board's events as they happen."""
    seen, wanted = None, set(kinds.replace(",", " ").split())

    async def poll() -> None:
        nonlocal seen
        events, seen = await ctx.board.write(
            queries.events_since, seen, assignee=creation.profile_name(assignee), tenant=tenant
        )
        for event in events:
            if event["kind"] in wanted or not wanted:
                ctx.show(Reply(formatting.format_event(event, named=True), event))

    return await _follow(ctx, poll, interval)


@board_command("stats")
async def stats(ctx: BoardContext) -> Reply:
    """Count the cards by status and by assignee."""
    found = await ctx.board.read(queries.stats)
    return Reply(_format_stats(found), found)


@board_command("status")
async def status(ctx: BoardContext) -> Reply:
    """Count the cards, and show each machine that dispatches them."""
    found, running = await ctx.board.read(queries.stats), await ctx.services.get(BoardService).has_dispatcher()
    dispatchers = await ctx.services.get(BoardService).dispatchers()
    rows = [
        Phrase(
            "  {machine} ({host}): {state}, last seen {at}, serves {profiles}",
            machine=bold(dispatcher["machine"]),
            host=dispatcher["host"],
            state=Phrase("running") if dispatcher["running"] else Phrase("offline"),
            at=formatting.format_time(dispatcher["last_seen_at"]),
            profiles=", ".join(dispatcher["profiles"]),
        )
        for dispatcher in dispatchers
    ]
    last = max((dispatcher["last_seen_at"] for dispatcher in dispatchers), default=None)
    text = lines(
        _format_stats(found),
        "",
        Phrase("A dispatcher is running.") if running else Phrase("No dispatcher is running."),
        *rows,
    )
    return Reply(text, found | {"dispatcher": {"running": running, "last_pass_at": last, "machines": dispatchers}})


@board_command("assignees")
async def assignees(ctx: BoardContext) -> Reply:
    """List the profiles, and the other names that cards are assigned to."""
    counts = (await ctx.board.read(queries.stats))["by_assignee"]
    profiles = await ctx.services.get(BoardService).all_profiles()
    local_profiles = ctx.services.home.profiles()
    found = [
        {
            "name": name,
            "on_disk": name in local_profiles,
            "counts": counts.get(name, {}),
            "description": profiles.get(name),
        }
        for name in sorted({*profiles, *counts})
    ]

    def row(name: str) -> Text:
        about = profiles[name] if name in profiles else Phrase("no such profile")
        return (
            bold(name),
            "  ",
            formatting.format_counts(counts.get(name, {})) or "-",
            ("  (", about, ")") if about else "",
        )

    return Reply(lines(*map(row, sorted({*profiles, *counts}))), found)


@board_command("diagnostics", role=Role.ADMIN, aliases=("diag",))
async def diagnostics(
    ctx: BoardContext,
    *,
    severity: Annotated[Literal["warning", "error", "critical"], Arg("the lowest severity to show")] = "warning",
    task: CardId | None = None,
) -> Reply:
    """Find cards that are stuck."""

    boards, fallback = ctx.services.get(BoardService), ctx.services.profile.settings.kanban.default_assignee
    dispatch_info = DispatchInfo(await boards.all_profiles(), fallback, await boards.has_dispatcher())
    found = await ctx.board.read(find_problems, dispatch_info, severity, task)
    rows = [
        lines(views.card_line(card), *(("  ", bold(each.severity), " ", each.title) for each in problems))
        for card, problems in (found[:MAX_DIAGNOSTICS_IN_CHAT] if ctx.inbox_event else found)
    ]
    if left_out := len(found) - len(rows):
        command_line = code("talaria kanban diagnostics")
        rows.append(Phrase("{count} more are stuck. {command} lists them all.", count=left_out, command=command_line))
    data = [
        {
            "task_id": card.id,
            "title": card.title,
            "status": card.status,
            "assignee": card.assignee,
            "diagnostics": [each.json() for each in problems],
        }
        for card, problems in found
    ]
    return Reply(lines(*rows) or Phrase("Nothing is stuck."), data)


async def _overview_reply(ctx: BoardContext, page: int) -> Reply:
    found = await ctx.board.read(queries.overview, page)
    post = views.overview_post(ctx.board.slug, found)
    data = {
        "counts": found.counts,
        "page": found.page,
        "pages": found.pages,
        "tasks": [card.json() for card in found.cards],
    }
    elsewhere = more_in_private(ctx, await ctx.board.read(queries.count_more_in_private))
    return Reply(lines(post.text, elsewhere), data, post.buttons)


async def _detail_reply(ctx: BoardContext, card: str, wanted: Callable[[Json], bool]) -> Reply:
    async def read(tx: BoardTx) -> tuple[queries.CardDetail, list[tuple[int, Card]], list[tuple[int, Card]]]:
        found = await queries.detail(tx, card)
        return (
            found,
            await queries.tree(tx, found.card, upwards=True),
            await queries.tree(tx, found.card, upwards=False),
        )

    unfiltered, *trees = await ctx.board.read(read)
    found = replace(unfiltered, runs=list(filter(wanted, unfiltered.runs)))
    prerequisites, dependents = (list(formatting.format_tree(steps, ctx.board.actor)) for steps in trees)
    text = formatting.format_detail(found, prerequisites, dependents, brief=ctx.inbox_event is not None)
    data = found.json() | {"latest_summary": unfiltered.latest_summary}
    return Reply(text, data, views.buttons(found.card, [found.card], details=False))


def _run_filter(key: str | None, value: str | None) -> Callable[[Json], bool]:
    if (key is None) != (value is None):
        raise UsageError("Use --state-type and --state-name together.")
    return lambda run: key is None or run[key] == value


async def _follow(ctx: BoardContext, poll: Callable[[], Awaitable[None]], interval: float) -> Reply:
    """Call `poll` after each change to the board, and at least every `interval` seconds, until interrupted."""
    with contextlib.suppress(asyncio.CancelledError):  # Ctrl-C is the normal way to stop
        async with ctx.board.store.subscribe() as changed:
            while True:
                changed.clear()
                await poll()
                await wait_for_event(changed, max(interval, 0.05))
    return Reply()


def _format_stats(found: Json) -> Text:
    age = found["oldest_ready_age_seconds"]
    return lines(
        formatting.format_counts(found["by_status"]) or Phrase("No cards."),
        *(("  ", bold(name), "  ", formatting.format_counts(counts)) for name, counts in found["by_assignee"].items()),
        None if age is None else Phrase("The oldest ready card has waited {seconds} s.", seconds=age),
    )
