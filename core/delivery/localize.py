"""Translates a `Text` and masks the secrets in it. Everything that is shown in a chat passes through here."""

from bisect import bisect_right
from dataclasses import dataclass, replace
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

Ranges = tuple[tuple[int, int], ...]  # in order, and not overlapping


@dataclass(frozen=True)
class Localizer:
    """Renders text and buttons in one language."""

    language: str
    secrets: Secrets

    def render(self, text: Text) -> StyledText:
        builder = StyledTextBuilder()
        self._write(text, builder)
        return builder.build()

    def render_except_markdown(self, text: Text) -> tuple[StyledText, Ranges]:
        """Translate and mask, but leave finished Markdown as its source, and return the ranges that it takes.

        This is cheap enough for a transaction. `parse_ranges` does the rest later.
        """
        builder, unparsed = StyledTextBuilder(), list[tuple[int, int]]()
        self._write(text, builder, unparsed)
        return builder.build(), tuple(unparsed)

    @cached_property
    def repeat_notice(self) -> StyledText:
        """The line that starts a message which may already have been delivered once."""
        return self.render((italic(Phrase("(may be a repeat)")), "\n"))

    def render_buttons(self, buttons: Buttons) -> tuple[tuple[RenderedButton, ...], ...]:
        return tuple(
            tuple(RenderedButton(self.render(button.label).text, button.action, button.tone) for button in row)
            for row in buttons
        )

    def _write(self, text: Text | int, out: StyledTextBuilder, unparsed: list[tuple[int, int]] | None = None) -> None:
        match text:
            case Phrase():
                for literal, name, _, _ in Formatter().parse(translate(text.template, self.language)):
                    out.add(literal)
                    if name:
                        self._write(text.values[name], out, unparsed)
            case Formatted():
                out.open(text.style, self.secrets.mask(text.detail))
                self._write(text.body, out, unparsed)
                out.close()
            case Markdown(unfinished=False) if unparsed is not None:
                start = out.length
                out.add(self.secrets.mask(text.source))
                if out.length > start:
                    unparsed.append((start, out.length))
            case Markdown():
                out.extend(self._render_markdown(text))
            case tuple():
                for item in text:
                    self._write(item, out, unparsed)
            case _:
                out.add(self.secrets.mask(str(text)))

    def _render_markdown(self, text: Markdown) -> StyledText:
        if text.unfinished:
            completed = complete_markdown(self.secrets.mask_unfinished(text.source))
            return markdown.parse(self.secrets.mask(completed))
        return _parse_finished(self.secrets.mask(text.source))


def parse_ranges(body: StyledText, ranges: Ranges) -> StyledText:
    """Replace each range of Markdown source with its rendering. The body's own marks enclose a range or avoid it."""
    if not ranges:
        return body
    builder, shifts, position = StyledTextBuilder(), [0], 0
    for start, end in ranges:
        builder.add(body.text[position:start])
        builder.extend(_parse_finished(body.text[start:end]))
        shifts.append(builder.length - end)
        position = end
    builder.add(body.text[position:])
    parsed, ends = builder.build(), [end for _, end in ranges]

    def moved(offset: int) -> int:
        return offset + shifts[bisect_right(ends, offset)]

    own_marks = [replace(mark, start=moved(mark.start), end=moved(mark.end)) for mark in body.marks]
    marks = [mark for mark in (*own_marks, *parsed.marks) if mark.start < mark.end]
    return StyledText(parsed.text, tuple(sorted(marks, key=lambda mark: (mark.start, -mark.end))))


def _parse_finished(source: str) -> StyledText:
    styled = markdown.parse(source)
    # An answer such as `#` is only markup and renders as nothing, so show its source instead.
    return styled if styled.text.strip() else StyledText(source.strip())
