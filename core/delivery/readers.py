"""Who reads a chat, and whether content that belongs to an audience may be shown there."""

from dataclasses import replace

from core.platforms.audience import TERMINAL, Audience
from core.platforms.types import CONSOLE, Address
from core.storage.sqlite import Tx


def audience_at(tx: Tx, to: Address) -> Audience:
    """Return who reads what is posted at an address.

    An address that was typed, such as a home channel, does not say whether it is a private chat or a private thread.
    It is one if somebody has held such a session there.
    """
    if to.platform == CONSOLE:
        return TERMINAL
    if to.direct and to.asker:
        return Audience.person(to.asker)
    # The range selects the conversations of this chat. char(1114111) is the last Unicode character.
    in_chat = "conversation >= ?1 AND conversation < ?1 || char(1114111)"
    query = f"SELECT audience FROM sessions WHERE {in_chat} AND audience LIKE 'person:%' LIMIT 1"
    if key := tx.value(query, f"{to.platform}|{to.chat}|"):
        return Audience.from_key(key)
    if to.thread:
        thread = Audience.room(replace(to, private_thread=True))
        query = f"SELECT 1 FROM sessions WHERE {in_chat} AND audience = ?2 LIMIT 1"
        if tx.value(query, f"{to.platform}|{to.chat}|{to.thread}|", thread.key):
            return thread
    return Audience.of(to, to.asker)


def may_show(tx: Tx, to: Address, content: Audience) -> bool:
    """Return whether the readers at `to` are no wider an audience than the content's."""
    if not to.direct and Audience.room(Address(to.platform, to.chat)).can_read(content):
        return True  # a private thread has fewer readers than its chat
    readers = audience_at(tx, to)
    if readers.can_read(content):
        return True
    if not readers.is_person:
        return False
    if content.is_person:  # the terminal is the owner's, who also has a chat and may resume any session
        return TERMINAL in (readers, content)
    return readers in (Audience.person(to.asker), TERMINAL)  # someone who asked in a room may be answered in private
