"""The readable text of a page. All of it blocks, the imports too."""

import contextlib
from urllib.parse import parse_qs, urlsplit

from core.base.errors import UserError
from core.tools.web.fetching import WebPage

MAX_TAGS = 50_000  # finding the article among more takes seconds, so such a page is given whole


def extract_text(message: WebPage) -> str:
    kind, content = message.media_type, _decode(message)
    if "html" in kind:
        import trafilatura

        text = None
        if message.content.count(b"<") <= MAX_TAGS:
            text = trafilatura.extract(content, message.url, output_format="markdown", include_links=True, fast=True)
        text = text or trafilatura.html2txt(content)
    elif kind.startswith("text/") or kind.endswith(("json", "xml", "yaml", "javascript")):
        text = content if isinstance(content, str) else content.decode("utf-8-sig", errors="replace")
    else:
        raise UserError("It is {kind}, not text. Download it with the terminal instead.", kind=kind)
    if not text.strip():
        raise UserError("The page has no text. It may need a browser.")
    return text


def parse_duckduckgo_results(html: str) -> list[tuple[str, str, str]]:
    """Title, address and snippet."""
    from lxml.html import fromstring  # type: ignore[import-untyped]

    document, results = fromstring(html or "<html/>"), []
    for result in document.find_class("result"):
        if "result--ad" not in result.classes and (links := result.find_class("result__a")):
            href = links[0].get("href", "")
            snippet = " ".join(each.text_content() for each in result.find_class("result__snippet"))
            results.append((links[0].text_content(), parse_qs(urlsplit(href).query).get("uddg", [href])[0], snippet))
    if not results and not document.find_class("no-results"):
        raise UserError(
            "DuckDuckGo sent no list of results; it may be limiting this host. Set `web.backend` to another."
        )
    return results


def _decode(message: WebPage) -> str | bytes:
    """Left as it is if the server named no encoding, since the page itself may."""
    with contextlib.suppress(LookupError):
        return message.content.decode(message.charset, errors="replace") if message.charset else message.content
    return message.content
