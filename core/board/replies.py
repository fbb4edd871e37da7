"""A reply to one of the board's messages: a comment on its card, which goes on if it was waiting for that."""

from dataclasses import replace

from core.board import attachments, queries, rules
from core.board.cards import DEFAULT_BOARD, Card
from core.board.desk import Actor, Board, Desk
from core.board.service import BoardService
from core.chat import media
from core.chat.visit import Visit
from core.chat.vocabulary import Post, Said
from core.delivery.outbox import Outbox
from core.refusal import Refusal
from core.runs.questions import SLOT_PREFIX
from core.services import Services
from core.text import Phrase, code


async def take_reply(services: Services, visit: Visit, slot: str) -> bool:
    """False if it is for the agent instead, as a reply about a finished card is."""
    said, board = (
        visit.event,
        Board(services.get(BoardService).store, DEFAULT_BOARD, Actor.in_chat(visit.caller, visit.to)),
    )
    if not isinstance(said, Said) or SLOT_PREFIX in slot or not (meant := await board.read(_card_behind, slot)):
        return False
    spoken, files = await media.contents(services, visit, said)

    async def answer(desk: Desk) -> tuple[Card, bool]:
        added = [(await attachments.attach(desk, meant.id, name, content)).filename for name, content in files]
        text = "\n".join((said.text, *spoken, *(f"[Attached: {name}]" for name in added)))
        return await rules.answer(desk, meant.id, services.secrets.mask(text))

    card, resumed = await replace(board, slug=meant.board).write(answer)
    if resumed:
        text = Phrase("Comment added. Work on {card} continues.", card=code(card.id))
    elif rules.waits_for_a_person(card):
        text = Phrase("Comment added to {card}. Only an admin or its creator can unblock it.", card=code(card.id))
    else:
        text = Phrase("Comment added to {card}. The next worker on it will read it.", card=code(card.id))
    await services.get(Outbox).send(visit.to, Post(text))
    return True


async def _card_behind(desk: Desk, slot: str) -> Card | None:
    _, named, kind, *_ = slot.split(":")
    plan = [card for card in await queries.plan_of(desk, named) if card.is_open and desk.actor.may_see(card)]
    if kind != "live":
        return next((card for card in plan if card.id == named), None)
    if len(stuck := [card for card in plan if rules.waits_for_a_person(card)]) > 1:
        raise Refusal("Several steps are waiting. Reply to the question that you mean.")
    return next(iter(stuck or [card for card in plan if card.status != "running"][-1:] or plan), None)
