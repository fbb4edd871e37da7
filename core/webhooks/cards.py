"""Turns an event into a card, or into a comment on the open card of its thread."""

from core.kanban.cards import creation, rules
from core.kanban.cards.creation import NewCard
from core.kanban.cards.subscriptions import Subscriber
from core.kanban.cards.transaction import Actor, Board, BoardTx
from core.kanban.service import BoardService
from core.repos.repository import Repository
from core.services import Services
from core.settings.webhooks import Route, RouteCard
from core.storage.dialect import fetch_value
from core.webhooks import routes
from core.webhooks.events import StoredEvent, Work
from core.webhooks.source import QUOTED_DATA_NOTE, audience_of
from core.webhooks.threads import Thread


async def write_card(
    services: Services, thread: Thread, event: StoredEvent, route: Route, card: RouteCard, work: Work
) -> str:
    """Return the id of the card that has the event. Repeating this after a crash adds nothing."""
    boards, caller, to = services.get(BoardService), routes.caller_of(thread.route, route), thread.address
    if route.repo:
        Repository.load(services, route.repo)  # so that a mistake fails the event, before there is a card
    audience = await services.db.read(lambda tx: audience_of(tx, thread, caller))
    board = Board(boards.store, card.board, Actor(caller, caller.name, to.label if to else "", audience))
    amount = "" if work.count == 1 else f", with {work.count - 1} before it,"
    new_card = NewCard(
        title=work.title or f"Event {event.id} of {thread.route}",
        body=f"[Event {event.id}{amount} from the route {thread.route}. {QUOTED_DATA_NOTE}]\n{work.text}",
        assignee=card.assignee,
        repo=route.repo or None,
        skills=route.skills,
        key=f"webhook:{thread.route}:{event.id}:{event.at}",  # with the time, because homes can share a board
    )
    subscriber = boards.subscriber_for(to, caller) if to else None
    return await board.write(_create_or_comment, thread.card, new_card, subscriber)


async def _create_or_comment(tx: BoardTx, card_id: str | None, new_card: NewCard, subscriber: Subscriber | None) -> str:
    assert new_card.body
    if created := await creation.find_by_key(tx, new_card):
        return created.id
    for card in await tx.select_cards("id = $1 AND board = $2", card_id or "", tx.board):
        heading = new_card.body.partition("\n")[0]
        query = f"SELECT 1 FROM comments WHERE card = $1 AND substr(body, 1, {len(heading)}) = $2"
        if await fetch_value(tx.sql, query, card.id, heading):
            return card.id
        if card.is_open and tx.actor.may_see(card):
            return (await rules.comment(tx, card.id, new_card.body)).id
    return (await creation.create(tx, new_card, subscriber)).id
