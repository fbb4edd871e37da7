"""The board's tools, for a card's worker and for the agent in a chat. Both act with their caller's rights."""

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

from core.approvals.web import fetch_risk
from core.base.errors import UserError
from core.builtin.tools import conditions
from core.guard.risks import FileWrite, Risk, Shell
from core.kanban import agent_access, owners
from core.kanban.agent_access import AgentBoard, is_worker
from core.kanban.cards import attachments, attempts, creation, links, queries, rounds, rules
from core.kanban.cards.card import BlockKind, Card, Json, WorkspaceKind, scratch_workspace
from core.kanban.cards.creation import DEFAULT_GOAL_TURNS, CardWorkspace, NewCard
from core.kanban.cards.queries import StatusFilter
from core.kanban.cards.transaction import BoardOperation, BoardTx
from core.kanban.service import BoardService
from core.repos.access import require_usable
from core.runs.execution import Execution
from core.sessions import sessions
from core.sessions.sessions import Session
from core.storage.sqlite import StorageError, Tx
from core.tools.terminal import open_terminal
from core.tools.tool import Effect, Output, Tool, ToolContext, ToolFunction, tool

MAX_LISTED_CARDS = 200
MAX_ARTIFACTS = 20  # limited because they are all held in memory at once


def _ok(**fields: object) -> str:
    return json.dumps({"ok": True, **fields}, ensure_ascii=False)


def _board_tool(**options: Any) -> Callable[[ToolFunction], Tool]:
    """Like `tool`, for the kanban toolset. Errors are returned as JSON, as results are."""

    def define(function: ToolFunction) -> Tool:
        @wraps(function)
        async def with_json_errors(ctx: ToolContext, **arguments: object) -> str | Output:
            try:
                return await function(ctx, **arguments)
            except StorageError:
                raise
            except UserError as error:
                return Output(json.dumps({"error": str(error)}, ensure_ascii=False), failed=True)

        return tool(toolset="kanban", **options)(with_json_errors)

    return define


async def _finish(access: AgentBoard, operation: BoardOperation[[], Card]) -> Output:
    """Run an operation that completes or blocks a card. For a worker, this also ends its run."""
    card = await access.run_final(operation)
    return Output(_ok(task_id=card.id, status=card.status), final=is_worker(access.execution))


async def _workspace_risk(ctx: ToolContext, workspace_kind: str | None, workspace_path: str | None) -> Risk | None:
    """Return what must be approved before a card gets this workspace, if anything.

    The card's worker may write anywhere in its workspace, and git creates a worktree outside the sandbox.
    """
    if not ctx.execution.caller.is_admin or not (workspace_path or workspace_kind == "worktree"):
        return None
    terminal = await open_terminal(ctx.execution)
    path, place = await terminal.files.resolve(workspace_path or "."), await terminal.place()
    terminal.files.check_not_private(workspace_path or ".", path)
    if workspace_kind == "worktree":
        repository = shlex.quote(path) if workspace_path else "BOARD_REPOSITORY"
        return Shell(f"git -C {repository} worktree add", place, unconfined=True)
    return None if path == place.workspace else FileWrite(path, place, unconfined=True)


@_board_tool(
    effect=Effect.REPEATABLE,
    risk=_workspace_risk,
    rare_options=(
        *("tenant", "priority", "triage", "idempotency_key", "max_runtime_seconds", "initial_status", "skills"),
        *("workspace_kind", "workspace_path", "goal_mode", "goal_max_turns", "board"),
    ),
)
async def kanban_create(
    ctx: ToolContext,
    title: str,
    assignee: str,
    body: str | None = None,
    repo: str | None = None,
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
    access, execution = await AgentBoard.open(ctx.execution, board), ctx.execution
    path = workspace_path and await (await open_terminal(ctx.execution)).files.resolve(workspace_path)
    if repo:
        require_usable(execution.services.profile.settings, repo, execution.caller, execution.audience, is_agent=True)
    kind = workspace_kind or (path and "dir")
    new_card = NewCard(
        title=access.mask(title),
        body=access.mask(body),
        assignee=assignee,
        parents=parents or (),
        tenant=tenant,
        priority=priority,
        status=creation.initial_status(blocked=initial_status == "blocked", triage=triage),
        workspace=CardWorkspace.parse(f"{kind}:{path}" if path else kind or "scratch"),
        repo=repo or None,
        skills=skills or (),
        max_runtime=max_runtime_seconds or None,
        goal_turns=(goal_max_turns or DEFAULT_GOAL_TURNS) if goal_mode else None,
        # If a crash repeats this call, the key prevents a second card.
        key=idempotency_key or f"{execution.session.id}:{ctx.key}",
        session=execution.session.id,
    )
    await owners.record_owner(execution.services, execution.caller, access.origin)
    card, subscribed = await access.run(
        agent_access.create, new_card, access.subscriber, inherits_workspace=not (kind or repo)
    )
    fields: Json = {"task_id": card.id, "status": card.status, "subscribed": subscribed}
    if card.assignee not in (profiles := await execution.services.get(BoardService).all_profiles()):
        fields["warning"] = f"No such profile, so it will not start. The profiles are: {', '.join(profiles)}."
    return _ok(**fields)


@_board_tool(effect=Effect.READ_ONLY, deferred=True)
async def kanban_show(ctx: ToolContext, task_id: str | None = None, board: str | None = None) -> str:
    """Read a task, and see which profiles there are."""
    from core.kanban.dispatch import briefing

    access = await AgentBoard.open(ctx.execution, board)
    detail = (await access.run(queries.detail, access.card_id(task_id))).json()
    worker_briefing = await access.run(briefing.for_card, access.card_id(task_id))
    await _allow_reading_workspace(ctx.execution, worker_briefing.card)
    recent = {key: detail[key][-20:] for key in ("events", "comments", "runs")}
    return _ok(
        **detail | recent,
        worker_context=worker_briefing.text,
        profiles=await ctx.execution.services.get(BoardService).all_profiles(),
    )


async def _allow_reading_workspace(execution: Execution, card: Card) -> None:
    """Let the card's owner read its workspace from now on, in this session, if the card has the session's audience."""
    folder, session = scratch_workspace(card), execution.session.id
    if folder and (card.owner, card.readers) == (execution.caller.id, execution.audience):

        def allow(tx: Tx) -> Session:
            sessions.allow_reading(tx, session, card.owner, folder)
            return sessions.get(tx, session)

        execution.session = await execution.write(allow)


@_board_tool(effect=Effect.REPEATABLE, deferred=True)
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
    from core.kanban.dispatch import goals

    access, execution = await AgentBoard.open(ctx.execution, board), ctx.execution
    card_id = access.card_id(task_id)
    summary, result, metadata = access.mask((summary, result, metadata))
    if not (report := (summary or result or "").strip()):
        raise UserError("Give a summary of what was done.")
    if len(artifacts or ()) > MAX_ARTIFACTS:
        raise UserError("Name at most {count} artifacts. Put more in an archive.", count=MAX_ARTIFACTS)
    own_card = agent_access.card_source(execution).card_of(execution) if is_worker(execution) else None
    if (
        own_card
        and own_card.goal_turns
        and (missing := await goals.find_missing(execution, own_card, report)) is not None
    ):
        if goals.is_last_turn(execution, own_card):
            return await _finish(access, partial(goals.give_up, card=own_card, missing=missing))
        raise UserError("{cause}", cause=goals.UNMET + missing)
    files = {path: await _read_artifact(execution, path) for path in artifacts or ()}

    async def complete(tx: BoardTx) -> Card:
        created = await queries.created_in_session(tx, created_cards, execution.session.id) if created_cards else []
        if invented := set(created_cards or ()) - {card.id for card in created}:
            raise UserError("You did not create {cards}, so the task is still open.", cards=", ".join(sorted(invented)))
        added = [await attachments.attach(tx, card_id, posixpath.basename(path), files[path]) for path in files]
        names = [each.filename for each in added]
        return await rules.complete(tx, card_id, result=result, summary=summary, metadata=metadata, artifacts=names)

    return await _finish(access, complete)


async def _read_artifact(execution: Execution, path: str) -> bytes:
    terminal = await open_terminal(execution)
    return await _refuse_secrets(execution, path, await terminal.files.read(path, attachments.MAX_ATTACHMENT_BYTES))


async def _refuse_secrets(execution: Execution, name: str, content: bytes) -> bytes:
    await asyncio.to_thread(execution.services.secrets.check_file, name, content)
    return content


@_board_tool(effect=Effect.REPEATABLE, deferred=True)
async def kanban_block(
    ctx: ToolContext, reason: str, kind: BlockKind | None = None, task_id: str | None = None, board: str | None = None
) -> Output:
    """Stop a task and put the reason to a person. Kind `dependency` waits for its parents instead."""
    access = await AgentBoard.open(ctx.execution, board)
    if not reason.strip():
        raise UserError("Give the reason.")
    return await _finish(
        access, partial(rules.block, card_id=access.card_id(task_id), reason=access.mask(reason), kind=kind)
    )


@_board_tool(effect=Effect.REPEATABLE, available_if=conditions.is_card)
async def kanban_heartbeat(
    ctx: ToolContext, note: str | None = None, task_id: str | None = None, board: str | None = None
) -> str:
    """Note your progress."""
    access = await AgentBoard.open(ctx.execution, board)
    await access.run(
        attempts.heartbeat,
        access.card_id(task_id),
        access.mask(note),
        ctx.execution.services.get(BoardService).lease_seconds,
    )
    return _ok()


@_board_tool(effect=Effect.UNREPEATABLE, deferred=True)
async def kanban_comment(ctx: ToolContext, body: str, task_id: str | None = None, board: str | None = None) -> str:
    """Comment on any task."""
    access = await AgentBoard.open(ctx.execution, board)
    return _ok(task_id=(await access.run(rules.comment, access.card_id(task_id), access.mask(body))).id)


@_board_tool(effect=Effect.REPEATABLE, deferred=True)
async def kanban_link(ctx: ToolContext, parent_id: str, child_id: str, board: str | None = None) -> str:
    """Make the child wait for the parent."""
    child = await (await AgentBoard.open(ctx.execution, board)).run(links.link, parent_id, child_id)
    return _ok(parent_id=parent_id, child_id=child.id, status=child.status)


@_board_tool(effect=Effect.UNREPEATABLE, deferred=True)
async def kanban_attach(
    ctx: ToolContext, filename: str, content_base64: str, task_id: str | None = None, board: str | None = None
) -> str:
    """Attach a small file to a task."""
    try:
        content = base64.b64decode("".join(content_base64.split()), validate=True)
    except (binascii.Error, ValueError):
        raise UserError("content_base64 is not base64.") from None
    return await _attach(await AgentBoard.open(ctx.execution, board), task_id, filename, content)


async def _attach_url_risk(ctx: ToolContext, url: str) -> Risk | None:
    return await fetch_risk(ctx.execution, [url])


@_board_tool(effect=Effect.UNREPEATABLE, risk=_attach_url_risk, deferred=True)
async def kanban_attach_url(ctx: ToolContext, url: str, task_id: str | None = None, board: str | None = None) -> str:
    """Download a file and attach it to a task."""
    from core.tools.web.fetching import fetch  # loads httpx

    access = await AgentBoard.open(ctx.execution, board)
    page = await fetch(ctx.execution.profile, url, attachments.MAX_ATTACHMENT_BYTES)
    name = posixpath.basename(unquote(urlsplit(page.url).path)).lstrip(".") or "download"
    return await _attach(access, task_id, name, page.content, page.media_type)


async def _attach(
    access: AgentBoard, task_id: str | None, name: str, content: bytes, content_type: str | None = None
) -> str:
    added = await access.run(
        attachments.attach,
        access.card_id(task_id),
        name,
        await _refuse_secrets(access.execution, name, content),
        content_type,
    )
    return _ok(attachment_id=added.id, filename=added.filename, size=added.size)


@_board_tool(effect=Effect.READ_ONLY, deferred=True)
async def kanban_attachments(ctx: ToolContext, task_id: str | None = None, board: str | None = None) -> str:
    """List a task's files."""
    access = await AgentBoard.open(ctx.execution, board)
    return _ok(
        attachments=[vars(each) for each in await access.run(attachments.list_attachments, access.card_id(task_id))]
    )


@_board_tool(effect=Effect.READ_ONLY, available_if=conditions.is_not_card, deferred=True)
async def kanban_list(
    ctx: ToolContext,
    assignee: str | None = None,
    status: StatusFilter | None = None,
    tenant: str | None = None,
    include_archived: bool = False,
    limit: int = 50,
    board: str | None = None,
) -> str:
    """List tasks, and the profiles that can take them."""
    access, limit = await AgentBoard.open(ctx.execution, board), min(max(limit, 1), MAX_LISTED_CARDS)
    cards = await access.run(
        queries.select,
        status=status,
        archived=include_archived,
        limit=limit + 1,
        assignee=creation.profile_name(assignee),
        tenant=tenant,
    )
    keys = ("id", "title", "assignee", "status", "priority", "tenant", "reason")
    tasks = [{key: getattr(card, key) for key in keys} for card in cards[:limit]]
    return _ok(
        tasks=tasks,
        truncated=len(cards) > limit,
        profiles=await ctx.execution.services.get(BoardService).all_profiles(),
    )


@_board_tool(effect=Effect.REPEATABLE, available_if=conditions.is_not_card, deferred=True)
async def kanban_unblock(ctx: ToolContext, task_id: str, board: str | None = None) -> str:
    """Let a blocked task go on."""
    card = await (await AgentBoard.open(ctx.execution, board)).run(rules.unblock, task_id)
    return _ok(task_id=card.id, status=card.status)


@_board_tool(effect=Effect.UNREPEATABLE, available_if=conditions.is_not_card, deferred=True)
async def kanban_reopen(ctx: ToolContext, task_id: str, instruction: str, board: str | None = None) -> str:
    """Have a finished task's worker do more, in the same workspace."""
    access = await AgentBoard.open(ctx.execution, board)
    repos, instruction = ctx.execution.services.profile.settings.repos, access.mask(instruction)
    card = await access.run(rounds.take_reply, task_id, instruction, repos)
    if card and card.status == "done":
        raise UserError("{card} has no rounds left. A person can send it back with /kanban reopen.", card=card.id)
    card = card or await access.run(rules.reopen, task_id, instruction, access.subscriber)
    return _ok(task_id=card.id, status=card.status)
