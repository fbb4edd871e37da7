"""Finds routes in the settings and in `webhook_subscriptions.json`, and says what each may do and where it reports."""

import contextlib
import json
from ipaddress import ip_address
from typing import Any

from pydantic import ValidationError

from core.base.errors import UserError
from core.base.files import replace_file, report_read_errors
from core.cron import targets
from core.platforms.types import Address, Caller
from core.services import Services
from core.settings.webhooks import ROUTE_PREFIX, Route, WebhookSection, validate_route_name
from core.storage.file_locks import lock_folder
from core.webhooks import comments
from core.webhooks.payloads import WebhookEvent, can_fill, fill

LOG = "log"
NO_AUTH = "INSECURE_NO_AUTH"


class Routes:
    """Every route by name. One in the settings wins over a subscription with its name."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._file = services.home.path / "webhook_subscriptions.json"
        self._version: tuple[int, int] | None = None
        self._subscribed: dict[str, Route] = {}

    def get(self, name: str) -> Route | None:
        """Raises a `UserError` if the name may be a subscription's, and their file is invalid."""
        return self._services.profile.settings.webhook.routes.get(name) or self._subscriptions().get(name)

    def require(self, name: str) -> Route:
        if route := self.get(name):
            return route
        raise UserError("There is no route {name}.", name=name)

    def all(self) -> dict[str, Route]:
        return self._subscriptions() | self._services.profile.settings.webhook.routes

    def save(self, name: str, fields: dict[str, Any] | None) -> None:
        """Add or replace a subscription. None removes it."""
        if name in self._services.profile.settings.webhook.routes:
            raise UserError("The route {name} is in config.yaml. Change it there.", name=name)
        self._services.home.create()
        with lock_folder(self._services.home.path):
            stored = self._read() | {name: fields}
            stored = {key: value for key, value in stored.items() if value is not None}
            self._validate(stored)
            replace_file(self._file, json.dumps(stored, ensure_ascii=False, indent=2) + "\n")

    def _subscriptions(self) -> dict[str, Route]:
        try:
            status = self._file.stat()
        except FileNotFoundError:
            return {}
        if self._version != (version := (status.st_ino, status.st_ctime_ns)):
            self._subscribed, self._version = self._validate(self._read()), version
            self._services.secrets.add(route.secret for route in self._subscribed.values())
        return self._subscribed

    def _read(self) -> dict[str, Any]:
        if not self._file.exists():
            return {}
        with report_read_errors(self._file), contextlib.suppress(ValueError):
            if isinstance(stored := json.loads(self._file.read_bytes()), dict):
                return stored
        raise UserError("{path}: {cause}.", path=str(self._file), cause="Expected a JSON object")

    def _validate(self, stored: dict[str, Any]) -> dict[str, Route]:
        found = {}
        for name, fields in stored.items():
            try:
                found[validate_route_name(name)] = Route.model_validate(fields)
            except ValueError as error:
                # A validation error's own text would quote the values, and so the secret.
                first = error.errors()[0] if isinstance(error, ValidationError) else None
                key = ".".join(map(str, (name, *(first["loc"] if first else ()))))
                cause = first["msg"] if first else str(error)
                raise UserError("{path}: {key}: {cause}.", path=str(self._file), key=key, cause=cause) from None
        return found


def secret_of(settings: WebhookSection, route: Route) -> str:
    """Return what a route's requests must be signed with. Raises a `UserError` if it has nothing safe."""
    secret = route.secret or settings.secret
    if not secret.strip() or "${" in secret:  # a variable that is not set stays as it is written
        raise UserError("The route has no secret, so it takes no requests.")
    if secret == NO_AUTH and not _is_loopback(settings.host):
        raise UserError("{value} is allowed only on loopback, so the route takes no requests.", value=NO_AUTH)
    return secret


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def url_of(settings: WebhookSection, name: str) -> str:
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    return f"http://{host}:{settings.port}/webhooks/{name}"


def caller_of(name: str, route: Route) -> Caller:
    """Return who a route's work is done for. Each route has its own budget and workspace, like a person."""
    return Caller(ROUTE_PREFIX + name, f"webhook {name}", route.role)


def chat_of(services: Services, route: Route, event: WebhookEvent) -> Address | None:
    """Return the chat that an event is reported to, if any. Raises a `UserError` if it cannot be reached."""
    named = Address.parse(route.deliver)
    if named.platform == LOG:
        return event.message
    extra = route.deliver_extra
    if comments.is_comment(named) and not route.card:
        repo, number = extra.repo or "{repository.full_name}", extra.pr_number or "{number}"
        to = comments.address_of(fill(repo, event), fill(number, event))
        # The comment would otherwise go to whatever repository has the same name on GitHub.
        if "x-gitea-event" in event.headers and not (extra.repo or comments.find_repo(services, to)):
            raise UserError(
                "There is no repository {name} in {path}.", name=to.chat, path=str(services.home.config_file)
            )
        return to
    chat, thread = extra.chat_id or named.chat, extra.thread_id or extra.message_thread_id or named.thread
    if not can_fill(f"{chat} {thread}", event):
        raise UserError("The event lacks a field that {key} needs.", key="deliver_extra")
    if not services.profile.settings.platform(named.platform).is_active:
        raise UserError("“{name}” is not an enabled platform. Deliver to log or to a platform.", name=named.platform)
    return targets.chat_or_home(services, Address(named.platform, fill(chat, event), fill(thread, event)))
