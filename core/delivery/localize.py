"""Translates a `Text` and masks the secrets in it. Everything that is shown in a chat passes through here."""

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
    """Renders text and buttons in one language."""

    language: str
    secrets: Secrets

    def render(self, text: Text) -> StyledText:
        builder = StyledTextBuilder()
        self._write(text, builder)
        return builder.build()

    @cached_property
    def repeat_notice(self) -> StyledText:
        """The line that starts a message which may already have been delivered once."""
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
                out.extend(self._render_markdown(text))
            case tuple():
                for item in text:
                    self._write(item, out)
            case _:
                out.add(self.secrets.mask(str(text)))

    def _render_markdown(self, text: Markdown) -> StyledText:
        if text.unfinished:
            completed = complete_markdown(self.secrets.mask_unfinished(text.source))
            return markdown.parse(self.secrets.mask(completed))
        source = self.secrets.mask(text.source)
        styled = markdown.parse(source)
        # An answer such as `#` is only markup and renders as nothing, so show its source instead.
        return styled if styled.text.strip() else StyledText(source.strip())
