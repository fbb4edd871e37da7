"""Extracts text from web pages."""

import asyncio
import codecs
import contextlib
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qs, urlsplit

from core.base.errors import UserError
from core.parsers.encodings import decode
from core.parsers.parsers import Parsers
from core.tools.web.fetching import WebPage

Renderer = Callable[[str], Awaitable[str]]  # returns the HTML of an address after its scripts have run
_NOT_FOR_PAGES = ("punycode", "idna", "undefined")  # Python's codecs that take quadratic time, or always raise here


async def page_text(parsers: Parsers, person: str, page: WebPage, render: Renderer | None = None) -> str:
    """Return a page's readable text: the main content of HTML as Markdown, and other text as it is."""
    if "html" in page.media_type:
        # In another process, because it can take seconds, and on a thread it would slow every chat.
        output = await parsers.run(person, "page_text", page.content, page.url, page.charset or "")
        kind, _, text = output.decode().partition("\n")
        if kind == "scripted" and render is not None:
            try:
                html = (await render(page.url)).encode(errors="replace")
            except UserError as error:
                if not text.strip():
                    raise
                return f"{text}\n[The page's scripts were not run. {error}]"
            return await page_text(parsers, person, WebPage(page.url, "text/html", "utf-8", html))
    elif page.media_type.startswith("text/") or page.media_type.endswith(("json", "xml", "yaml", "javascript")):
        text = await asyncio.to_thread(_decode, page)
    else:
        raise UserError("It is {kind}, not text. Download it with the terminal instead.", kind=page.media_type)
    if not text.strip():
        raise UserError("The page has no text. It may need a browser.")
    return text


def parse_duckduckgo_results(html: str) -> list[tuple[str, str, str]]:
    """Return the title, URL and snippet of each result, leaving out advertisements. This blocks."""
    # lxml is slow to import.
    from lxml.html import fromstring  # type: ignore[import-untyped]

    document, results = fromstring(html or "<html/>"), []
    for result in document.find_class("result"):
        if "result--ad" not in result.classes and (links := result.find_class("result__a")):
            href = links[0].get("href", "")
            snippet = " ".join(element.text_content() for element in result.find_class("result__snippet"))
            results.append((links[0].text_content(), parse_qs(urlsplit(href).query).get("uddg", [href])[0], snippet))
    if not results and not document.find_class("no-results"):
        raise UserError(
            "DuckDuckGo sent no list of results; it may be limiting this host. Set `web.backend` to another."
        )
    return results


def _decode(page: WebPage) -> str:
    with contextlib.suppress(LookupError):  # the server named no charset, or an unknown one
        if codecs.lookup(page.charset or "").name not in _NOT_FOR_PAGES:
            return page.content.decode(page.charset or "", errors="replace")
    return decode(page.content)
