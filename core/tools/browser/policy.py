"""What the proxy lets a browser reach: the addresses that the web tools may."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from core.base.errors import UserError
from core.base.hosts import Endpoint
from core.network.credentials import Credential, SignedRequest
from core.network.permissions import Refused
from core.network.requests import Request
from core.network.upstream import Route
from core.settings.agent import SecuritySection
from core.tools.web import addresses


@dataclass(frozen=True)
class BrowserPolicy:
    """Judges only the host. Pages load from many hosts and post to them, and a browser holds no credential."""

    security: Callable[[], SecuritySection]  # the settings can change while a browser runs
    credentials: tuple[Credential, ...] = ()

    async def route(self, endpoint: Endpoint) -> Route:
        try:
            found = await addresses.resolve_allowed(addresses.parse_url(f"http://{endpoint}"), self.security())
        except UserError as error:
            raise Refused(str(error)) from None
        return Route(endpoint, tuple(found))

    def may_tunnel(self, endpoint: Endpoint) -> bool:
        return True

    async def check_download(self, route: Route, signed: SignedRequest, body: bytes) -> None:
        """Any request is allowed once its host is."""

    def checked_body_bytes(self, request: Request) -> int:
        return 0

    async def check_upload(self, route: Route, signed: SignedRequest, body_start: bytes) -> None:
        """Any request is allowed once its host is."""

    def watch(self, request: Request) -> nullcontext[None]:
        return nullcontext()

    def note_redirect(self, request: Request, location: str) -> None:
        """A redirect opens nothing."""
