"""A client for Slack's Web API that makes one attempt at each call, and raises only `PlatformError`s."""

import contextlib
import logging
import time
import warnings
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

from adapters.common.errors import check_token, translate_network_errors
from adapters.common.proxy import make_connector
from adapters.common.rate_limit import CallLimiter
from adapters.slack.settings import SlackSettings
from core.platforms.adapter import MaybeSent, NoAccess, NotSent, PlatformError, RateLimited, Rejected

Json = dict[str, Any]

# This method's replacement works only for apps declared as agents, and its status stays for an hour unless cleared.
warnings.filterwarnings("ignore", "assistant.threads.setStatus is deprecated")

TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_read=30)

# Limits for the methods that the core's rate limiter does not see.
_CALLS_PER_MINUTE = {
    "conversations.history": 50,
    "conversations.info": 50,
    "conversations.members": 100,
    "conversations.replies": 50,
    "files.info": 100,
    "reactions.remove": 20,
    "users.conversations": 20,
    "users.info": 100,
    "chat.postEphemeral": 100,
}
_BAD_TOKEN = {"invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"}
_NO_ACCESS = {"not_in_channel", "channel_not_found", "restricted_action", "restricted_action_read_only_channel"}
_ADVICE = {
    "not_in_channel": "invite the bot to the channel",
    "channel_not_found": "check the channel's id, and invite the bot to it",
    "messages_tab_disabled": "turn on the Messages tab under App Home",
    "not_allowed_token_type": "SLACK_BOT_TOKEN must start with xoxb- and SLACK_APP_TOKEN with xapp-",
}


class SlackError(Rejected):
    """Slack rejected a call. `code` is its error code, such as `not_in_channel`."""

    def __init__(self, method: str, code: str, advice: str = "") -> None:
        super().__init__(f"Slack refused {method}: {code}" + (f"; {advice}" if advice else ""))
        self.code = code


class SlackNoAccess(SlackError, NoAccess):
    """The bot is not in the channel, or may not post there. Slack says "not found" of a private channel too."""


@dataclass(frozen=True)
class BotIdentity:
    """The bot's ids, names and scopes, from `auth.test`."""

    user: str
    bot: str
    name: str
    workspace: str
    teams: tuple[str, ...]  # the workspace's id, then its organisation's if it has one
    scopes: frozenset[str]
    url: str = "https://slack.com/"  # the workspace's, with a final slash


class SlackApi:
    """Calls the Web API over one shared HTTP session."""

    def __init__(self, settings: SlackSettings, log_folder: Path | None = None) -> None:
        """Calls that are recorded in `log_folder` count against the limits of the next process too."""
        self.settings = settings
        self.limiters = {
            method: CallLimiter(count, log_file=log_folder and log_folder / f"{method}.calls")
            for method, count in _CALLS_PER_MINUTE.items()
        }
        self._logs_are_read = False
        self._blocked_until: dict[str, float] = {}  # by method

    @cached_property
    def session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(timeout=TIMEOUT, connector=make_connector(self.settings.proxy))

    @cached_property
    def client(self) -> AsyncWebClient:
        # By default the SDK resends after a dropped connection, which can post twice.
        client = AsyncWebClient(
            self.settings.token, self.settings.base_url, session=self.session, retry_handlers=[], logger=sdk_logger()
        )
        client.proxy = None  # the SDK reads one from the environment, but the session has the configured one
        return client

    async def call(self, method: str, **arguments: Any) -> Json:
        data, _ = await self._request(method, arguments)
        return data

    async def pages(self, method: str, field: str, **arguments: Any) -> AsyncGenerator[list[Json], None]:
        """Yield the list under `field` of each page of a list method."""
        cursor = None
        while cursor != "":
            page = await self.call(method, limit=200, cursor=cursor, **arguments)
            yield page[field]
            cursor = page.get("response_metadata", {}).get("next_cursor") or ""

    async def paginate(self, method: str, field: str, **arguments: Any) -> AsyncGenerator[Json, None]:
        """Yield the items under `field` from every page of a list method."""
        async for page in self.pages(method, field, **arguments):
            for item in page:
                yield item

    async def identify(self) -> BotIdentity:
        me, headers = await self._request("auth.test", {})
        if not me.get("bot_id"):
            raise Rejected("SLACK_BOT_TOKEN is not a bot's token; use the one that starts with xoxb-")
        teams = tuple(filter(None, (me["team_id"], me.get("enterprise_id"))))
        scopes = frozenset(headers.get("x-oauth-scopes", "").replace(",", " ").split())
        return BotIdentity(
            me["user_id"], me["bot_id"], me["user"], me["team"], teams, scopes, me.get("url", BotIdentity.url)
        )

    async def socket_url(self) -> str:
        if not self.settings.app_token:
            raise Rejected("SLACK_APP_TOKEN is not set; make an app-level token with the scope connections:write")
        data, _ = await self._request("apps.connections.open", {}, self.settings.app_token.strip())
        return str(data["url"])

    async def post(self, url: str, **body: Any) -> None:
        """POST to a URL that Slack provided. It needs no token, and is itself a secret."""
        with translate_network_errors("Slack"):
            async with self.session.post(url, **body) as response:
                if error := http_error(response.status, response.headers):
                    raise error

    async def close(self) -> None:
        if "session" in vars(self):
            await self.session.close()

    async def _request(self, method: str, arguments: Json, token: str = "") -> tuple[Json, Mapping[str, str]]:
        check_token(token or self.settings.token, "SLACK_APP_TOKEN" if token else "SLACK_BOT_TOKEN")
        if not self._logs_are_read:
            self._logs_are_read = True
            for limiter in self.limiters.values():
                await limiter.restore_from_log()
        arguments = {name: value for name, value in arguments.items() if value is not None}
        accepts_json = method.startswith(("chat.", "files.complete"))  # read methods accept only forms
        body: Json = {"json": arguments} if accepts_json else {"data": arguments}
        rate_limit = self.limiters[method].acquire() if method in self.limiters else self._track_rate_limit(method)
        async with rate_limit:
            try:
                with translate_network_errors("Slack"):
                    response = await self.client.api_call(method, params={"token": token or None}, **body)
            except SlackApiError as error:
                raise _api_error(method, error.response) from None
        assert isinstance(response.data, dict)
        return response.data, response.headers

    @contextlib.asynccontextmanager
    async def _track_rate_limit(self, method: str) -> AsyncIterator[None]:
        """After a 429, raise `RateLimited` for that method until the wait is over.

        Slack limits each method across the workspace, except `chat.postMessage`, which it limits by channel.
        """
        if (seconds := self._blocked_until.get(method, 0) - time.monotonic()) > 0:
            raise RateLimited(seconds)
        try:
            yield
        except RateLimited as error:
            if method != "chat.postMessage":
                self._blocked_until[method] = time.monotonic() + error.seconds
            raise


@contextlib.contextmanager
def ignore_errors(*codes: str) -> Iterator[None]:
    """Suppress Slack errors with these codes."""
    try:
        yield
    except SlackError as error:
        if error.code not in codes:
            raise


def sdk_logger() -> logging.Logger:
    """Return the SDKs' logger, set to ERROR. At lower levels they log whole messages."""
    log = logging.getLogger("slack_sdk")
    log.setLevel(logging.ERROR)
    return log


def http_error(status: int, headers: Mapping[str, str]) -> PlatformError | None:
    """Return the error for an HTTP status, or None for success."""
    if status == 200:
        return None
    if status == 429:
        return RateLimited(float(headers.get("Retry-After", 1)))
    message = f"Slack answered with HTTP {status}"
    if status >= 500:
        return MaybeSent(message)
    return NoAccess(message) if status == 403 else Rejected(message)


def _api_error(method: str, response: Any) -> PlatformError:
    if isinstance(response, aiohttp.ClientResponse) or not isinstance(response.data, dict) or not response.data:
        status = getattr(response, "status_code", 200)
        return http_error(status, response.headers) or MaybeSent("Slack's answer was unreadable")
    code = response.get("error", "")
    if code in ("ratelimited", "rate_limited"):
        return RateLimited(float(response.headers.get("Retry-After", 1)))
    if code in ("internal_error", "fatal_error") or response.status_code >= 500:
        return MaybeSent(f"Slack failed during {method}: {code}")
    if code in ("service_unavailable", "request_timeout", "team_added_to_org"):
        return NotSent(f"Slack is unavailable: {code}")
    if method == "apps.connections.open" and code in {*_BAD_TOKEN, "missing_scope"}:
        return SlackError(method, code, "set SLACK_APP_TOKEN to an app-level token with the scope connections:write")
    if code in _BAD_TOKEN:
        error = SlackError(method, code, "set SLACK_BOT_TOKEN to the token under OAuth & Permissions")
        # `NotSent` keeps answers queued until the token is fixed.
        return error if method == "auth.test" else NotSent(str(error))
    if code == "missing_scope":
        return SlackError(method, code, f"add the scope {response.get('needed')} and reinstall the app")
    error_class = SlackNoAccess if code in _NO_ACCESS else SlackError
    return error_class(method, code, _ADVICE.get(code, ""))
