"""A swarm: workers side by side, then a verifier, then a synthesizer. It is only cards and links."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from core.board import drafts, rules
from core.board.cards import GUEST, Json
from core.board.desk import Desk
from core.board.drafts import Draft
from core.board.subscriptions import Follower
from core.loose_json import object_in
from core.refusal import Misuse, Refusal
from core.storage.portable import column
from core.text import excerpt

BLACKBOARD = "[swarm:blackboard] "
_WORK = "Do your part, “{title}”. Others do the other parts at the same time."
_VERIFY = (
    "Check the workers' handoffs against the goal. If together they meet it, complete this card with the metadata "
    '{"gate": "pass"}. If not, block it and say exactly what is missing. Nothing goes on until you pass it.'
)
_SYNTHESIZE = "Write the deliverable from the verified handoffs. Your summary is what the person who asked will read."
_NOTES = 'To share a note with the swarm, comment on {root}: [swarm:blackboard] {{"key": KEY, "value": VALUE}}'


@dataclass(frozen=True)
class Part:
    profile: str
    title: str
    skills: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Part":
        profile, title, skills, *_ = (*(piece.strip() for piece in text.split(":", 2)), "", "")
        if not (profile and title):
            raise Misuse("Write a worker as PROFILE:TITLE[:SKILL,SKILL], not “{text}”.", text=text)
        return cls(profile, title, tuple(skills.split(",")))


async def create(
    desk: Desk, goal: Draft, parts: Sequence[Part], verifier: str, synthesizer: str, follower: Follower | None
) -> Json:
    """`goal` gives the title, the key, and what all the cards share."""
    if not (aim := goal.title.strip()):
        raise Refusal("A swarm needs a goal.")
    drafts.check_parents(len(parts))  # the verifier's
    if existing := await drafts.with_key(desk, goal.key):
        if topology := (await blackboard(desk, existing.id)).get("topology"):
            return dict(topology)
        raise Refusal("{card} already has that key, and is not a swarm.", card=existing.id)
    root = await drafts.create(
        desk, replace(goal, title=f"Swarm: {excerpt(aim, 200)}", body=aim, assignee=desk.actor.name)
    )
    await rules.complete(desk, root.id, summary="The swarm is planned.")
    quiet = follower and follower.quietly()

    def step(title: str, task: str, assignee: str, parents: list[str]) -> Draft:
        body = f"The swarm's goal: {aim}\n\n{task}\n\n{_NOTES.format(root=root.id)}"
        return replace(goal, title=title, body=body, assignee=assignee, parents=parents, plan=root.id, key=None)

    workers = []
    for part in parts:
        draft = step(part.title, _WORK.format(title=part.title), part.profile, [root.id])
        workers.append((await drafts.create(desk, replace(draft, skills=part.skills), quiet)).id)
    check = await drafts.create(desk, replace(step("Verify the work", _VERIFY, verifier, workers), gated=True), quiet)
    last = await drafts.create(desk, step("Write up the result", _SYNTHESIZE, synthesizer, [check.id]), follower)
    topology = {"root_id": root.id, "worker_ids": workers, "verifier_id": check.id, "synthesizer_id": last.id}
    await rules.comment(desk, root.id, BLACKBOARD + json.dumps({"key": "topology", "value": topology}))
    return topology


async def blackboard(desk: Desk, root: str) -> Json:
    """The last note under each key."""
    notes: Json = {}
    query = "SELECT body FROM comments WHERE card = $1 AND body LIKE $2 AND author NOT LIKE $3 ORDER BY id"
    for body in await column(desk.tx, query, root, f"{BLACKBOARD}%", f"%{GUEST}"):
        match object_in(body.removeprefix(BLACKBOARD)):  # anyone can write a comment, and it stays readable as one
            case {"key": key, "value": value}:
                notes[str(key)] = value
    return notes
