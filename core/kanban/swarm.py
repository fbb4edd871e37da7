"""Creates a swarm: parallel workers, then a verifier, then a synthesizer. It consists only of cards and links."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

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
_SKILLS = re.compile(r":([^\W\d][\w.-]*(?:, ?[\w.-]+)*)$")
TITLE_PREFIX = "Swarm: "
_WORK = "Do your part, “{title}”. Others do the other parts at the same time."
_VERIFY = (
    "Check the workers' handoffs against the goal. If together they meet it, complete this card with the metadata "
    '{"gate": "pass"}. If not, block it and say exactly what is missing. Nothing goes on until you pass it.'
)
_SYNTHESIZE = "Write the deliverable from the verified handoffs. Your summary is what the person who asked will read."
_DESCRIBE_COMMITS = "Change nothing: the work in your checkout is verified. Sum it up from the handoffs."
_NOTES = 'To share a note with the swarm, comment on {root}: [swarm:blackboard] {{"key": KEY, "value": VALUE}}'


class SwarmWorker(NamedTuple):
    """One of a swarm's parallel workers."""

    profile: str
    title: str
    skills: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str, *, with_skills: bool = True) -> "SwarmWorker":
        """Parse `PROFILE:TITLE[:SKILL,SKILL]`. Any colon that is not directly followed by skills is in the title."""
        profile, _, title = (part.strip() for part in text.partition(":"))
        skills = ""
        if with_skills and (found := _SKILLS.search(title)):
            title, skills = title[: found.start()].strip(), found[1]
        if not (profile and title):
            raise UsageError("Write a worker as PROFILE:TITLE[:SKILL,SKILL], not “{text}”.", text=text)
        if profile.startswith(("“", "‘")):
            raise UsageError("A shell does not group words in curly quotes. Put straight quotes round the worker.")
        return cls(profile, title, tuple(skills.split(",")))


async def create(
    tx: BoardTx,
    goal: NewCard,
    workers: Sequence[SwarmWorker],
    verifier: str,
    synthesizer: str,
    subscriber: Subscriber | None,
) -> Json:
    """Create a swarm's cards and return their ids. `goal` gives the title, the key and the fields that they share."""
    if not (goal_text := goal.title.strip()):
        raise UserError("A swarm needs a goal.")
    creation.check_parents(len(workers))  # every worker is a parent of the verifier
    if existing := await creation.find_by_key(tx, goal):
        if topology := (await read_blackboard(tx, existing.id)).get("topology"):
            return dict(topology)
        raise UserError("{card} already has that key, and is not a swarm.", card=existing.id)
    root = await creation.create(
        tx, replace(goal, title=TITLE_PREFIX + truncate_line(goal_text, 200), body=goal_text, assignee=tx.actor.name)
    )
    await rules.complete(tx, root.id, summary="The swarm is planned.")
    quiet = subscriber and subscriber.as_quiet()

    def step(title: str, task: str, assignee: str, parents: list[str]) -> NewCard:
        body = f"The swarm's goal: {goal_text}\n\n{task}\n\n{_NOTES.format(root=root.id)}"
        return replace(goal, title=title, body=body, assignee=assignee, parents=parents, plan=root.id, key=None)

    worker_ids = []
    for worker in workers:
        new_card = step(worker.title, _WORK.format(title=worker.title), worker.profile, [root.id])
        worker_ids.append((await creation.create(tx, replace(new_card, skills=worker.skills), quiet)).id)
    synthesize = _DESCRIBE_COMMITS if goal.repo else _SYNTHESIZE
    verifier_card = await creation.create(
        tx, replace(step("Verify the work", _VERIFY, verifier, worker_ids), gated=True), quiet
    )
    synthesizer_card = await creation.create(
        tx, step("Write up the result", synthesize, synthesizer, [verifier_card.id]), subscriber
    )
    topology = {
        "root_id": root.id,
        "worker_ids": worker_ids,
        "verifier_id": verifier_card.id,
        "synthesizer_id": synthesizer_card.id,
    }
    await rules.comment(tx, root.id, BLACKBOARD_PREFIX + json.dumps({"key": "topology", "value": topology}))
    return topology


async def read_blackboard(tx: BoardTx, root: str) -> Json:
    """Return the swarm's shared notes: the latest one under each key, ignoring those from guests."""
    notes: Json = {}
    query = "SELECT body FROM comments WHERE card = $1 AND body LIKE $2 AND author NOT LIKE $3 ORDER BY id"
    for body in await fetch_column(tx.sql, query, root, f"{BLACKBOARD_PREFIX}%", f"%{GUEST_SUFFIX}"):
        # Anyone can write a comment with this prefix, so a malformed note is skipped.
        match parse_json_object(body.removeprefix(BLACKBOARD_PREFIX)):
            case {"key": key, "value": value}:
                notes[str(key)] = value
    return notes
