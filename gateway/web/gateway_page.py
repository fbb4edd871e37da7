"""The page as the gateway serves it: with the chat, for everyone who has signed in with a link."""

import contextlib
from collections.abc import AsyncIterator, Callable

from adapters.web.adapter import WebAdapter
from core.base.text import Phrase, Text, lines
from core.commands.command import Reply
from core.platforms.adapter import NotSent
from core.platforms.types import OPERATOR, WEB
from core.services import Services
from gateway.service.logs import DETACHED_VARIABLE
from gateway.setup import model_setup
from gateway.web import links
from gateway.web.chat import ChatRoutes
from gateway.web.first_run import FirstRunRoutes
from gateway.web.server import PageServer, PortError
from gateway.web.sign_in import LinkSignIns


def attach_page(services: Services, show: Callable[[Reply], None]) -> None:
    """Make the web adapter serve the page while it listens. `show` is given the operator's link, once."""
    adapter = services.adapters[WEB]
    assert isinstance(adapter, WebAdapter)
    settings, is_announced = adapter.settings, False

    @contextlib.asynccontextmanager
    async def serve() -> AsyncIterator[None]:
        nonlocal is_announced
        sign_ins = LinkSignIns(services)
        routes = [*sign_ins.routes(), *ChatRoutes(services, adapter).routes(), *FirstRunRoutes(services).routes()]
        try:
            async with PageServer(services, sign_ins, routes, settings.public_url).listen(settings.host, settings.port):
                if not is_announced and _has_reader(services):
                    show(Reply(await _announcement(services)))
                is_announced = True
                yield
        except PortError as error:
            raise NotSent(
                f"cannot listen on {settings.host} port {settings.port}: {error}. Stop what uses it, or choose another "
                "with `talaria config set platforms.web.port NUMBER` and restart."
            ) from None

    adapter.server = serve


def _has_reader(services: Services) -> bool:
    """Return whether someone started the gateway by hand. A service's output is a log, which gets no link."""
    return DETACHED_VARIABLE not in services.environ and "NOTIFY_SOCKET" not in services.environ


async def _announcement(services: Services) -> Text:
    link = links.describe(await links.create(services, OPERATOR.id))
    model_hint = None if model_setup.is_set(services.profile) else Phrase("You can set up a model there.")
    return lines("", link, Phrase("`talaria web` prints another."), model_hint, "")
