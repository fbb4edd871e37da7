"""Makes requests to a forge's REST API, and validates the answers."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from functools import cache
from http import HTTPStatus
from typing import Annotated, Any, TypeVar

import httpx
from pydantic import StringConstraints, TypeAdapter, ValidationError

from core.base.text import truncate_line
from core.repos.repository import ForgeError, ForgeUnavailable
from core.services import Services

T = TypeVar("T")
WebAddress = Annotated[str, StringConstraints(pattern=r"^https?://[^\s<>|]+$")]

TIMEOUT_SECONDS = 60
MAX_PAGES = 30
MAX_ANSWER_BYTES = 16 * 2**20
MAX_LOG_BYTES = 3000  # the end of a check's log
MAX_CACHED_BYTES = 8 * 2**20


class RequestRefused(ForgeError):
    """The forge answered with a client error."""

    status: int


class AnswerCache:
    """The latest answers that had an `ETag`. GitHub does not count an unchanged answer against its rate limit."""

    def __init__(self, services: Services) -> None:
        self.answers: dict[str, tuple[str, bytes]] = {}  # the tag and the body, by address

    def add(self, url: str, tag: str, body: bytes) -> None:
        self.answers[url] = (tag, body)
        while sum(len(body) for _, body in self.answers.values()) > MAX_CACHED_BYTES:
            del self.answers[next(iter(self.answers))]


class Api:
    """The API of one repository. Paths are relative to `root`."""

    def __init__(self, services: Services, root: str, token: str, headers: Mapping[str, str] = {}) -> None:
        self._services, self._root = services, root
        self._headers = {"Authorization": f"Bearer {token}", **headers}
        self._cache = services.get(AnswerCache)

    async def get(self, shape: type[T], path: str, **query: str | int) -> T:
        url = str(httpx.URL(self._root + path, params=query or None))
        tag, body = self._cache.answers.get(url, ("", b""))
        async with self._request("GET", url, self._headers | ({"If-None-Match": tag} if tag else {})) as response:
            if response.status_code != HTTPStatus.NOT_MODIFIED:
                body = await self._read_answer(response)
                if tag := response.headers.get("etag"):
                    self._cache.add(url, tag, body)
        return _parse(shape, body, url)

    async def find(self, shape: type[T], path: str) -> T | None:
        """Like `get`, but return None for a 404."""
        try:
            return await self.get(shape, path)
        except RequestRefused as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    async def get_pages(self, shape: type[list[T]], path: str, **query: str | int) -> list[T]:
        """Return the items of a list that comes in pages. On GitLab, a short page need not be the last."""
        items: list[T] = []
        for page in range(1, MAX_PAGES + 1):
            if not (found := await self.get(shape, path, page=page, **query)):
                break
            items += found
        return items

    async def post(self, shape: type[T], path: str, **fields: object) -> T:
        async with self._request("POST", self._root + path, self._headers, fields) as response:
            return _parse(shape, await self._read_answer(response), self._root + path)

    async def read_log(self, path: str) -> str:
        """Return the end of a log, or nothing if it has expired or the token may not read it."""
        async with self._request("GET", self._root + path, self._headers) as response:
            if not response.has_redirect_location:
                return await self._read_end(response)
            moved_to = str(response.url.join(response.headers["location"]))
        async with self._request("GET", moved_to, {}) as response:  # another host, which must not get the token
            return await self._read_end(response)

    @contextlib.asynccontextmanager
    async def _request(
        self, method: str, url: str, headers: Mapping[str, str], fields: object = None
    ) -> AsyncIterator[httpx.Response]:
        try:
            async with self._services.http.stream(
                method, url, headers=headers, json=fields, timeout=TIMEOUT_SECONDS
            ) as response:
                yield response
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise ForgeUnavailable("Cannot reach {host}: {cause}", host=httpx.URL(url).host, cause=cause) from None

    async def _read_answer(self, response: httpx.Response) -> bytes:
        body, status = bytearray(), response.status_code
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MAX_ANSWER_BYTES:
                raise ForgeError("The answer from {url} is not what that forge should send.", url=str(response.url))
        if response.is_success:
            return bytes(body)
        is_rate_limit = (
            status == HTTPStatus.TOO_MANY_REQUESTS
            or "retry-after" in response.headers
            or response.headers.get("x-ratelimit-remaining") == "0"
        )
        error_type = ForgeUnavailable if is_rate_limit or response.is_server_error else RequestRefused
        error = error_type(
            "The forge answered {status} to {request}: {cause}",
            status=status,
            request=f"{response.request.method} {response.url.path}",
            cause=truncate_line(self._services.secrets.mask(body.decode(errors="replace")), 300),
        )
        if isinstance(error, RequestRefused):
            error.status = status
        raise error

    async def _read_end(self, response: httpx.Response) -> str:
        if not response.is_success:
            return ""
        end, is_cut = b"", False
        async for chunk in response.aiter_bytes():
            end, is_cut = (end + chunk)[-MAX_LOG_BYTES:], is_cut or len(end + chunk) > MAX_LOG_BYTES
        text = end.decode(errors="replace")
        return "[The start of the log is left out]\n" + text.partition("\n")[2] if is_cut else text


_validator: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def _parse(shape: type[T], body: bytes, url: str) -> T:
    try:
        parsed: T = _validator(shape).validate_json(body)
    except ValidationError:
        raise ForgeError("The answer from {url} is not what that forge should send.", url=url) from None
    return parsed
