"""Clients for the services that search the web or extract the text of pages."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import httpx

from core.base.errors import UserError
from core.base.text import truncate, truncate_line
from core.parsers.file_types import DOCUMENT_EXTENSIONS, extension_of
from core.settings.profiles import Profile
from core.tools.documents import MAX_DOCUMENT_BYTES
from core.tools.web import addresses, extraction, fetching
from core.tools.web.backend_selection import BACKENDS, is_configured, select_backend

MAX_PAGE_BYTES = 5_000_000
MAX_SNIPPET_LENGTH = 400
MAX_ERROR_LENGTH = 300
TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class SearchResult:
    """One result of a web search."""

    title: str
    url: str
    snippet: str


async def search(http: httpx.AsyncClient, profile: Profile, query: str, limit: int) -> list[SearchResult]:
    """Search the web, leaving out results on the website blocklist."""
    client = _BackendClient(http, profile, select_backend(profile, profile.settings.web.search_backend))
    with client.translate_errors():
        hits = [
            SearchResult(*(" ".join((part or "").split()) for part in row))
            for row in await _fetch_results(client, query, limit)
        ]
    allowed = [hit for hit in hits if _may_show(profile, hit.url)]
    return [SearchResult(hit.title, hit.url, truncate(hit.snippet, MAX_SNIPPET_LENGTH)) for hit in allowed[:limit]]


async def extract(http: httpx.AsyncClient, profile: Profile, address: str) -> str | fetching.WebPage:
    """Return a page's text if the backend can extract pages, and otherwise the page as it is downloaded here.

    An address that names a document is never passed to the backend.
    """
    wanted, url = profile.settings.web.extract_backend, addresses.parse_url(address)
    is_local = wanted == "builtin" or extension_of(url.path) in DOCUMENT_EXTENSIONS
    if is_local or not BACKENDS[name := select_backend(profile, wanted)].can_extract:
        return await fetching.fetch(profile, address, MAX_PAGE_BYTES, MAX_DOCUMENT_BYTES)
    # Check the address even though the backend fetches it: a self-hosted backend can reach the private network.
    await addresses.resolve_allowed(url, profile.settings.security)
    client = _BackendClient(http, profile, name)
    with client.translate_errors():
        if name == "firecrawl":
            body = await client.post("/v2/scrape", url=str(url), formats=["markdown"])
            pages, failures = [body["data"].get("markdown")], [body["data"].get("metadata", {})]
        elif name == "exa":
            body = await client.post("/contents", urls=[str(url)], text=True)
            pages, failures = [page.get("text") for page in body["results"]], body.get("statuses", ())
        else:
            body = await client.post("/extract", urls=[str(url)])
            pages, failures = [page["raw_content"] for page in body["results"]], body.get("failed_results", ())
        if not any(pages):
            cause = next((str(item["error"]) for item in failures if item.get("error")), "it has no text")
            raise UserError(
                "{name} could not read that page: {cause}", name=name, cause=truncate_line(cause, MAX_ERROR_LENGTH)
            )
    return str(pages[0])


async def _fetch_results(client: "_BackendClient", query: str, limit: int) -> list[tuple[str, str, str]]:
    """Return the title, URL and snippet of each result."""
    match client.name:
        case "tavily":
            found, snippet_key = (await client.post("/search", query=query, max_results=limit))["results"], "content"
        case "exa":
            contents = {"text": {"maxCharacters": MAX_SNIPPET_LENGTH}}
            body = await client.post("/search", query=query, numResults=limit, contents=contents)
            found, snippet_key = body["results"], "text"
        case "firecrawl":
            body = await client.post("/v2/search", query=query, limit=limit)
            found, snippet_key = body["data"].get("web", ()), "description"
        case "searxng":
            response = await client.send("GET", "/search", params={"q": query, "format": "json"})
            found, snippet_key = response.json()["results"], "content"
        case _:
            response = await client.send("GET", "/html/", params={"q": query})
            return await asyncio.to_thread(extraction.parse_duckduckgo_results, response.text)
    return [(item.get("title"), item["url"], item.get(snippet_key)) for item in found]


def _may_show(profile: Profile, url: str) -> bool:
    try:
        return not addresses.is_blocked(addresses.parse_url(url), profile.settings.security)
    except UserError:
        return False


@dataclass(frozen=True)
class _BackendClient:
    """Sends authenticated requests to one backend."""

    http: httpx.AsyncClient
    profile: Profile
    name: str

    async def post(self, path: str, **body: object) -> Any:
        answer = (await self.send("POST", path, json=body)).json()
        if answer.get("success") is False:  # Firecrawl can fail under HTTP 200
            raise UserError(
                "{name} failed: {cause}", name=self.name, cause=truncate_line(answer["error"], MAX_ERROR_LENGTH)
            )
        return answer

    async def send(self, method: str, path: str, **content: Any) -> httpx.Response:
        backend, env = BACKENDS[self.name], self.profile.env
        if not is_configured(self.profile, backend) and self.name != "duckduckgo":
            variable = backend.key_variable or backend.url_variable
            raise UserError("The web backend {name} needs {variable} in .env.", name=self.name, variable=variable)
        headers = dict(fetching.HEADERS)
        if key := env.get(backend.key_variable):
            headers |= {"x-api-key": key} if self.name == "exa" else {"authorization": f"Bearer {key}"}
        url = (env.get(backend.url_variable) or backend.url).rstrip("/") + path
        response = await self.http.request(method, url, headers=headers, timeout=TIMEOUT_SECONDS, **content)
        if (self.name, response.status_code) == ("searxng", 403):
            raise UserError("SearXNG refused. It does so unless `search.formats` in its settings.yml lists json.")
        if not response.is_success:
            detail = truncate_line(response.text, MAX_ERROR_LENGTH)
            raise UserError(
                "{name} answered HTTP {status}: {said}", name=self.name, status=response.status_code, said=detail
            )
        return response

    @contextlib.contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Turn connection errors and unexpected response formats into a `UserError`."""
        try:
            yield
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UserError("Cannot reach {name}: {cause}", name=self.name, cause=str(error) or "no answer") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UserError("{name} sent an answer that is not in its format.", name=self.name) from None
