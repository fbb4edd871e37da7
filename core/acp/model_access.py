"""The proxy's rules for a coding agent: those of a command, and model calls with its profile's key."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from core.acp.known_agents import KnownAgent
from core.acp.model_calls import ModelCalls
from core.acp.model_requests import MAX_REQUEST_BYTES, find_problem
from core.base import hosts
from core.base.errors import UserError
from core.base.hosts import DEFAULT_PORTS, HostPattern
from core.base.secrets import could_be_key
from core.base.text import code
from core.guard.rights import RightKind
from core.models import catalogue, providers
from core.models.credentials import CODEX
from core.models.providers import Endpoint
from core.network.credentials import Credential, SignedRequest
from core.network.downloads import Download
from core.network.open_hosts import right_for
from core.network.permissions import Refused
from core.network.policy import HOST_MACHINE, ConnectionPolicy, Policy, ResponseListener
from core.network.requests import Request
from core.network.upstream import Route
from core.settings.models import ModelConfig
from core.settings.profiles import Profile

# The only paths under the provider's address that the key opens, each with the wire format of its answers. The key
# could also reach the account's files and stored answers, and a local server's other paths could delete its models.
_MODEL_CALLS = {
    "/chat/completions": "chat_completions",
    "/responses": "codex_responses",
    "/responses/compact": "codex_responses",
    "/messages": "anthropic_messages",
}
_FREE_REQUESTS = (("GET", "/models"), ("POST", "/messages/count_tokens"))


@dataclass(frozen=True)
class ModelAccess:
    """A profile's model, and how a confined process reaches it."""

    model: Endpoint
    address: hosts.Endpoint  # as the agent names it
    scheme: str
    path: str  # what the API's paths start with

    @classmethod
    def resolve(cls, profile: Profile, name: str, agent: KnownAgent | None) -> "ModelAccess":
        """`name` is a card's own model, or empty for the profile's."""
        model = providers.resolve_endpoint(profile, ModelConfig.model_construct(model=name))
        if not model.api_key and (model.is_cloud or model.provider == CODEX):
            raise UserError(
                "A coding agent cannot use Talaria's sign-in to {provider}. Give its profile a model with an API key.",
                provider=code(model.provider),
            )
        model = replace(model, context_length=catalogue.get_pricing(model).context_length)
        if agent and agent.api_mode:
            model = replace(model, api_mode=agent.api_mode)
        url = urlsplit(model.base_url)
        address = hosts.Endpoint(url.hostname or "", url.port or DEFAULT_PORTS[url.scheme])
        if address.host == "localhost" or right_for(address).kind is RightKind.SERVICE:
            address = replace(address, host=HOST_MACHINE)
        return cls(model, address, url.scheme, url.path)

    @property
    def credential(self) -> Credential | None:
        """None for a local server's placeholder, such as `ollama`. The proxy would cut off an answer with that word."""
        if not could_be_key(self.model.api_key):
            return None
        host = HostPattern(self.address.host, self.address.port, allows_plain_http=self.scheme == "http")
        return Credential("model", "TALARIA_MODEL_KEY", self.model.api_key, (host,), ask_to_write=False)

    @property
    def for_agent(self) -> Endpoint:
        """The model as the agent is to see it."""
        url = f"{self.scheme}://{self.address.authority(self.scheme)}{self.path}"
        key = self.credential.stand_in if self.credential else self.model.api_key or "none"
        return replace(self.model, base_url=url, api_key=key)

    def api_path(self, request: Request) -> str:
        """Return a request's path within the API, such as `/messages`, or "" if it is not for the API."""
        path, base = request.path.partition("?")[0], self.path.removesuffix("/v1")
        if request.endpoint != self.address or not path.startswith(f"{base}/"):
            return ""
        return path.removeprefix(base).removeprefix("/v1")


@dataclass(frozen=True)
class AgentPolicy(ConnectionPolicy):
    """Lets model calls through unasked, and counts them. Any other request is treated as a command's."""

    commands: Policy
    access: ModelAccess
    calls: ModelCalls

    @property
    def credentials(self) -> tuple[Credential, ...]:
        return (*self.commands.credentials, *filter(None, [self.access.credential]))

    async def route(self, endpoint: hosts.Endpoint) -> Route:
        if endpoint != self.access.address:
            return await self.commands.route(endpoint)
        # The settings name the model's host, so it may be private, or this machine.
        model_host = urlsplit(self.access.model.base_url).hostname or ""
        real = hosts.Endpoint("127.0.0.1" if model_host == "localhost" else model_host, endpoint.port)
        settings = self.commands.settings.model_copy(update={"extra_allowed_hosts": (str(real),)})
        return await replace(self.commands, settings=settings).route(real)

    def may_tunnel(self, endpoint: hosts.Endpoint) -> bool:
        return endpoint != self.access.address and self.commands.may_tunnel(endpoint)

    async def check_download(self, route: Route, signed: SignedRequest, body: bytes) -> Download | None:
        if signed.request.endpoint != self.access.address:
            return await self.commands.check_download(route, signed, body)
        self._require_model_request(signed.request, body)
        return None

    def checked_body_bytes(self, request: Request) -> int:
        return MAX_REQUEST_BYTES if request.endpoint == self.access.address else 0

    async def check_upload(self, route: Route, signed: SignedRequest, body_start: bytes) -> None:
        if signed.request.endpoint == self.access.address:
            self._require_model_request(signed.request, body_start)
        else:
            await self.commands.check_upload(route, signed, body_start)

    def note_redirect(self, request: Request, location: str) -> None:
        self.commands.note_redirect(request, location)

    def watch(self, request: Request) -> AbstractAsyncContextManager[ResponseListener | None]:
        if api_mode := _MODEL_CALLS.get(self.access.api_path(request)):
            return self.calls.count(api_mode, int(request.header(b"content-length") or 0))
        return self.commands.watch(request)

    def _require_model_request(self, request: Request, body: bytes) -> None:
        method, path = request.method, self.access.api_path(request)
        if not ((method == "POST" and path in _MODEL_CALLS) or (method, path) in _FREE_REQUESTS):
            raise Refused(f"Stopped {request}: the model's host is open only for model calls.")
        if method == "POST" and (problem := find_problem(body, self.access.model.model)):
            raise Refused(f"Stopped a model call, because {problem}.")
