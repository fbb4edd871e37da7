"""Makes the links that sign people in to the gateway's page."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from core.base.errors import UserError
from core.base.text import Formatted, Phrase, Style, Text, code
from core.platforms.incoming import SIGN_IN_FRAGMENT
from core.platforms.types import OPERATOR, WEB
from core.services import Services
from core.sessions import web_sign_ins
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from adapters.web.settings import WebSettings


def settings_of(services: Services) -> WebSettings:
    return cast("WebSettings", services.profile.settings.platform(WEB))


async def create(services: Services, person: str, name: str = "") -> str:
    """Return a link for a person. Its code is in the fragment, which a browser sends to no server or proxy."""
    settings = services.profile.settings
    name = name if name and person != OPERATOR.id else person.partition(":")[2]

    def insert(tx: Tx) -> str:
        if web_sign_ins.admit(tx, settings, person, name) is None:
            raise UserError(
                "{id} may not use the bot. Admit them first, as with {command}.",
                id=code(person),
                command=code("talaria people set web:NAME role member"),
            )
        return web_sign_ins.create(tx, "link", person, name)

    return settings_of(services).url + SIGN_IN_FRAGMENT + await services.db.write(insert)


def describe(url: str) -> Text:
    return Phrase(
        "Open {url}\nThis link signs you in. It works once, within {minutes} minutes.",
        url=Formatted(Style.LINK, url, url),
        minutes=web_sign_ins.LINK_MINUTES,
    )
