"""The manual's links lead somewhere, and its index lists every page."""

import re
from itertools import pairwise

from markdown_it import MarkdownIt

from tests.world.gateways import PROJECT

INDEX = PROJECT / "docs/README.md"
PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *(PROJECT / "docs").rglob("*.md")]


def links_and_anchors(page):
    """Return the page's relative links, and its headings as GitHub names them."""
    links, anchors, tokens = [], set(), MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    for before, token in pairwise(tokens):
        if before.type == "heading_open":
            anchors.add(re.sub(r"[^\w\- ]", "", token.content.lower()).replace(" ", "-"))
        links += filter(None, (child.attrs.get("href") or child.attrs.get("src") for child in token.children or ()))
    return [link for link in links if "://" not in link], anchors


def test_every_link_leads_to_a_file_and_a_heading():
    parsed, broken = {page: links_and_anchors(page) for page in PAGES}, []
    for page, (links, _) in parsed.items():
        for link in links:
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in parsed[target][1]):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_index_lists_every_page():
    listed = {INDEX.parent / link for link in links_and_anchors(INDEX)[0]}
    assert listed | {INDEX} == set(INDEX.parent.rglob("*.md"))
