"""Parses a message as Discord's client does: with regular expressions, tried in order at each position."""

import re
from collections import defaultdict

_QUOTE = re.compile(r" *>>> [\s\S]*| *> [^\n]*(?:\n *> [^\n]*)*")
_HEADING = re.compile(r" *(#{1,3}) +([^\n]*?)[# ]*(?=\n|\Z)")
_LINE_MARK = re.compile(r" *(?:-# |[-*] |\d+\. )")
_BLOCK = re.compile(r"```(?:[a-zA-Z0-9_+\-.#]+?\n)?\n*([^\n][\s\S]*?)\n*```")
_CODE = re.compile(r"(`+)([\s\S]*?[^`])\1(?!`)")
_ESCAPE = re.compile(r"\\([^0-9A-Za-z\s])")
_URL = re.compile(r"""<([^: >]+:/[^ >]+)>|(https?://[^\s<]+[^<.,:;"')\]\s])""")
_LINK = re.compile(r"\[([^\[\]]+)\]\(<?(https?://[^\s)>]+)>?\)")
_WIDGET = re.compile(r"<(?:@[!&]?|#|t:|a?:\w+:|/[^:]+:)-?\d+(?::\w)?>|@everyone|@here|:(?:smile|x|100):")
_EMPHASES = [  # the longest match wins
    ("italic", re.compile(r"\*(?=\S)((?:\*\*|\\[\s\S]|\s+(?:\\[\s\S]|[^\s*\\]|\*\*)|[^\s*\\])+?)\*(?!\*)")),
    ("italic", re.compile(r"_((?:__|\\[\s\S]|[^\\_])+?)_\b")),
    ("bold", re.compile(r"\*\*((?:\\[\s\S]|[^\\])+?)\*\*(?!\*)")),
    ("underline", re.compile(r"__((?:\\[\s\S]|[^\\])+?)__(?!_)")),
    ("strike", re.compile(r"~~([\s\S]+?)~~(?!_)")),
    ("spoiler", re.compile(r"\|\|([\s\S]+?)\|\|")),
]
_WORDS = re.compile(r"[\s\S](?:(?!https?:)[^\n\\`<\[*_~|@:])*")


class ParsedMessage:
    def __init__(self, content):
        self.text = ""
        self.styled = defaultdict(str)  # the text in each style
        self.links = []
        self._read(content, (), blocks=True)

    def _read(self, source, styles, *, blocks=False):
        at = 0
        while at < len(source):
            starts_line = blocks and (at == 0 or source[at - 1] == "\n")
            at = (starts_line and self._line(source, at, styles)) or self._inline(source, at, styles)

    def _line(self, source, at, styles):
        if "quote" not in styles and (match := _QUOTE.match(source, at)):
            self._read(re.sub(r"(?m)^ *(?:>>>|>) ", "", match[0]), (*styles, "quote"), blocks=True)
        elif match := _HEADING.match(source, at):
            self._read(match[2], (*styles, "heading"))
        else:
            match = _LINE_MARK.match(source, at)
        return match and match.end()

    def _inline(self, source, at, styles):
        if match := _BLOCK.match(source, at):
            self._show(match[1], (*styles, "code"))
        elif match := _ESCAPE.match(source, at):
            self._show(match[1], styles)
        elif match := _URL.match(source, at):
            self.links.append(match[1] or match[2])
            self._show(self.links[-1], styles)
        elif match := _LINK.match(source, at):
            self.links.append(match[2])
            self._show(match[1], (*styles, "link"))
        elif match := _CODE.match(source, at):
            self._show(match[2], (*styles, "code"))
        elif match := _WIDGET.match(source, at):
            self._show("\ufffc", styles)
        elif found := [(style, match) for style, rule in _EMPHASES if (match := rule.match(source, at))]:
            style, match = max(found, key=lambda each: each[1].end())
            self._read(match[1], (*styles, style))
        else:
            match = _WORDS.match(source, at, at + 1 if source[at] == "\n" else len(source))
            self._show(match[0], styles)
        return match.end()

    def _show(self, text, styles):
        text = text.replace("\u200b", "")
        self.text += text
        for style in set(styles):
            self.styled[style] += text
