"""Puts a `Text` into one language, with secrets masked. Everything that is shown passes through here."""

from dataclasses import dataclass
from functools import cached_property
from string import Formatter

from core.base.i18n import translate
from core.base.secrets import Secrets
from core.base.text import Formatted, Markdown, Phrase, Text, italic
from core.delivery import markdown
from core.delivery.partial_markdown import complete_markdown
from core.platforms.adapter import RenderedButton
from core.platforms.styled import StyledText, StyledTextBuilder
from core.platforms.types import Buttons


@dataclass(frozen=True)
class Localizer:
    language: str
    secrets: Secrets

    def render(self, text: Text) -> StyledText:
        builder = StyledTextBuilder()
        self._write(text, builder)
        return builder.build()

    @cached_property
    def repeat_notice(self) -> StyledText:
        return self.render((italic(Phrase("(may be a repeat)")), "\n"))

    def render_buttons(self, buttons: Buttons) -> tuple[tuple[RenderedButton, ...], ...]:
        return tuple(
            tuple(RenderedButton(self.render(button.label).text, button.action, button.tone) for button in row)
            for row in buttons
        )

    def _write(self, text: Text | int, out: StyledTextBuilder) -> None:
        match text:
            case Phrase():
                for literal, name, _, _ in Formatter().parse(translate(text.template, self.language)):
                    out.add(literal)
                    if name:
                        self._write(text.values[name], out)
            case Formatted():
                out.open(text.style, self.secrets.mask(text.detail))
                self._write(text.body, out)
                out.close()
            case Markdown():
                source = (
                    complete_markdown(self.secrets.mask_unfinished(text.source)) if text.unfinished else text.source
                )
                styled = markdown.parse(source := self.secrets.mask(source))
                # `[Answer]: 42` only defines a link, and to show nothing would leave a message unanswered.
                out.extend(styled if text.unfinished or styled.text.strip() else StyledText(source.strip()))
            case tuple():
                for item in text:
                    self._write(item, out)
            case _:
                out.add(self.secrets.mask(str(text)))
