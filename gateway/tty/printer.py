"""Prints command replies and errors to a terminal or a pipe, with secrets masked."""

import json
import re
from collections.abc import Mapping
from typing import TextIO

from core.base.secrets import Secrets
from core.base.text import Formatted, Phrase, Style, Text, plain_text
from core.commands.command import Reply

_ANSI = {
    Style.BOLD: (1, 22),
    Style.HEADING: (1, 22),
    Style.ITALIC: (3, 23),
    Style.STRIKE: (9, 29),
    Style.CODE: (36, 39),
}
# These are removed so that text from others, such as a card's title, cannot send escape sequences.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def terminal_json(data: object, indent: int | None = None) -> str:
    """Return JSON that is safe to print. `json` itself escapes only the controls below U+0020."""
    text = json.dumps(data, ensure_ascii=False, indent=indent, default=str)
    return _CONTROL_CHARACTERS.sub(lambda control: f"\\u{ord(control[0]):04x}", text)


class Printer:
    """Prints text to one stream, with ANSI styles only if it is a terminal that wants them."""

    def __init__(self, stream: TextIO, environ: Mapping[str, str], secrets: Secrets) -> None:
        self._stream, self._secrets = stream, secrets
        self._use_styles = stream.isatty() and not environ.get("NO_COLOR") and environ.get("TERM") != "dumb"

    def print_reply(self, reply: Reply, *, as_json: bool, indent: int | None) -> None:
        if not as_json:
            self.print_text(reply.text)
        elif reply.data is not None or reply.text:
            data = {"message": plain_text(reply.text)} if reply.data is None else reply.data
            self._print(terminal_json(data, indent))

    def print_text(self, text: Text) -> None:
        if text:
            self._print(self._render(text))

    def _print(self, line: str) -> None:
        print(self._secrets.mask(line), file=self._stream, flush=True)

    def _render(self, text: Text | int) -> str:
        match text:
            case Phrase():
                return text.template.format_map({name: self._render(value) for name, value in text.values.items()})
            case Formatted() if self._use_styles and text.style in _ANSI:
                on, off = _ANSI[text.style]
                return f"\x1b[{on}m{self._render(text.body)}\x1b[{off}m"
            case Formatted():
                return self._render(text.body)
            case tuple():
                return "".join(map(self._render, text))
            case _:
                return _CONTROL_CHARACTERS.sub("", plain_text(text))
