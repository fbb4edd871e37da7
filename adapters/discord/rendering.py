"""Writes styled text in Discord's Markdown.

That dialect is matched by regular expressions and nests badly, so each run of one style is marked up alone, and
no mark but a code block's crosses a line.
"""

import re
from collections.abc import Iterator
from itertools import chain, count
from typing import Any
from urllib.parse import quote

from core.chat.adapter import Key, Page
from core.chat.vocabulary import Tone
from core.delivery.styled import Styled
from core.text import Style

CHARACTERS = 2000
LONGEST_ADDRESS = 1500  # a longer one would leave a message no room for its label
_GAP = "\u200b"  # of no width: keeps marks apart
_ROWS = _ROW_LENGTH = 5
_NO_LINK_PREVIEWS = 1 << 2  # for a preview, Discord fetches whatever address the model wrote
_BUTTON_STYLES = {Tone.PLAIN: 2, Tone.GOOD: 3, Tone.DANGER: 4}
_EMPHASES = ((Style.ITALIC, "*"), (Style.BOLD, "**"), (Style.STRIKE, "~~"))

_ENDS_ADDRESS = r"\s<>*`|\\。，、：；！？（）「」"
_ADDRESS = re.compile(rf"""(https?://[^{_ENDS_ADDRESS}]*[^{_ENDS_ADDRESS}.,:;!?"'\]])""")
_MARKUP = re.compile(
    r"[\\*_~|`\[#]|<(?!\s)|@(?=everyone|here)|:(?=[\w+-]+:|//)"  # anywhere
    r"|^\s*[->+]|^\s*\d+\.(?!\d)"  # at the start of a line
)
_BAD_LABEL = re.compile(r"[\\*_~|`\[\]<@\u2600-\u27bf\U0001f000-\U0001faff]|://|:[\w+-]+:")
_Styles = dict[Style, str]


def payload(page: Page) -> dict[str, Any]:
    """For a send or an edit: an edit inherits none of these."""
    content = render(page.body)
    return {
        "content": content if content.strip() else _GAP,
        "components": _components(page.keys),
        "allowed_mentions": {"parse": []},
        "flags": _NO_LINK_PREVIEWS,
    }


def length(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def clipped(text: str, limit: int) -> str:
    if length(text) <= limit:
        return text
    return text.encode("utf-16-le", "surrogatepass")[: 2 * limit - 2].decode("utf-16-le", "ignore") + "…"


def render(body: Styled) -> str:
    return "\n".join(map(_line, _lines(body)))


def _line(runs: list[tuple[str, _Styles]]) -> str:
    line = heading = _heading_mark(runs)
    for text, styles in runs:
        piece = _run(text, styles | {Style.BOLD: ""} if Style.HEADING in styles and not heading else styles)
        would_merge = line.endswith(("*", "~", "`")) and piece.startswith(("*", "~", "`"))
        line += _GAP + piece if would_merge else piece
    if heading and line.rstrip().endswith("#"):  # Discord would take it for the heading's closing mark
        line += _GAP
    return "> " + line.replace("\n", "\n> ") if Style.QUOTE in runs[0][1] else line


def _heading_mark(runs: list[tuple[str, _Styles]]) -> str:
    """Discord has three levels, and only for whole lines. Any other heading is shown in bold."""
    level = runs[0][1].get(Style.HEADING, "")
    is_whole = all(Style.HEADING in styles and Style.BLOCK not in styles for _, styles in runs)
    has_text = any(text.strip() for text, _ in runs)
    return "#" * int(level) + " " if level in ("1", "2", "3") and is_whole and has_text else ""


def _lines(body: Styled) -> Iterator[list[tuple[str, _Styles]]]:
    line: list[tuple[str, _Styles]] = []
    for text, styles in _runs(body):
        for index, piece in enumerate([text] if Style.BLOCK in styles else text.split("\n")):
            if index:
                yield line or [("", styles)]
                line = []
            if piece:
                line.append((piece, styles))
    yield line or [("", {})]


def _runs(body: Styled) -> Iterator[tuple[str, _Styles]]:
    """Stretches of one style. Code and links take no styles inside them, so that each stays one piece."""
    marks, whole_until = [], 0
    for mark in body.marks:
        if mark.start >= whole_until:
            marks.append(mark)
            if mark.style in (Style.BLOCK, Style.CODE, Style.LINK):
                whole_until = mark.end
    for text, styles in Styled(body.text, tuple(marks)).stretches():
        yield text, {style: mark.detail for style, mark in styles.items()}


def _run(text: str, styles: _Styles) -> str:
    if not (core := text.strip()):
        return text
    if Style.BLOCK in styles:
        language = styles[Style.BLOCK] if re.fullmatch(r"[A-Za-z0-9_+.#-]{1,32}", styles[Style.BLOCK]) else ""
        return f"```{language}\n{re.sub('`(?=``)|(?<=``)(?=`)', _spaced, text)}\n```"
    before, _, after = text.partition(core)
    if Style.CODE in styles:
        return _emphasised(_code(text), styles)
    return (
        before + _emphasised(_link(core, styles[Style.LINK]) if Style.LINK in styles else _plain(core), styles) + after
    )


def _spaced(match: re.Match[str]) -> str:
    return match[0] + _GAP


def _emphasised(markup: str, styles: _Styles) -> str:
    """Discord looks for the closing mark even inside code and addresses, so one that holds it goes without."""
    if not styles:
        return markup
    is_verbatim = Style.CODE in styles
    for style, mark in _EMPHASES:
        if style not in styles or (is_verbatim and re.search(r"[*\\]", markup.strip("*"))):
            continue
        if style is not Style.STRIKE:
            markup = mark + markup + mark
        elif "~~" not in markup:
            markup = mark + markup + _GAP * markup.endswith("~") + mark
    return markup


def _code(text: str) -> str:
    if "`" not in text:
        return f"`{text}`"
    return f"``{re.sub('^(?=`)|`(?=`|$)', _spaced, text)}``"


def _link(label: str, address: str) -> str:
    """Discord shows the raw markup of a link that is not to the web, or whose label has an address, marks or emoji."""
    if label in (address, address.removeprefix("mailto:")):
        return _plain(label)
    target = quote(address, safe="%/:?#@!$&+,;=", errors="replace")
    if len(target) > LONGEST_ADDRESS:
        return _plain(label)
    if _BAD_LABEL.search(label) or not address.startswith(("http://", "https://")):
        return _plain(f"{label} ({target})")
    return f"[{label}](<{target}>)"


def _plain(text: str) -> str:
    """A backslash would become part of an address, so addresses are fenced off instead."""
    pieces = _ADDRESS.split(text)
    for index in range(1, len(pieces), 2):
        address = pieces[index]
        end = len(address.rstrip(")")) + min(address.count("("), len(address) - len(address.rstrip(")")))
        pieces[index], pieces[index + 1] = address[:end], address[end:] + pieces[index + 1]
    return "".join(f"<{piece}>" if index % 2 else _MARKUP.sub(_escaped, piece) for index, piece in enumerate(pieces))


def _escaped(match: re.Match[str]) -> str:
    return f"{match[0][:-1]}\\{match[0][-1]}"


def _components(keys: tuple[tuple[Key, ...], ...]) -> list[dict[str, Any]]:
    rows = [row for row in keys if row]
    if len(rows) > _ROWS or any(len(row) > _ROW_LENGTH for row in rows):
        every = tuple(chain(*rows))
        rows = [every[start : start + _ROW_LENGTH] for start in range(0, len(every), _ROW_LENGTH)][:_ROWS]
    taken: set[str] = set()

    def button(key: Key) -> dict[str, Any]:
        # Discord refuses two buttons with one id. The spaces come off when one is pressed.
        taken.add(action := next(padded for n in count() if (padded := key.action + " " * n) not in taken))
        return {"type": 2, "style": _BUTTON_STYLES[key.tone], "label": clipped(key.label, 80), "custom_id": action}

    return [{"type": 1, "components": [button(key) for key in row]} for row in rows]
