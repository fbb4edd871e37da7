"""Who reads a chat, and whether content that belongs to an audience may be shown there."""

from dataclasses import replace

from core.platforms.adapter import HasPrivateThreads
from core.platforms.audience import TERMINAL, Audience
from core.platforms.types import CONSOLE, Address
from core.services import Services
from core.storage.sqlite import Tx

# The range selects the conversations that start with ?1. char(1114111) is the last Unicode character.
_IN_CHAT = "conversation >= ?1 AND conversation < ?1 || char(1114111)"


def audience_at(tx: Tx, to: Address) -> Audience:
    """Return who reads what is posted at an address.

    An address that was typed, such as a home channel, does not say whether it is a private chat or a private thread.
    It is one if somebody has held such a session there.
    """
    if to.platform == CONSOLE:
        return TERMINAL
    if to.direct and to.asker:
        return Audience.person(to.asker)
    query = f"SELECT audience FROM sessions WHERE {_IN_CHAT} AND audience LIKE 'person:%' LIMIT 1"
    if key := tx.value(query, f"{to.platform}|{to.chat}|"):
        return Audience.from_key(key)
    if to.thread and _thread_has_session(tx, to, _thread_alone(to)):
        return _thread_alone(to)
    return Audience.of(to, to.asker)


def audience_of_work(services: Services, tx: Tx, to: Address) -> Audience:
    """Return the audience for a job or a route that reports to an address.

    What it stores is read by that whole audience, so a thread that may be private counts as private.
    """
    audience = audience_at(tx, to)
    if audience.is_person or not to.thread or _thread_has_session(tx, to, audience):
        return audience
    adapter = services.adapters.get(to.platform)
    if adapter is not None and isinstance(adapter, HasPrivateThreads) and not adapter.is_public_thread(to):
        return _thread_alone(to)
    return audience


def may_show(tx: Tx, to: Address, content: Audience) -> bool:
    """Return whether the readers at `to` are no wider an audience than the content's."""
    if not to.direct and Audience.room(Address(to.platform, to.chat)).can_read(content):
        return True  # a private thread has fewer readers than its chat
    if to.thread and content == _thread_alone(to):
        return True
    readers = audience_at(tx, to)
    if readers.can_read(content):
        return True
    if not readers.is_person:
        return False
    if content.is_person:  # the terminal is the owner's, who also has a chat and may resume any session
        return TERMINAL in (readers, content)
    return readers in (Audience.person(to.asker), TERMINAL)  # someone who asked in a room may be answered in private


def _thread_alone(to: Address) -> Audience:
    return Audience.room(replace(to, private_thread=True))


def _thread_has_session(tx: Tx, to: Address, audience: Audience) -> bool:
    query = f"SELECT 1 FROM sessions WHERE {_IN_CHAT} AND audience = ?2 LIMIT 1"
    return bool(tx.value(query, f"{to.platform}|{to.chat}|{to.thread}|", audience.key))
