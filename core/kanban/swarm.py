"""A swarm: workers side by side, then a verifier, then a synthesizer. It is only cards and links."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from core.base.errors import UsageError, UserError
from core.base.loose_json import parse_json_object
from core.base.text import truncate_line
from core.kanban.cards import creation, rules
from core.kanban.cards.card import GUEST_SUFFIX, Json
from core.kanban.cards.creation import NewCard
from core.kanban.cards.subscriptions import Subscriber
from core.kanban.cards.transaction import BoardTx
from core.storage.dialect import fetch_column

BLACKBOARD_PREFIX = "[swarm:blackboard] "
_WORK = "Do your part, “{title}”. Others do the other parts at the same time."
_VERIFY = (
    "Check the workers' handoffs against the goal. If together they meet it, complete this card with the metadata "
    '{"gate": "pass"}. If not, block it and say exactly what is missing. Nothing goes on until you pass it.'
)
_SYNTHESIZE = "Write the deliverable from the verified handoffs. Your summary is what the person who asked will read."
_NOTES = 'To share a note with the swarm, comment on {root}: [swarm:blackboard] {{"key": KEY, "value": VALUE}}'


@dataclass(frozen=True)
class SwarmWorker:
    profile: str
    title: str
    skills: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "SwarmWorker":
        profile, title, skills, *_ = (*(piece.strip() for piece in text.split(":", 2)), "", "")
        if not (profile and title):
            raise UsageError("Write a worker as PROFILE:TITLE[:SKILL,SKILL], not “{text}”.", text=text)
        return cls(profile, title, tuple(skills.split(",")))


async def create(
    tx: BoardTx,
    goal: NewCard,
    parts: Sequence[SwarmWorker],
    verifier: str,
    synthesizer: str,
    follower: Subscriber | None,
) -> Json:
    """`goal` gives the title, the key, and what all the cards share."""
    if not (aim := goal.title.strip()):
        raise UserError("A swarm needs a goal.")
    creation.check_parents(len(parts))  # the verifier's
    if existing := await creation.find_by_key(tx, goal.key):
        if topology := (await read_blackboard(tx, existing.id)).get("topology"):
            return dict(topology)
        raise UserError("{card} already has that key, and is not a swarm.", card=existing.id)
    root = await creation.create(
        tx, replace(goal, title=f"Swarm: {truncate_line(aim, 200)}", body=aim, assignee=tx.actor.name)
    )
    await rules.complete(tx, root.id, summary="The swarm is planned.")
    quiet = follower and follower.as_quiet()

    def step(title: str, task: str, assignee: str, parents: list[str]) -> NewCard:
        body = f"The swarm's goal: {aim}\n\n{task}\n\n{_NOTES.format(root=root.id)}"
        return replace(goal, title=title, body=body, assignee=assignee, parents=parents, plan=root.id, key=None)

    workers = []
    for part in parts:
        draft = step(part.title, _WORK.format(title=part.title), part.profile, [root.id])
        workers.append((await creation.create(tx, replace(draft, skills=part.skills), quiet)).id)
    check = await creation.create(tx, replace(step("Verify the work", _VERIFY, verifier, workers), gated=True), quiet)
    last = await creation.create(tx, step("Write up the result", _SYNTHESIZE, synthesizer, [check.id]), follower)
    topology = {"root_id": root.id, "worker_ids": workers, "verifier_id": check.id, "synthesizer_id": last.id}
    await rules.comment(tx, root.id, BLACKBOARD_PREFIX + json.dumps({"key": "topology", "value": topology}))
    return topology


async def read_blackboard(tx: BoardTx, root: str) -> Json:
    """The last note under each key."""
    notes: Json = {}
    query = "SELECT body FROM comments WHERE card = $1 AND body LIKE $2 AND author NOT LIKE $3 ORDER BY id"
    for body in await fetch_column(tx.sql, query, root, f"{BLACKBOARD_PREFIX}%", f"%{GUEST_SUFFIX}"):
        match parse_json_object(
            body.removeprefix(BLACKBOARD_PREFIX)
        ):  # anyone can write a comment, and it stays readable as one
            case {"key": key, "value": value}:
                notes[str(key)] = value
    return notes
