"""Turns a reply to one of the board's messages into a comment, and resumes the card if it was waiting for one."""

import json
from dataclasses import replace

from core.base.errors import UserError
from core.base.text import Phrase, code, lines
from core.chat import media
from core.delivery.outbox import Outbox
from core.kanban import crossings
from core.kanban.cards import attachments, pull_requests, queries, rounds, rules
from core.kanban.cards.card import Card, scratch_workspace
from core.kanban.cards.text_limit import comment_warnings
from core.kanban.cards.transaction import Actor, Board, BoardTx
from core.kanban.folders import DEFAULT_BOARD
from core.kanban.service import BoardService
from core.platforms.audience import Audience
from core.platforms.incoming import IncomingMessage
from core.platforms.types import Post
from core.runs.questions import SLOT_PREFIX
from core.services import Services
from core.sessions import sessions
from core.sessions.inbox_event import InboxEvent


async def take_reply(services: Services, inbox_event: InboxEvent, slot: str) -> bool:
    """Add a reply to its card as a comment.

    Return False if it is for the agent instead, as a reply about a finished card with no open pull request is.
    """
    message = inbox_event.event
    if not isinstance(message, IncomingMessage) or SLOT_PREFIX in slot:
        return False
    board = Board(services.get(BoardService).store, DEFAULT_BOARD, _actor(inbox_event))
    target = await board.read(_card_for_slot, slot) or await board.read(_card_in_review, slot)
    if target is None:
        return False
    transcripts, files = await media.read_attachments(services, inbox_event, message)
    repos = services.profile.settings.repos

    async def answer(tx: BoardTx) -> tuple[Card, bool] | None:
        if not await _record_reply(tx, target, f"{message.to.label}:{message.id}"):
            return await tx.get(target.id), False
        added = [(await attachments.attach(tx, target.id, name, content)).filename for name, content in files]
        text = "\n".join((message.text, *transcripts, *(f"[Attached: {name}]" for name in added)))
        text = services.secrets.mask(text)
        if card := await rounds.take_reply(tx, target.id, text, repos):
            return (card, False) if card.status == "running" else None
        return await rules.answer(tx, target.id, text)

    board = crossings.audited(services, replace(board, slug=target.board), inbox_event.audience, "reply to")
    if not (answered := await board.write(answer)):
        return True  # the card's own notice follows
    card, resumed = answered
    if resumed:
        text = Phrase("Comment added. Work on {card} continues.", card=code(card.id))
    elif rules.waits_for_a_person(card):
        text = Phrase("Comment added to {card}. Only an admin or its creator can unblock it.", card=code(card.id))
    else:
        text = Phrase("Comment added to {card}. The next worker on it will read it.", card=code(card.id))
    await services.get(Outbox).send(
        inbox_event.to, Post(lines(*comment_warnings("\n".join((message.text, *transcripts))), text))
    )
    return True


async def describe_finished_card(services: Services, inbox_event: InboxEvent, slot: str) -> str:
    """Return what the agent needs to answer a reply about a finished card, or to have its work continued."""
    actor = replace(Actor.in_chat(inbox_event.caller, inbox_event.to), is_agent=True)
    board = Board(services.get(BoardService).store, DEFAULT_BOARD, actor)
    cards = await board.read(BoardTx.select_cards, "id = $1 AND status = 'done'", slot.split(":")[1])
    card = cards[0] if cards else None
    if card is None or card.readers != actor.audience or not actor.may_change(card):
        return ""
    parts = [f"[This replies to the finished card {card.id}."]
    if (folder := scratch_workspace(card)) and card.owner == actor.caller.id:
        await services.db.write(lambda tx: sessions.allow_reading(tx, inbox_event.session(tx), card.owner, folder))
        parts.append(f"You can read its workspace, {folder}.")
    arguments = {"task_id": card.id, "board": card.board, "instruction": "..."}
    call = json.dumps({"name": "kanban_reopen", "arguments": arguments})
    return " ".join((*parts, f"If more work is asked for, pass it to the card's worker with use_tool {call}]"))


async def _record_reply(tx: BoardTx, card: Card, key: str) -> bool:
    """Record that a card is getting a reply. Return False if it got that one just before a crash."""
    query = "UPDATE cards SET last_reply = $2 WHERE id = $1 AND coalesce(last_reply, '') != $2 RETURNING 1"
    return bool(await tx.sql.all(query, card.id, key))


def _actor(inbox_event: InboxEvent) -> Actor:
    """An admin can answer a card wherever it posts. The confirmation shows only the card's id."""
    actor = Actor.in_chat(inbox_event.caller, inbox_event.to)
    return replace(actor, audience=Audience.person(actor.caller.id)) if actor.caller.is_admin else actor


async def _card_in_review(tx: BoardTx, slot: str) -> Card | None:
    """Return the finished card that a slot is about, if its pull request is open and the actor may change it."""
    _, card_id, kind, *_ = slot.split(":")
    for card in reversed(await queries.plan_of(tx, card_id)):
        is_meant = card.status == "done" and (kind == "live" or card.id == card_id)
        if is_meant and tx.actor.may_see(card) and tx.actor.may_change(card):
            pull = await pull_requests.get(tx, card)
            if pull and not pull.has_ended:
                return card
    return None


async def _card_for_slot(tx: BoardTx, slot: str) -> Card | None:
    """Return the open card that a reply to this slot is about.

    For a plan's live message, that is the step that waits for a person, or else the last step that is not running.
    """
    _, card_id, kind, *_ = slot.split(":")
    plan = [card for card in await queries.plan_of(tx, card_id) if card.is_open and tx.actor.may_see(card)]
    if kind != "live":
        return next((card for card in plan if card.id == card_id), None)
    if len(stuck := [card for card in plan if rules.waits_for_a_person(card)]) > 1:
        raise UserError("Several steps are waiting. Reply to the question that you mean.")
    if stuck:
        return stuck[0]
    if not_running := [card for card in plan if card.status != "running"]:
        return not_running[-1]
    return plan[0] if plan else None
