"""The forms in which a post can be shown, and the platform messages that each form takes."""

import shutil
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path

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
    """Lays out one post. Its methods may run on a thread, because their work grows with the text."""

    def __init__(self, row_id: int, message: OutboxMessage, localizer: Localizer, cache: Path) -> None:
        self.form = Form.STYLED
        self.may_shorten = not message.keys  # whoever presses a button must see all that it applies to
        self.text_file = cache / str(row_id) / TEXT_FILE_NAME
        self._text_file_part = 2 * FIRST_FILE_PART + row_id  # a later post to the slot must not keep this one's file
        self._message, self._localizer = message, localizer
        self._has_written = False

    def parts(self, group: MessageGroup) -> Parts:
        """Return what the group should show, in the order in which it is sent."""
        message = self._message
        files: Parts = {part: Path(file) for part, file in enumerate(message.files, FIRST_FILE_PART)}
        if self.form is Form.FILE:
            notice = self._notice(Phrase("This message could not be shown as text, so it was sent as a file."))
            return self._text_as_file() | group.text_parts([notice], message.keys) | files
        takes_files = isinstance(group.adapter, UploadsFiles) and not group.adapter.limits.append_only
        if not (self.may_shorten and takes_files):
            return group.text_parts(group.split(self._in_form(message.parse(), group)), message.keys) | files
        body, is_whole = message.parse_beginning()
        bodies = group.split(self._in_form(body, group), MAX_TEXT_PARTS + 1 if is_whole else MAX_TEXT_PARTS - 1)
        if is_whole and len(bodies) <= MAX_TEXT_PARTS:
            return group.text_parts(bodies, message.keys) | files
        notice = self._notice(Phrase("That is only the beginning. The whole text is in the file that follows."))
        return group.text_parts([*bodies[: MAX_TEXT_PARTS - 1], notice], message.keys) | self._text_as_file() | files

    def delete_text_file(self) -> None:
        if self._has_written:
            shutil.rmtree(self.text_file.parent, ignore_errors=True)

    def _in_form(self, body: StyledText, group: MessageGroup) -> StyledText:
        return _resolve_mentions(body, group) if self.form is Form.STYLED else body.without_styles()

    def _text_as_file(self) -> Parts:
        self._has_written = True
        self.text_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.text_file.write_text(self._message.body.without_styles().text, encoding="utf-8")
        return {self._text_file_part: self.text_file}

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
