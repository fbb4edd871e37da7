"""The forms in which a post can be shown, and the platform messages that each form takes."""

import shutil
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path

from core.base.home import Home
from core.base.text import Phrase, Style, italic
from core.delivery.localize import Localizer
from core.delivery.message_group import FIRST_FILE_PART, MessageGroup, Parts
from core.delivery.outbox import OutboxMessage
from core.platforms.adapter import UploadsFiles
from core.platforms.styled import StyledText

MAX_TEXT_PARTS = 5  # a longer text goes as its beginning and a file
TEXT_FILE_NAME = "answer.md"


class Form(Enum):
    """How a post's text is shown. Each form is tried if the platform refuses the one before it."""

    STYLED = auto()
    PLAIN = auto()
    FILE = auto()


class Layout:
    """Lays out one post. `parts` may run on a thread, because its work grows with the text."""

    def __init__(self, row_id: int, message: OutboxMessage, localizer: Localizer, home: Home) -> None:
        self.form = Form.STYLED
        self.may_shorten = not message.keys  # whoever presses a button must see all that it applies to
        self.text_file: Path | None = None  # once it has been written
        self._row_id, self._message, self._localizer, self._home = row_id, message, localizer, home
        self._bodies: list[StyledText] = []  # of a text that is shown whole, as far as it has been laid out
        self._rest: OutboxMessage | None = None

    @property
    def has_more(self) -> bool:
        """Whether the last call of `parts` left some of the text for the next."""
        return self._rest is not None and self.form is not Form.FILE

    def start_again(self) -> None:
        self._bodies, self._rest = [], None

    def parts(self, group: MessageGroup) -> Parts:
        """Return what the group should show, in the order in which it is sent.

        A very long text that must be shown whole is laid out a piece at a time, so that it does not hold up other
        chats. While `has_more` is true, each call adds a piece.
        """
        message = self._message
        files: Parts = {part: Path(file) for part, file in enumerate(message.files, FIRST_FILE_PART)}
        if self.form is Form.FILE:
            notice = self._notice(Phrase("This message could not be shown as text, so it was sent as a file."))
            return self._text_as_file() | group.text_parts([notice], message.keys) | files
        if group.adapter.limits.append_only:  # it must match the preview, which cannot be edited
            return group.text_parts(group.split(self._in_form(message.parse(), group)), message.keys) | files
        body, rest = (self._rest or message).parse_beginning()
        body = self._in_form(body, group)
        if not (self.may_shorten and isinstance(group.adapter, UploadsFiles)):
            self._bodies, self._rest = self._bodies + group.split(body), rest
            return group.text_parts(self._bodies, ()) if rest else group.text_parts(self._bodies, message.keys) | files
        bodies = group.split(body, MAX_TEXT_PARTS - 1 if rest else MAX_TEXT_PARTS + 1)
        if not rest and len(bodies) <= MAX_TEXT_PARTS:
            return group.text_parts(bodies, message.keys) | files
        notice = self._notice(Phrase("That is only the beginning. The whole text is in the file that follows."))
        return group.text_parts([*bodies[: MAX_TEXT_PARTS - 1], notice], message.keys) | self._text_as_file() | files

    def delete_text_file(self) -> None:
        if self.text_file:
            shutil.rmtree(self.text_file.parent, ignore_errors=True)

    def _in_form(self, body: StyledText, group: MessageGroup) -> StyledText:
        return _resolve_mentions(body, group) if self.form is Form.STYLED else body.without_styles()

    def _text_as_file(self) -> Parts:
        self.text_file = self._home.path / "cache" / "outbox" / str(self._row_id) / TEXT_FILE_NAME
        self.text_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.text_file.write_text(self._message.body.without_styles().text, encoding="utf-8")
        # The part's number is this row's own, because a later post to the slot must not keep this one's file.
        return {2 * FIRST_FILE_PART + self._row_id: self.text_file}

    def _notice(self, text: Phrase) -> StyledText:
        return self._localizer.render(italic(text) if self.form is Form.STYLED else text)


def _resolve_mentions(body: StyledText, group: MessageGroup) -> StyledText:
    """Give the adapter the mentions of its own platform's users. Any other stays as a name."""
    marks = []
    for mark in body.marks:
        platform, _, user = mark.detail.partition(":")
        if mark.style is not Style.MENTION:
            marks.append(mark)
        elif group.adapter.limits.mentions and platform == group.to.platform and not group.to.direct:
            marks.append(replace(mark, detail=user))
    return StyledText(body.text, tuple(marks))
