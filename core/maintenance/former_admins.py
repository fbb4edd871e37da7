"""Tells the admins, once for each person, who is a member although an allowlist names them."""

import logging
from collections.abc import Iterable

from core.base.text import Phrase, Text, code, join_text, lines, plain_text
from core.delivery.outbox import Outbox
from core.platforms.types import Post
from core.runs import rows
from core.services import Services
from core.sessions import authorization
from core.sessions.admins import admin_chats
from core.storage.sqlite import Tx

log = logging.getLogger(__name__)


def announce_listed_members(services: Services, tx: Tx) -> None:
    """Post the notice. If no admin has a chat with the bot yet, it is only logged, and the next start tries again."""
    people = authorization.listed_members(services.profile.settings)
    if not (new := [each for each in people if not tx.value("SELECT 1 FROM announced_members WHERE person = ?", each)]):
        return
    log.warning("%s", plain_text(describe(map(code, new))))
    if chats := admin_chats(services, tx):
        names = rows.caller_names(tx)
        notice = describe((f"{names[each]} (", code(each), ")") if each in names else code(each) for each in new)
        for to in chats:
            services.get(Outbox).put(tx, to, Post(notice))
        for person in new:
            tx.run("INSERT INTO announced_members VALUES (?)", person)


def describe(people: Iterable[Text]) -> Text:
    return lines(
        Phrase(
            "Only the first id of an allowlist is an admin. These people are members: {people}.",
            people=join_text(", ", people),
        ),
        Phrase("To make one an admin, send {command}.", command=code("/people set ID role admin")),
    )
