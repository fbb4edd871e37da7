"""Turns what someone said into a run."""

from functools import partial

from core.chat.visit import Visit
from core.chat.vocabulary import Said
from core.delivery.outbox import slot_of
from core.models.messages import User
from core.runs.run import Work
from core.services import Services
from core.storage.sqlite import Tx
from core.tasks import persistently


async def take_message(services: Services, visit: Visit, said: Said) -> None:
    if said.quote and said.quote.ours and await _offer_to_board(services, visit, said.quote.ref):
        return
    preface = f"[In reply to {said.quote.author}: {said.quote.text}]" if said.quote else ""
    work = Work("chat", visit.caller, User(said.text, preface=preface), origin=visit.to, joins=True)

    def queue(tx: Tx) -> None:
        session = visit.session(tx)
        if not services.questions.take_reply(tx, session, said.text, visit.caller):
            services.runner.enqueue(tx, session, work)
        visit.settle(tx)

    await persistently(partial(services.db.write, queue))


async def _offer_to_board(services: Services, visit: Visit, ref: str) -> bool:
    slot = await services.db.read(partial(slot_of, at=visit.to, ref=ref))
    taken = bool(slot and slot.startswith("card:") and await services.board.take_reply(visit, slot))
    if taken:
        await services.db.write(visit.settle)
    return taken
