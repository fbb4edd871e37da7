"""A client for the Matrix client-server API that leaves retries to its caller, and raises only `PlatformError`s."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from adapters.common.errors import check_token, translate_network_errors
from adapters.common.proxy import make_connector
from adapters.matrix.events import Json, get
from adapters.matrix.settings import MatrixSettings
from adapters.matrix.store import Store, digest
from core.base.text import truncate_line
from core.platforms.adapter import MaybeSent, NoAccess, NotSent, PlatformError, RateLimited, Rejected

POLL_SECONDS = 30
TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_read=POLL_SECONDS + 30)


class MatrixError(Rejected):
    """The homeserver rejected a call. `code` is its error code, such as `M_NOT_FOUND`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class MatrixNoAccess(MatrixError, NoAccess):
    """The bot is not in the room, or lacks the power level."""


@dataclass(frozen=True)
class Session:
    """Who the bot is signed in as."""

    user: str
    device: str
    token: str


class MatrixApi:
    """Calls one homeserver, and signs in at the first call."""

    def __init__(self, settings: MatrixSettings) -> None:
        self.settings = settings
        self._store = Store(settings.data_folder / "sign-in")
        self._homeserver = settings.base_url.strip().partition("/_matrix")[0].rstrip("/")
        user = settings.user_id.strip().removeprefix("@")
        self._user = f"@{user}" if ":" in user else user
        # Another spelling of the same account must find the same device, because its keys read the messages.
        self._saved_name = digest(self._homeserver, user.partition(":")[0].lower(), settings.device_id)
        self._session: Session | None = None
        self._refused_token = ""
        self._signing_in = asyncio.Lock()

    @cached_property
    def _http(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(timeout=TIMEOUT, connector=make_connector(self.settings.proxy))

    async def session(self) -> Session:
        async with self._signing_in:
            if self._session is None:
                self._session = await (self._identify(self.settings.token) if self.settings.token else self._sign_in())
            return self._session

    async def call(
        self, method: str, path: str, *ids: str, json: Json | None = None, query: Mapping[str, str | int] | None = None
    ) -> Json:
        """Call `/_matrix/client/PATH`, with the `ids` in place of each `{}`."""
        async with self.request(method, f"client/{path}", *ids, json=json, params=query) as response:
            return await read_json(response)

    async def find(self, path: str, *ids: str, query: Mapping[str, str | int] | None = None) -> Json | None:
        """Like `call` with GET, but return None if there is no such thing."""
        try:
            return await self.call("GET", path, *ids, query=query)
        except MatrixError as error:
            if error.code != "M_NOT_FOUND":
                raise
            return None

    @contextlib.asynccontextmanager
    async def request(self, method: str, path: str, *ids: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield the successful response to a call of `/_matrix/PATH`, for the block to read."""
        async with self._request((await self.session()).token, method, path, *ids, **options) as response:
            yield response

    async def close(self) -> None:
        if "_http" in vars(self):
            await self._http.close()

    async def _identify(self, token: str) -> Session:
        check_token(token, "MATRIX_ACCESS_TOKEN")
        async with self._request(token, "GET", "client/v3/account/whoami") as response:
            me = await read_json(response)
        return Session(get(me, str, "user_id"), get(me, str, "device_id"), token)

    async def _sign_in(self) -> Session:
        """Use the saved token, or else the password. The device stays the same, because keys belong to a device."""
        if not self._user:
            raise NotSent("MATRIX_PASSWORD needs MATRIX_USER_ID, such as @talaria:example.org")
        async with self._store.locked():
            saved = self._store.read(self._saved_name)
            if saved and saved["token"] != self._refused_token:
                return Session(**saved)
            login = {
                "type": "m.login.password",
                "identifier": {"type": "m.id.user", "user": self._user},
                "password": self.settings.password,
                "initial_device_display_name": "Talaria",
            }
            if device := saved.get("device") or self.settings.device_id:
                login["device_id"] = device
            try:
                async with self._request("", "POST", "client/v3/login", json=login) as response:
                    answer = await read_json(response)
            except NoAccess:  # `NotSent` keeps answers queued until the password is fixed
                raise NotSent("the homeserver refused MATRIX_USER_ID and MATRIX_PASSWORD") from None
            session = Session(answer["user_id"], answer["device_id"], answer["access_token"])
            await self._store.write(self._saved_name, vars(session))
            return session

    @contextlib.asynccontextmanager
    async def _request(
        self, token: str, method: str, path: str, *ids: str, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url = self._url(path.format(*(quote(each, safe="") for each in ids)))
        headers = options.pop("headers", {}) | ({"Authorization": f"Bearer {token.strip()}"} if token else {})
        is_download = "/media/download/" in path  # it may be sent on to a CDN, to which aiohttp passes no token
        with translate_network_errors("the homeserver"):
            async with self._http.request(
                method, url, headers=headers, allow_redirects=is_download, **options
            ) as response:
                if response.status == 401 and token and "flows" not in await _read_error(response):
                    raise self._on_refused_token(token)
                if response.status != 200:
                    raise _http_error(response, await _read_error(response))
                yield response

    def _url(self, path: str) -> URL:
        with contextlib.suppress(ValueError):
            base = URL(self._homeserver)
            if base.scheme in ("http", "https") and base.host:
                return URL(f"{str(base).rstrip('/')}/_matrix/{path}", encoded=True)
        raise NotSent("MATRIX_HOMESERVER must start with https:// or http://, as in https://matrix.example.org")

    def _on_refused_token(self, token: str) -> NotSent:
        self._session, self._refused_token = None, token
        if self.settings.token:
            return NotSent("the homeserver refused the token; set MATRIX_ACCESS_TOKEN to a new one")
        return NotSent("the homeserver has signed the bot out, so it will sign in again")


async def read_json(response: aiohttp.ClientResponse) -> Json:
    with contextlib.suppress(ValueError):
        if isinstance(answer := await response.json(content_type=None), dict):
            return answer
    raise MaybeSent("the answer is not a homeserver's; check MATRIX_HOMESERVER")


async def _read_error(response: aiohttp.ClientResponse) -> Json:
    """Return an error's body. A reverse proxy's is not JSON."""
    with contextlib.suppress(MaybeSent):
        return await read_json(response)
    return {}


def _http_error(response: aiohttp.ClientResponse, body: Json) -> PlatformError:
    status, code = response.status, get(body, str, "errcode")
    if status == 429:
        header = response.headers.get("Retry-After", "")
        seconds = get(body, int, "retry_after_ms") / 1000 or (int(header) if header.isdecimal() else 1)
        return RateLimited(seconds, everywhere=True)
    message = f"the homeserver answered with HTTP {status} {code} {truncate_line(get(body, str, 'error'))}".strip()
    if status >= 500:
        return MaybeSent(message)
    if not code and status in (301, 302, 307, 308, 404, 405):
        return NotSent(f"{message}; check MATRIX_HOMESERVER")
    return (MatrixNoAccess if status == 403 else MatrixError)(code, message)
