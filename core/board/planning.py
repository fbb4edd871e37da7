"""Turns a rough card into work that can start, with one call to a model. On any failure the card stays as it was."""

import graphlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from core.board import drafts, links, rules, subscriptions
from core.board.cards import Card, EventKind, Json
from core.board.desk import Actor, Board, Desk
from core.board.drafts import Draft, Workspace
from core.board.service import BoardService
from core.models.messages import User
from core.models.model import Payer, Request
from core.models.models import Models
from core.refusal import Refusal
from core.runs.run import SourceKind
from core.services import Services
from core.storage.portable import insert

MOST_STEPS = 30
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
class Step:
    title: str
    body: str | None
    assignee: str
    parents: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Planned:
    card: Card
    new_title: str | None = None
    child_ids: list[str] = field(default_factory=list)


async def specify(services: Services, board: Board, card_id: str) -> Planned:
    card = await board.read(_in_triage, card_id)
    answer = await _ask(services, card, "triage_specifier", _SPECIFY, "")
    found = _object_in(answer) or {"body": answer}
    return await board.write(_specified, card.id, _text(found, "title"), _text(found, "body"), None)


async def decompose(services: Services, board: Board, card_id: str) -> Planned:
    card, roster = await board.read(_in_triage, card_id), await services.get(BoardService).roster()
    settings, active = services.profile.settings.kanban, services.home.profile
    listing = "\n".join(f"- {name}: {description or 'no description'}" for name, description in roster.items())
    found = _object_in(await _ask(services, card, "kanban_decomposer", _DECOMPOSE, f"\n\nProfiles:\n{listing}"))
    if found is None:
        raise Refusal("The model's answer contained no JSON object.")
    fallback = _known(settings.default_assignee, roster) or active
    if found.get("fanout") not in (True, "true"):
        assignee = _known(found.get("assignee"), roster) or fallback
        return await board.write(_specified, card.id, _text(found, "title"), _text(found, "body"), assignee)
    steps, orchestrator = _steps(found, roster, fallback), _known(settings.orchestrator_profile, roster) or active
    return await board.write(_decomposed, card.id, steps, orchestrator, held=not settings.auto_promote_children)


async def _in_triage(desk: Desk, card_id: str) -> Card:
    card = await desk.see(card_id)
    rules.require(card, "triage")
    desk.actor.check_may_change(card)
    return card


async def _ask(services: Services, card: Card, task: str, system: str, more: str) -> str:
    prompt = User(services.secrets.mask(f"Title: {card.title}\n\nBody: {card.body or 'none'}{more}"))
    request = Request(Payer(card.owner, source=SourceKind.CARD, about=card.id, attended=False), system, [prompt])
    answer = await services.get(Models).auxiliary(services.profile, task).answer(request)
    if answer.cut_short:
        raise Refusal("The model's answer was cut off at its output limit.")
    return answer.text


def _object_in(text: str) -> Json | None:
    """Models wrap it in a code fence or in prose."""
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


def _text(found: object, key: str) -> str | None:
    value = found.get(key) if isinstance(found, dict) else None
    return value.strip() or None if isinstance(value, str) else None


def _known(name: object, roster: Mapping[str, str]) -> str | None:
    profile = drafts.profile_name(name) if isinstance(name, str) else None
    return profile if profile in roster else None


def _steps(found: Json, roster: Mapping[str, str], fallback: str) -> list[Step]:
    tasks, steps = found.get("tasks"), list[Step]()
    if not isinstance(tasks, list) or not 0 < len(tasks) <= MOST_STEPS:
        raise Refusal("The model's plan needs between 1 and {limit} tasks.", limit=MOST_STEPS)
    for index, task in enumerate(tasks):
        if not (title := _text(task, "title")):
            raise Refusal("A task in the model's plan has no title.")
        named = task.get("parents") if isinstance(task.get("parents"), list) else []
        parents = [each for each in named if type(each) is int and 0 <= each < len(tasks) and each != index]
        steps.append(Step(title, _text(task, "body"), _known(task.get("assignee"), roster) or fallback, parents))
    try:
        graphlib.TopologicalSorter({index: step.parents for index, step in enumerate(steps)}).prepare()
    except graphlib.CycleError:
        raise Refusal("The tasks in the model's plan wait for each other in a cycle.") from None
    return steps


async def _specified(desk: Desk, card_id: str, title: str | None, body: str | None, assignee: str | None) -> Planned:
    if not (title or body):
        raise Refusal("The model's answer had no title and no body.")
    card = await desk.own(card_id)
    rules.require(card, "triage")
    given = {"title": title, "body": body, "assignee": card.assignee or assignee}
    changes = {name: value for name, value in given.items() if value and value != getattr(card, name)}
    await desk.move(card, "todo", **changes)
    await desk.note(card, EventKind.SPECIFIED, {"changed_fields": list(changes)})
    await links.wake(desk, card)
    return Planned(card, title)


async def _decomposed(desk: Desk, card_id: str, steps: list[Step], orchestrator: str, *, held: bool) -> Planned:
    root = await desk.own(card_id)
    rules.require(root, "triage")
    behind, waiting = replace(desk, actor=Actor.behind(root, desk.actor.name)), await links.open_parents(desk, root)
    shared = Draft("", tenant=root.tenant, priority=root.priority, workspace=Workspace.after(root), plan=root.lead)
    followers, children = await subscriptions.followers(desk, root), list[Card]()
    for step in steps:
        draft = replace(shared, title=step.title, body=step.body, assignee=step.assignee, status="todo", held=held)
        children.append(child := await drafts.create(behind, draft))
        for follower in followers:
            await subscriptions.add(desk, child, follower.quietly())
    for step, child in zip(steps, children, strict=True):
        # What the card itself was waiting for holds its first steps back.
        for parent in {children[index].id for index in step.parents} or waiting:
            await insert(desk.tx, "links", parent=parent, child=child.id)
        await insert(desk.tx, "links", parent=child.id, child=root.id)
        await links.wake(desk, child)
    child_ids = [child.id for child in children]
    await desk.move(root, "todo", assignee=orchestrator)
    await desk.note(root, EventKind.DECOMPOSED, {"child_ids": child_ids, "root_assignee": orchestrator})
    return Planned(root, None, child_ids)
