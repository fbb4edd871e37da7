"""Extracts text from web pages. These functions and their imports block, so call them off the event loop."""

import contextlib
from urllib.parse import parse_qs, urlsplit

from core.base.errors import UserError
from core.parsers.encodings import decode
from core.tools.web.fetching import WebPage

MIN_STATIC_CHARACTERS = 200  # five times that if the text mentions JavaScript, as a request to enable it does
MAX_TAGS = 50_000  # above this, finding the main content takes seconds, so all the page's text is returned


def needs_javascript(page: WebPage) -> bool:
    """Whether the page has scripts, and so little text that they probably make its content."""
    if "html" not in page.media_type or b"<script" not in page.content.lower():
        return False
    import trafilatura  # slow to import

    text = trafilatura.html2txt(_decode(page))
    return len(text) < MIN_STATIC_CHARACTERS * (5 if "javascript" in text.lower() else 1)


def extract_text(page: WebPage) -> str:
    """Return a page's readable text: the main content of HTML as Markdown, and other text as it is."""
    media_type, content = page.media_type, _decode(page)
    if "html" in media_type:
        import trafilatura  # slow to import

        text = None
        if page.content.count(b"<") <= MAX_TAGS:
            text = trafilatura.extract(content, page.url, output_format="markdown", include_links=True, fast=True)
        text = text or trafilatura.html2txt(content)
    elif media_type.startswith("text/") or media_type.endswith(("json", "xml", "yaml", "javascript")):
        text = content if isinstance(content, str) else decode(content)
    else:
        raise UserError("It is {kind}, not text. Download it with the terminal instead.", kind=media_type)
    if not text.strip():
        raise UserError("The page has no text. It may need a browser.")
    return text


def parse_duckduckgo_results(html: str) -> list[tuple[str, str, str]]:
    """Return the title, URL and snippet of each result, leaving out advertisements."""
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


def _decode(page: WebPage) -> str | bytes:
    """Decode the page with the server's charset. Without a usable one, return bytes: the page may declare its own."""
    with contextlib.suppress(LookupError):
        return page.content.decode(page.charset, errors="replace") if page.charset else page.content
    return page.content
