"""The commands that create cards, swarms and plans."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Literal

from core.base.errors import UsageError, UserError
from core.base.text import Phrase, Text, code, lines
from core.builtin.commands.kanban.context import BoardContext, CardId, CardIds, board_command, signed_in_at
from core.commands.command import Arg, Reply, RestOfLine
from core.kanban import owners, swarm
from core.kanban.cards import creation, queries
from core.kanban.cards.card import STATUS_NAMES, Json
from core.kanban.cards.creation import DEFAULT_GOAL_TURNS, CardWorkspace, NewCard
from core.repos.access import require_usable

Key = Annotated[str | None, Arg("if a card that is not archived has this key, return it instead", metavar="KEY")]
MustBeNew = Annotated[bool, Arg("fail if a card has the idempotency key")]
RepoName = Annotated[str | None, Arg("work in a checkout of this repository, for a pull request", metavar="NAME")]
Profile = Annotated[str, Arg(metavar="PROFILE")]
All = Annotated[bool, Arg("every card in triage")]


@board_command("create")
async def create(
    ctx: BoardContext,
    title: RestOfLine,
    *,
    body: RestOfLine | None = None,
    assignee: Profile | None = None,
    parent: Annotated[CardIds, Arg("a card that must finish first; may be repeated")] = (),
    tenant: str | None = None,
    priority: Annotated[int, Arg("cards with a higher number start first")] = 0,
    triage: Annotated[bool, Arg("add it as a rough idea, to be specified or decomposed first")] = False,
    initial_status: Literal["running", "blocked"] = "running",
    repo: RepoName = None,
    workspace: Annotated[str, Arg("scratch, dir:PATH, worktree or worktree:PATH")] = "scratch",
    branch: Annotated[str | None, Arg("the git branch, for a worktree workspace")] = None,
    skill: Annotated[Sequence[str], Arg("a skill to load for the worker; may be repeated")] = (),
    max_runtime: Annotated[str | None, Arg("a time limit, such as 300, 90s, 30m, 2h or 1d", metavar="TIME")] = None,
    max_retries: Annotated[int | None, Arg("block the card after this many failed attempts", metavar="N")] = None,
    created_by: str | None = None,
    goal: Annotated[bool, Arg("have a judge model check the work against the card")] = False,
    goal_max_turns: Annotated[int, Arg(metavar="N")] = DEFAULT_GOAL_TURNS,
    project: str | None = None,
    idempotency_key: Key = None,
    must_be_new: MustBeNew = False,
) -> Reply:
    """Create a card."""
    new_card = NewCard(
        title=" ".join(title.splitlines()),
        body=body,
        assignee=assignee,
        parents=parent,
        tenant=tenant,
        priority=priority,
        status=creation.initial_status(blocked=initial_status == "blocked", triage=triage),
        workspace=CardWorkspace.parse(workspace, branch),
        repo=_usable_repo(ctx, repo),
        skills=skill,
        max_runtime=None if max_runtime is None else creation.parse_duration(max_runtime),
        max_retries=max_retries,
        goal_turns=goal_max_turns if goal else None,
        project=project,
        key=idempotency_key,
        must_be_new=must_be_new,
    )
    warnings = await ctx.assignee_warnings(creation.profile_name(assignee), refuse_typos=True)
    await _record_owner(ctx)
    card = await ctx.board.with_author(created_by or ctx.caller.name).write(creation.create, new_card, ctx.subscriber)
    warnings += await ctx.dispatcher_warnings()
    if (
        ctx.inbox_event
        and not ctx.services.host.is_gateway  # a gateway posts the card with a Start button
        and card.status == "ready"
        and not (card.assignee or ctx.services.profile.settings.kanban.default_assignee)
    ):
        warnings.append(
            Phrase("It starts once it has an assignee: {command}", command=code(f"/kanban assign {card.id} default"))
        )
    text = Phrase(
        "Created {card}  ({status}, assignee={profile})",
        card=code(card.id),
        status=STATUS_NAMES[card.status],
        profile=card.assignee or "-",
    )
    return ctx.creation_reply(text, card.json(), warnings, idempotency_key)


@board_command("swarm")
async def make_swarm(
    ctx: BoardContext,
    goal: RestOfLine,
    *,
    worker: Annotated[Sequence[str], Arg("may be repeated", metavar="PROFILE:TITLE[:SKILL,SKILL]")],
    verifier: Profile,
    synthesizer: Profile,
    repo: RepoName = None,
    no_skills: Annotated[bool, Arg("take all the text after each worker's profile as its title")] = False,
    tenant: str | None = None,
    priority: int = 0,
    created_by: str | None = None,
    idempotency_key: Key = None,
    must_be_new: MustBeNew = False,
) -> Reply:
    """Run workers on a goal in parallel, then a verifier, then a synthesizer."""
    workers = [swarm.SwarmWorker.parse(text, with_skills=not no_skills) for text in worker]
    names = [creation.profile_name(name) for name in (verifier, synthesizer, *(each.profile for each in workers))]
    if not all(names):
        raise UsageError("Every step of a swarm needs a profile.")
    warnings = await ctx.assignee_warnings(*names, refuse_typos=True)
    new_card = NewCard(
        goal,
        repo=_usable_repo(ctx, repo),
        tenant=tenant,
        priority=priority,
        key=idempotency_key,
        must_be_new=must_be_new,
    )
    await _record_owner(ctx)
    ids = await ctx.board.with_author(created_by).write(
        swarm.create, new_card, workers, verifier, synthesizer, ctx.subscriber
    )
    text = lines(
        Phrase("Swarm root: {card}", card=code(ids["root_id"])),
        Phrase("Workers: {cards}", cards=code(", ".join(ids["worker_ids"]))),
        Phrase("Verifier: {card}", card=code(ids["verifier_id"])),
        Phrase("Synthesizer: {card}", card=code(ids["synthesizer_id"])),
    )
    return ctx.creation_reply(text, ids, [*warnings, *await ctx.dispatcher_warnings()], idempotency_key)


@board_command("specify")
async def specify(
    ctx: BoardContext,
    card: CardId | None = None,
    *,
    all_: All = False,
    tenant: str | None = None,
    author: str | None = None,
) -> Reply:
    """Have a model turn a triage card into a full specification."""
    from core.kanban import planning  # loads pydantic

    async def plan(card_id: str) -> tuple[Text, Json]:
        planned = await planning.specify(ctx.services, ctx.board.with_author(author), card_id)
        return _describe_specified(planned.card.id, planned.card.title), {"new_title": planned.new_title}

    return await _plan_each(ctx, card, all_, tenant, plan, {})


@board_command("decompose")
async def decompose(
    ctx: BoardContext,
    card: CardId | None = None,
    *,
    all_: All = False,
    tenant: str | None = None,
    author: str | None = None,
) -> Reply:
    """Have a model split a triage card into steps and assign each to a profile."""
    from core.kanban import planning  # loads pydantic

    async def plan(card_id: str) -> tuple[Text, Json]:
        planned = await planning.decompose(ctx.services, ctx.board.with_author(author), card_id)
        text = Phrase("Decomposed {card} into {steps}", card=code(card_id), steps=code(", ".join(planned.child_ids)))
        details = {"new_title": planned.new_title, "fanout": bool(planned.child_ids), "child_ids": planned.child_ids}
        return text if planned.child_ids else _describe_specified(card_id, planned.card.title), details

    return await _plan_each(ctx, card, all_, tenant, plan, {"fanout": False, "child_ids": []})


def _usable_repo(ctx: BoardContext, name: str | None) -> str | None:
    if name is None:
        return None
    actor, name = ctx.board.actor, name.lower()
    require_usable(ctx.services.profile.settings, name, actor.caller, actor.audience, is_agent=actor.is_agent)
    return name


async def _record_owner(ctx: BoardContext) -> None:
    at = ctx.inbox_event.to if ctx.inbox_event else signed_in_at(ctx.caller)
    await owners.record_owner(ctx.services, ctx.caller, at)


def _describe_specified(card: str, title: str) -> Text:
    return Phrase("Specified {card}: {title}", card=code(card), title=title)


async def _plan_each(
    ctx: BoardContext,
    card: str | None,
    all_cards: bool,
    tenant: str | None,
    plan: Callable[[str], Awaitable[tuple[Text, Json]]],
    defaults: Json,
) -> Reply:
    """Run `plan` on one card or on every card in triage, and show each result as it comes.

    `defaults` are further keys of each JSON result. The command fails only if every card does.
    """
    if bool(card) == all_cards:
        raise UsageError("Specify one card, or use --all.")
    ids = [card] if card else [each.id for each in await ctx.board.read(queries.select, status="triage", tenant=tenant)]
    errors = list[Text]()
    for card_id in ids:
        data = {"task_id": card_id, "ok": False, "reason": "", "new_title": None} | defaults
        try:
            text, details = await plan(card_id)
            ctx.show(
                Reply(
                    text,
                    data | details | {"ok": True, "reason": "decomposed" if details.get("fanout") else "specified"},
                )
            )
        except UserError as error:
            errors.append(error.text if card else (card_id, ": ", error.text))
            if not ctx.inbox_event:
                ctx.show(Reply(data=data | {"reason": str(error)}))
    if not ids:
        return Reply(warnings=(Phrase("No card is in triage."),))
    return Reply(exit_code=int(len(errors) == len(ids)), warnings=tuple(errors))
