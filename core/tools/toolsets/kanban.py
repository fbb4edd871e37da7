"""The board, for a card's worker and for the agent in a chat. Both act with their caller's rights."""

import asyncio
import base64
import binascii
import json
import posixpath
import shlex
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from core.agent.turn import Turn
from core.approvals.risks import FileWrite, Risk, Shell
from core.board import agents, attachments, attempts, briefing, drafts, goals, links, owners, queries, rules
from core.board.agents import Access, is_worker
from core.board.cards import BlockKind, Card, Json, WorkspaceKind
from core.board.desk import Desk, Rule
from core.board.drafts import GOAL_TURNS, Draft, Workspace
from core.board.queries import Selector
from core.board.service import BoardService
from core.board.worker import card_source
from core.refusal import Refusal
from core.storage.sqlite import StorageFailure
from core.terminals.terminal import open_terminal
from core.tools.tool import Effect, Output, Tool, ToolContext, ToolFunction, tool

MOST_LISTED = 200
MOST_ARTIFACTS = 20  # they are all in memory at once


def _is_not_worker(turn: Turn) -> bool:
    return not is_worker(turn)


def _ok(**facts: object) -> str:
    return json.dumps({"ok": True, **facts}, ensure_ascii=False)


def _board_tool(**options: Any) -> Callable[[ToolFunction], Tool]:
    """Its refusals are JSON, like its results."""

    def define(function: ToolFunction) -> Tool:
        @wraps(function)
        async def answering_in_json(ctx: ToolContext, **arguments: object) -> str | Output:
            try:
                return await function(ctx, **arguments)
            except StorageFailure:
                raise
            except Refusal as refusal:
                return Output(json.dumps({"error": str(refusal)}, ensure_ascii=False), failed=True)

        return tool(toolset="kanban", **options)(answering_in_json)

    return define


async def _settle(access: Access, rule: Rule[[], Card]) -> Output:
    card = await access.settle(rule)
    return Output(_ok(task_id=card.id, status=card.status), final=is_worker(access.turn))


async def _workspace_risk(ctx: ToolContext, workspace_kind: str | None, workspace_path: str | None) -> Risk | None:
    """A card's worker may write all over its workspace, and git makes a worktree outside the sandbox."""
    if not ctx.turn.caller.is_admin or not (workspace_path or workspace_kind == "worktree"):
        return None
    terminal = await open_terminal(ctx.turn)
    path, place = await terminal.files.resolve(workspace_path or "."), await terminal.place()
    terminal.files.check_open(workspace_path or ".", path)
    if workspace_kind == "worktree":
        repository = shlex.quote(path) if workspace_path else "BOARD_REPOSITORY"
        return Shell(f"git -C {repository} worktree add", place, unconfined=True)
    return None if path == place.workspace else FileWrite(path, place, unconfined=True)


@_board_tool(effect=Effect.REPEATABLE, risk=_workspace_risk)
async def kanban_create(
    ctx: ToolContext,
    title: str,
    assignee: str,
    body: str | None = None,
    parents: list[str] | None = None,
    tenant: str | None = None,
    priority: int = 0,
    workspace_kind: WorkspaceKind | None = None,
    workspace_path: str | None = None,
    triage: bool = False,
    idempotency_key: str | None = None,
    max_runtime_seconds: int | None = None,
    initial_status: Literal["running", "blocked"] | None = None,
    skills: list[str] | None = None,
    goal_mode: bool = False,
    goal_max_turns: int | None = None,
    board: str | None = None,
) -> str:
    """Give a task to a profile, in the background. It starts once its parents (task ids) are done."""
    access, turn = await Access.open(ctx.turn, board), ctx.turn
    path = workspace_path and await (await open_terminal(ctx.turn)).files.resolve(workspace_path)
    kind = workspace_kind or (path and "dir")
    draft = Draft(
        title=access.mask(title),
        body=access.mask(body),
        assignee=assignee,
        parents=parents or (),
        tenant=tenant,
        priority=priority,
        status="blocked" if initial_status == "blocked" else "triage" if triage else None,
        workspace=Workspace.parse(f"{kind}:{path}" if path else kind or "scratch"),
        skills=skills or (),
        max_runtime=max_runtime_seconds or None,
        goal_turns=(goal_max_turns or GOAL_TURNS) if goal_mode else None,
        key=idempotency_key or f"{turn.session.id}:{ctx.key}",  # a crash repeats the call, but not the card
        session=turn.session.id,
    )
    await owners.vouch_for(turn.services, turn.caller, access.origin)
    card, subscribed = await access.run(agents.create, draft, access.follower, inherits_workspace=not kind)
    facts: Json = {"task_id": card.id, "status": card.status, "subscribed": subscribed}
    if card.assignee not in (roster := await turn.services.get(BoardService).roster()):
        facts["warning"] = f"No such profile, so it will not start. The profiles are: {', '.join(roster)}."
    return _ok(**facts)


@_board_tool(effect=Effect.READ_ONLY, rare=True)
async def kanban_show(ctx: ToolContext, task_id: str | None = None, board: str | None = None) -> str:
    """Read a task, and see which profiles there are."""
    access = await Access.open(ctx.turn, board)
    detail = (await access.run(queries.detail, access.card(task_id))).json()
    told = await access.run(briefing.for_card, access.card(task_id))
    recent = {key: detail[key][-20:] for key in ("events", "comments", "runs")}
    return _ok(**detail | recent, worker_context=told.text, profiles=await ctx.turn.services.get(BoardService).roster())


@_board_tool(effect=Effect.REPEATABLE, rare=True)
async def kanban_complete(
    ctx: ToolContext,
    summary: str | None = None,
    result: str | None = None,
    metadata: dict[str, Any] | None = None,
    artifacts: list[str] | None = None,
    created_cards: list[str] | None = None,
    task_id: str | None = None,
    board: str | None = None,
) -> Output:
    """Finish a task with a summary. Artifacts are paths of files to hand over."""
    access, turn = await Access.open(ctx.turn, board), ctx.turn
    card_id, (summary, result, metadata) = access.card(task_id), access.mask((summary, result, metadata))
    if not (said := (summary or result or "").strip()):
        raise Refusal("Give a summary of what was done.")
    if len(artifacts or ()) > MOST_ARTIFACTS:
        raise Refusal("Name at most {count} artifacts. Put more in an archive.", count=MOST_ARTIFACTS)
    own = card_source(turn.services).card_of(turn) if is_worker(turn) else None
    if own and own.goal_turns and (missing := await goals.shortfall(turn, own, said)) is not None:
        if goals.is_last_turn(turn, own):
            return await _settle(access, partial(goals.give_up, card=own, missing=missing))
        raise Refusal("{cause}", cause=goals.UNMET + missing)
    files = {path: await _artifact(turn, path) for path in artifacts or ()}

    async def complete(desk: Desk) -> Card:
        made = await queries.created_in_session(desk, created_cards, turn.session.id) if created_cards else []
        if invented := set(created_cards or ()) - {card.id for card in made}:
            raise Refusal("You did not create {cards}, so the task is still open.", cards=", ".join(sorted(invented)))
        added = [await attachments.attach(desk, card_id, posixpath.basename(path), files[path]) for path in files]
        names = [each.filename for each in added]
        return await rules.complete(desk, card_id, result=result, summary=summary, metadata=metadata, artifacts=names)

    return await _settle(access, complete)


async def _artifact(turn: Turn, path: str) -> bytes:
    return await _without_secrets(turn, await (await open_terminal(turn)).files.read(path, attachments.LARGEST))


async def _without_secrets(turn: Turn, content: bytes) -> bytes:
    return await asyncio.to_thread(turn.services.secrets.mask_bytes, content)


@_board_tool(effect=Effect.REPEATABLE, rare=True)
async def kanban_block(
    ctx: ToolContext, reason: str, kind: BlockKind | None = None, task_id: str | None = None, board: str | None = None
) -> Output:
    """Stop a task and put the reason to a person. Kind `dependency` waits for its parents instead."""
    access = await Access.open(ctx.turn, board)
    if not reason.strip():
        raise Refusal("Give the reason.")
    return await _settle(
        access, partial(rules.block, card_id=access.card(task_id), reason=access.mask(reason), kind=kind)
    )


@_board_tool(effect=Effect.REPEATABLE, offered=is_worker)
async def kanban_heartbeat(
    ctx: ToolContext, note: str | None = None, task_id: str | None = None, board: str | None = None
) -> str:
    """Note your progress."""
    access = await Access.open(ctx.turn, board)
    await access.run(
        attempts.heartbeat, access.card(task_id), access.mask(note), ctx.turn.services.get(BoardService).lease_seconds
    )
    return _ok()


@_board_tool(effect=Effect.UNREPEATABLE, rare=True)
async def kanban_comment(ctx: ToolContext, body: str, task_id: str | None = None, board: str | None = None) -> str:
    """Comment on any task."""
    access = await Access.open(ctx.turn, board)
    return _ok(task_id=(await access.run(rules.comment, access.card(task_id), access.mask(body))).id)


@_board_tool(effect=Effect.REPEATABLE, rare=True)
async def kanban_link(ctx: ToolContext, parent_id: str, child_id: str, board: str | None = None) -> str:
    """Make the child wait for the parent."""
    child = await (await Access.open(ctx.turn, board)).run(links.link, parent_id, child_id)
    return _ok(parent_id=parent_id, child_id=child.id, status=child.status)


@_board_tool(effect=Effect.UNREPEATABLE, rare=True)
async def kanban_attach(
    ctx: ToolContext, filename: str, content_base64: str, task_id: str | None = None, board: str | None = None
) -> str:
    """Attach a small file to a task."""
    try:
        content = base64.b64decode("".join(content_base64.split()), validate=True)
    except (binascii.Error, ValueError):
        raise Refusal("content_base64 is not base64.") from None
    return await _attach(await Access.open(ctx.turn, board), task_id, filename, content)


@_board_tool(effect=Effect.UNREPEATABLE, rare=True)
async def kanban_attach_url(ctx: ToolContext, url: str, task_id: str | None = None, board: str | None = None) -> str:
    """Download a file and attach it to a task."""
    from core.tools.web.fetching import fetch

    access, page = await Access.open(ctx.turn, board), await fetch(ctx.turn.profile, url, attachments.LARGEST)
    name = posixpath.basename(unquote(urlsplit(page.url).path)).lstrip(".") or "download"
    return await _attach(access, task_id, name, page.content, page.media_type)


async def _attach(access: Access, task_id: str | None, name: str, content: bytes, kind: str | None = None) -> str:
    added = await access.run(
        attachments.attach, access.card(task_id), name, await _without_secrets(access.turn, content), kind
    )
    return _ok(attachment_id=added.id, filename=added.filename, size=added.size)


@_board_tool(effect=Effect.READ_ONLY, rare=True)
async def kanban_attachments(ctx: ToolContext, task_id: str | None = None, board: str | None = None) -> str:
    """List a task's files."""
    access = await Access.open(ctx.turn, board)
    return _ok(attachments=[vars(each) for each in await access.run(attachments.listed, access.card(task_id))])


@_board_tool(effect=Effect.READ_ONLY, offered=_is_not_worker, rare=True)
async def kanban_list(
    ctx: ToolContext,
    assignee: str | None = None,
    status: Selector | None = None,
    tenant: str | None = None,
    include_archived: bool = False,
    limit: int = 50,
    board: str | None = None,
) -> str:
    """List tasks, and the profiles that can take them."""
    access, limit = await Access.open(ctx.turn, board), min(max(limit, 1), MOST_LISTED)
    cards = await access.run(
        queries.select,
        status=status,
        archived=include_archived,
        limit=limit + 1,
        assignee=drafts.profile_name(assignee),
        tenant=tenant,
    )
    keys = ("id", "title", "assignee", "status", "priority", "tenant", "reason")
    tasks = [{key: getattr(card, key) for key in keys} for card in cards[:limit]]
    return _ok(tasks=tasks, truncated=len(cards) > limit, profiles=await ctx.turn.services.get(BoardService).roster())


@_board_tool(effect=Effect.REPEATABLE, offered=_is_not_worker, rare=True)
async def kanban_unblock(ctx: ToolContext, task_id: str, board: str | None = None) -> str:
    """Let a blocked task go on."""
    card = await (await Access.open(ctx.turn, board)).run(rules.unblock, task_id)
    return _ok(task_id=card.id, status=card.status)
