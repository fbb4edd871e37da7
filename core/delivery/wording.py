"""Puts a `Text` into one language, with secrets masked. Everything that is shown passes through here."""

from dataclasses import dataclass
from functools import cached_property
from string import Formatter

from core.chat.adapter import Key
from core.chat.vocabulary import Buttons
from core.delivery import markdown
from core.delivery.mending import mend
from core.delivery.styled import Builder, Styled
from core.languages import translated
from core.secrets import Secrets
from core.text import Markdown, Marked, Phrase, Text, italic


@dataclass(frozen=True)
class Wording:
    language: str
    secrets: Secrets

    def styled(self, text: Text) -> Styled:
        builder = Builder()
        self._write(text, builder)
        return builder.build()

    @cached_property
    def repeat_notice(self) -> Styled:
        return self.styled((italic(Phrase("(may be a repeat)")), "\n"))

    def keys(self, buttons: Buttons) -> tuple[tuple[Key, ...], ...]:
        return tuple(
            tuple(Key(self.styled(button.label).text, button.action, button.tone) for button in row) for row in buttons
        )

    def _write(self, text: Text | int, out: Builder) -> None:
        match text:
            case Phrase():
                for literal, name, _, _ in Formatter().parse(translated(text.template, self.language)):
                    out.add(literal)
                    if name:
                        self._write(text.values[name], out)
            case Marked():
                out.open(text.style, self.secrets.mask(text.detail))
                self._write(text.body, out)
                out.close()
            case Markdown():
                source = mend(self.secrets.mask_unfinished(text.source)) if text.unfinished else text.source
                styled = markdown.parse(source := self.secrets.mask(source))
                # `[Answer]: 42` only defines a link, and to show nothing would leave a message unanswered.
                out.extend(styled if text.unfinished or styled.text.strip() else Styled(source.strip()))
            case tuple():
                for item in text:
                    self._write(item, out)
            case _:
                out.add(self.secrets.mask(str(text)))
