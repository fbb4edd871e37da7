"""Turns a triage card into work that can start, with one model call. On any failure the card is left unchanged."""

import graphlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from core.base.errors import UserError
from core.kanban.cards import creation, links, rules, subscriptions
from core.kanban.cards.card import Card, EventKind, Json
from core.kanban.cards.creation import CardWorkspace, NewCard
from core.kanban.cards.transaction import Actor, Board, BoardTx
from core.kanban.service import BoardService
from core.models.factory import ModelFactory
from core.models.messages import User
from core.models.model import ModelRequest, Payer
from core.platforms.types import Role
from core.runs.run import SourceKind
from core.services import Services
from core.storage.dialect import insert

MAX_STEPS = 30
_BODY = "The body has four short parts: the goal, the approach, acceptance criteria, and what is out of scope."
_SPECIFY = f"""You turn a rough idea into a card that an agent can work on with no further context.
Answer with one JSON object and nothing else: {{"title": "...", "body": "..."}}
The title is one imperative line. {_BODY} Keep every fact you were given, and invent no requirement."""
_DECOMPOSE = f"""You plan work for a team of agents. Answer with one JSON object and nothing else.
If one agent can do the card in one go: {{"fanout": false, "title": "...", "body": "...", "assignee": "..."}}
Otherwise split it into 2 to 6 tasks:
{{"fanout": true, "rationale": "...", "tasks": [{{"title": "...", "body": "...", "assignee": "...", "parents": [0]}}]}}
`parents` holds the indexes, from 0, of the tasks whose results a task needs; tasks without any run side by side.
An agent sees only its own task and its parents' results, so each body must stand alone. {_BODY}
Choose each assignee from the listed profiles by its description, or null if none fits.
Add no task that only sums up: the card itself comes back for that."""


@dataclass(frozen=True)
class PlanStep:
    """One task of a model's plan. `parents` are the indexes of the steps that it waits for."""

    title: str
    body: str | None
    assignee: str
    parents: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class PlanningResult:
    """The planned card, with its new title or the ids of its new steps."""

    card: Card
    new_title: str | None = None
    child_ids: list[str] = field(default_factory=list)


async def specify(services: Services, board: Board, card_id: str) -> PlanningResult:
    """Have a model rewrite a triage card as a full specification."""
    card = await board.read(_get_triage_card, card_id)
    answer = await _ask_model(services, card, "triage_specifier", _SPECIFY, "")
    found = _find_answer_object(answer) or {"body": answer}
    return await board.write(
        _save_specification, card.id, _text_field(found, "title"), _text_field(found, "body"), None
    )


async def decompose(services: Services, board: Board, card_id: str) -> PlanningResult:
    """Have a model split a triage card into steps. If it needs no steps, it is specified and assigned instead."""
    card, profiles = await board.read(_get_triage_card, card_id), await services.get(BoardService).all_profiles()
    settings, active = services.profile.settings.kanban, services.home.profile
    listing = "\n".join(f"- {name}: {description or 'no description'}" for name, description in profiles.items())
    found = _find_answer_object(
        await _ask_model(services, card, "kanban_decomposer", _DECOMPOSE, f"\n\nProfiles:\n{listing}")
    )
    if found is None:
        raise UserError("The model's answer contained no JSON object.")
    fallback = _known_profile(settings.default_assignee, profiles) or active
    if found.get("fanout") not in (True, "true"):
        assignee = _known_profile(found.get("assignee"), profiles) or fallback
        return await board.write(
            _save_specification, card.id, _text_field(found, "title"), _text_field(found, "body"), assignee
        )
    steps = _parse_steps(found, profiles, fallback)
    orchestrator = _known_profile(settings.orchestrator_profile, profiles) or active
    return await board.write(_save_plan, card.id, steps, orchestrator, held=not settings.auto_promote_children)


async def _get_triage_card(tx: BoardTx, card_id: str) -> Card:
    card = await tx.get(card_id)
    rules.require_status(card, "triage")
    tx.actor.check_may_change(card)
    return card


async def _ask_model(services: Services, card: Card, task: str, system: str, extra_prompt: str) -> str:
    prompt = User(services.secrets.mask(f"Title: {card.title}\n\nBody: {card.body or 'none'}{extra_prompt}"))
    payer = Payer(card.owner, source=SourceKind.CARD, about=card.id, attended=False, is_admin=card.role == Role.ADMIN)
    request = ModelRequest(payer, system, [prompt])
    answer = await services.get(ModelFactory).auxiliary(services.profile, task).answer(request)
    if answer.cut_short:
        raise UserError("The model's answer was cut off at its output limit.")
    return answer.text


def _find_answer_object(text: str) -> Json | None:
    """Find the JSON object in a model's answer, which may wrap it in a code fence or in prose."""
    start = -1
    for _ in range(20):
        if (start := text.find("{", start + 1)) < 0:
            break
        try:
            found: Json = json.JSONDecoder(strict=False).raw_decode(text, start)[0]
        except (ValueError, RecursionError):
            continue
        if found.keys() & {"title", "body", "fanout"} and "parents" not in found:  # a whole answer, not one task
            return found
    return None


def _text_field(found: object, key: str) -> str | None:
    value = found.get(key) if isinstance(found, dict) else None
    if not isinstance(value, str):
        return None
    return value.strip() or None


def _known_profile(name: object, profiles: Mapping[str, str]) -> str | None:
    profile = creation.profile_name(name) if isinstance(name, str) else None
    return profile if profile in profiles else None


def _parse_steps(found: Json, profiles: Mapping[str, str], fallback: str) -> list[PlanStep]:
    tasks, steps = found.get("tasks"), list[PlanStep]()
    if not isinstance(tasks, list) or not 0 < len(tasks) <= MAX_STEPS:
        raise UserError("The model's plan needs between 1 and {limit} tasks.", limit=MAX_STEPS)
    for index, task in enumerate(tasks):
        if not (title := _text_field(task, "title")):
            raise UserError("A task in the model's plan has no title.")
        named = task.get("parents") if isinstance(task.get("parents"), list) else []
        parents = [each for each in named if type(each) is int and 0 <= each < len(tasks) and each != index]
        steps.append(
            PlanStep(
                title, _text_field(task, "body"), _known_profile(task.get("assignee"), profiles) or fallback, parents
            )
        )
    try:
        graphlib.TopologicalSorter({index: step.parents for index, step in enumerate(steps)}).prepare()
    except graphlib.CycleError:
        raise UserError("The tasks in the model's plan wait for each other in a cycle.") from None
    return steps


async def _save_specification(
    tx: BoardTx, card_id: str, title: str | None, body: str | None, assignee: str | None
) -> PlanningResult:
    if not (title or body):
        raise UserError("The model's answer had no title and no body.")
    card = await tx.lock_for_edit(card_id)
    rules.require_status(card, "triage")
    given = {"title": title, "body": body, "assignee": card.assignee or assignee}
    changes = {name: value for name, value in given.items() if value and value != getattr(card, name)}
    await tx.set_status(card, "todo", **changes)
    await tx.add_event(card, EventKind.SPECIFIED, {"changed_fields": list(changes)})
    await links.promote_if_ready(tx, card)
    return PlanningResult(card, title)


async def _save_plan(
    tx: BoardTx, card_id: str, steps: list[PlanStep], orchestrator: str, *, held: bool
) -> PlanningResult:
    """Create a card for each step, and make the original card wait for all of them."""
    root = await tx.lock_for_edit(card_id)
    rules.require_status(root, "triage")
    as_owner = replace(tx, actor=Actor.owner_of(root, tx.actor.name))
    open_parents = await links.open_parents(tx, root)
    template = NewCard(
        "",
        tenant=root.tenant,
        priority=root.priority,
        workspace=CardWorkspace.inherited_from(root),
        repo=root.repo,
        plan=root.plan_id,
    )
    subscribers, children = await subscriptions.subscribers_of(tx, root), list[Card]()
    for step in steps:
        new_card = replace(template, title=step.title, body=step.body, assignee=step.assignee, status="todo", held=held)
        child = await creation.create(as_owner, new_card)
        children.append(child)
        for subscriber in subscribers:
            await subscriptions.add(tx, child, subscriber.as_quiet())
    for step, child in zip(steps, children, strict=True):
        # A step with no parent in the plan waits for the original card's open parents.
        for parent in {children[index].id for index in step.parents} or open_parents:
            await insert(tx.sql, "links", parent=parent, child=child.id)
        await insert(tx.sql, "links", parent=child.id, child=root.id)
        await links.promote_if_ready(tx, child)
    child_ids = [child.id for child in children]
    await tx.set_status(root, "todo", assignee=orchestrator)
    await tx.add_event(root, EventKind.DECOMPOSED, {"child_ids": child_ids, "root_assignee": orchestrator})
    return PlanningResult(root, None, child_ids)
