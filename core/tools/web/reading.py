"""The readable text of a page. All of it blocks, the imports too."""

import contextlib
from urllib.parse import parse_qs, urlsplit

from core.refusal import Refusal
from core.tools.web.fetching import Page

MOST_TAGS = 50_000  # finding the article among more takes seconds, so such a page is given whole


def readable(page: Page) -> str:
    kind, content = page.media_type, _decoded(page)
    if "html" in kind:
        import trafilatura

        text = None
        if page.content.count(b"<") <= MOST_TAGS:
            text = trafilatura.extract(content, page.url, output_format="markdown", include_links=True, fast=True)
        text = text or trafilatura.html2txt(content)
    elif kind.startswith("text/") or kind.endswith(("json", "xml", "yaml", "javascript")):
        text = content if isinstance(content, str) else content.decode("utf-8-sig", errors="replace")
    else:
        raise Refusal("It is {kind}, not text. Download it with the terminal instead.", kind=kind)
    if not text.strip():
        raise Refusal("The page has no text. It may need a browser.")
    return text


def duckduckgo_results(html: str) -> list[tuple[str, str, str]]:
    """Title, address and snippet."""
    from lxml.html import fromstring  # type: ignore[import-untyped]

    document, results = fromstring(html or "<html/>"), []
    for result in document.find_class("result"):
        if "result--ad" not in result.classes and (links := result.find_class("result__a")):
            href = links[0].get("href", "")
            snippet = " ".join(each.text_content() for each in result.find_class("result__snippet"))
            results.append((links[0].text_content(), parse_qs(urlsplit(href).query).get("uddg", [href])[0], snippet))
    if not results and not document.find_class("no-results"):
        raise Refusal("DuckDuckGo sent no list of results; it may be limiting this host. Set `web.backend` to another.")
    return results


def _decoded(page: Page) -> str | bytes:
    """Left as it is if the server named no encoding, since the page itself may."""
    with contextlib.suppress(LookupError):
        return page.content.decode(page.charset, errors="replace") if page.charset else page.content
    return page.content
