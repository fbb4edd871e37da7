"""Prints the main content of an HTML page as Markdown. The arguments are its address and its charset, if known.

A first line says whether the page's scripts probably make its content.
"""

import contextlib
import sys

import trafilatura

MIN_STATIC_CHARACTERS = 200  # five times that if the text mentions JavaScript, as a request to enable it does
MAX_TAGS = 50_000  # above this, finding the main content takes seconds, so all the page's text is returned


def decode(content: bytes, charset: str) -> str | bytes:
    """Decode the page with the server's charset. Without a usable one, return bytes: the page may declare its own."""
    with contextlib.suppress(LookupError):
        return content.decode(charset, errors="replace")
    return content


def needs_javascript(all_text: str) -> bool:
    return len(all_text) < MIN_STATIC_CHARACTERS * (5 if "javascript" in all_text.lower() else 1)


def main(url: str, charset: str) -> None:
    content = sys.stdin.buffer.read()
    html, main_text = decode(content, charset), None
    all_text = trafilatura.html2txt(html)
    if content.count(b"<") <= MAX_TAGS:
        main_text = trafilatura.extract(html, url, output_format="markdown", include_links=True, fast=True)
    kind = "scripted" if b"<script" in content.lower() and needs_javascript(all_text) else "static"
    sys.stdout.buffer.write(f"{kind}\n{main_text or all_text}".encode(errors="replace"))


if __name__ == "__main__":
    main(*sys.argv[1:])
